"""A table as people and spreadsheets save it reads like the clean one, or the cause is named."""

import bz2
import csv
import gzip
import io
import re
import unicodedata

import pandas as pd
import pytest

from tests.cli.tables import HEADER, as_csv, write, write_customers

DETAIL = "-k", 5, "--proba", "--weights", "distance"


def each_cell(change):
    return lambda rows: [[change(cell) for cell in row] for row in rows]


def with_cell(line, column, text):
    def change(rows):
        rows = [list(row) for row in rows]
        rows[line - 1][column] = text
        return rows

    return change


def decimal_commas(rows, separator=";"):
    return as_csv(each_cell(lambda cell: cell.replace(".", ","))(rows), delimiter=separator)


def gaps_as(text):
    return each_cell(lambda cell: cell or text)


def frame(rows):
    return pd.read_csv(io.StringIO(as_csv(rows)))


def thousands(mark):
    return each_cell(lambda cell: re.sub(r"^(\d)(\d{3})$", rf"\1{mark}\2", cell))


SAME = {
    "crlf.csv": lambda rows: as_csv(rows, lineterminator="\r\n"),
    "cr.csv": lambda rows: as_csv(rows, lineterminator="\r"),
    "no-last-line-end.csv": lambda rows: as_csv(rows).rstrip(),
    "bom.csv": lambda rows: as_csv(rows).encode("utf-8-sig"),
    "bom-and-quotes.csv": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "tabs.tsv": lambda rows: as_csv(rows, delimiter="\t"),
    "bars.txt": lambda rows: as_csv(rows, delimiter="|"),
    "semicolons.csv": lambda rows: as_csv(rows, delimiter=";"),
    "decimal-commas.csv": decimal_commas,
    "decimal-commas.tsv": lambda rows: decimal_commas(rows, "\t"),
    "blank-lines.csv": lambda rows: "\n \n" + as_csv(rows).replace("\n", "\n\n  \n", 9) + "\n\n",
    "blank-crlf.csv": lambda rows: "\r\n\r\n" + as_csv(rows, lineterminator="\r\n\r\n"),
    "bare-separators.csv": lambda rows: [[""] * 6, *rows, [""] * 6, [""] * 3],
    "empty-last-columns.csv": lambda rows: [[*row, "", ""] for row in rows],
    "padding.csv": each_cell(lambda cell: f" {cell}  "),
    "no-break-spaces.csv": each_cell(lambda cell: f"{cell} ".replace(" ", "\xa0")),
    "separate-accents.csv": each_cell(lambda cell: unicodedata.normalize("NFD", cell)),
    "header-case.csv": lambda rows: [
        [name.upper().replace(" ", "_") for name in HEADER],
        *rows[1:],
    ],
    "signs-and-exponents.csv": each_cell(lambda cell: f"+{cell}E0" if "." in cell else cell),
    **{f"gaps-{at}.csv": gaps_as(gap) for at, gap in enumerate(["NA", "n/a", "NaN", "NULL", " ?"])},
    "pandas-index.csv": lambda rows: frame(rows).to_csv(),
    "pandas-index-twice.csv": lambda rows: frame(rows).rename_axis("Unnamed: 0").to_csv(),
    "table.CSV.GZ": lambda rows: gzip.compress(as_csv(rows).encode()),
    "unmarked-gzip.csv": lambda rows: gzip.compress(as_csv(rows).encode()),
    "separator-line.csv": lambda rows: "sep=;\r\n" + decimal_commas(rows),
    "header-ends-in-a-comma.csv": lambda rows: [[*HEADER, ""], *rows[1:]],
    "rows-end-in-commas.csv": lambda rows: [HEADER, *([*row, ""] for row in rows[1:])],
    "excel-gaps.csv": gaps_as("#N/A"),
    "hive_0": lambda rows: as_csv(gaps_as(r"\N")(rows), delimiter="\x01"),
    "table.csv.bz2": lambda rows: bz2.compress(as_csv(rows).encode()),
    "table.parquet": lambda rows: frame(rows).to_parquet(),
    "typed.parquet": lambda rows: (
        frame(rows).astype({"Plan": "category", "Visits": "Int16"}).to_parquet(index=True)
    ),
    "a [copy] of Ωmega.csv": lambda rows: rows,
}

REFUSED = {
    "stray word": (with_cell(9, 1, "tall"), r"saved.csv, line 9, column 'Height': 'tall'"),
    "first row's word": (with_cell(2, 2, "many"), r"saved.csv, line 2, column 'Visits': 'many'"),
    "formula error": (with_cell(5, 2, "#DIV/0!"), r"line 5, column 'Visits': '#DIV/0!'"),
    "infinity": (with_cell(5, 1, "-inf"), r"line 5, column 'Height'.* must lie within"),
    "thousands commas": (thousands(","), r"column 'Visits': '\d,\d+'.* thousands"),
    "thousands spaces": (thousands(" "), r"column 'Visits': '\d \d+'.* thousands"),
    "thousands points": (
        lambda rows: decimal_commas(thousands("#")(rows)).replace("#", "."),
        r"column 'Visits': '\d\.\d+'.* thousands",
    ),
    "units": (each_cell(lambda c: f"{c} cm" if "." in c else c), r"column 'Height'.* units"),
    "currency": (each_cell(lambda c: f"${c}" if "." in c else c), r"column 'Height': '\$"),
    "joined units": (each_cell(lambda c: f"{c}kg" if "." in c else c), r"'Height'.* units"),
    "rupees": (each_cell(lambda c: f"₹{c}" if "." in c else c), r"column 'Height': '₹"),
    "quoted decimal commas": (lambda rows: decimal_commas(rows, ","), r"--decimal ','"),
    "title": (lambda rows: [["Customers"], [], *rows], r"line 1: 'Customers'.* --skip 2"),
    "padded title": (lambda rows: [["Customers"] + [""] * 5, *rows], r"--skip 1"),
    "units row": (lambda rows: [HEADER, ["", "cm", "", "", "", "-"], *rows[1:]], r"line 2.* units"),
    "header again": (lambda rows: [*rows, *rows], r"line \d+ has no numbers.* a header"),
    "totals": (lambda rows: [*rows, ["Total", "9", "9", "", "", "3"]], r"row of totals"),
    "long row": (lambda rows: [*rows[:7], [*rows[7], "x"], *rows[8:]], r"line 8: .* 7 fields"),
    "short row": (lambda rows: [*rows[:7], rows[7][:4], *rows[8:]], r"line 8: .* 4 fields"),
    "open quote": (
        lambda rows: as_csv(with_cell(9, 5, "@basic")(rows)).replace("@", '"'),
        r"line 9: a quote is not closed",
    ),
    "letter case": (with_cell(9, 4, "YES"), r"'YES' \(saved.csv, line 9\)"),
    "cp1252": (lambda rows: as_csv(rows).encode("cp1252"), r"not utf-8 text.* --encoding"),
    "utf-16": (lambda rows: as_csv(rows).encode("utf-16"), r"--encoding"),
    "utf-16 unmarked": (lambda rows: as_csv(rows[:1]).encode("utf-16-le"), r"--encoding"),
    "workbook": (lambda rows: b"PK\x03\x04\x14\x00", r"workbook"),
    "header alone": (lambda rows: rows[:1], r"no rows of data"),
    "empty": (lambda rows: "", r"saved.csv is empty"),
}


@pytest.fixture(params=["train", "test"])
def role(request):
    return request.param


@pytest.fixture
def rows(mrknn, role):
    return [HEADER, *write_customers()[role == "test"]]


@pytest.mark.parametrize("name", SAME)
def test_reads_like_the_clean_file(mrknn, role, rows, name):
    write(name, SAME[name](rows))
    assert mrknn.predict(*DETAIL, **{role: name}) == mrknn.predict(*DETAIL)


@pytest.mark.parametrize("fault", REFUSED)
def test_the_cause_is_named(mrknn, role, rows, fault):
    change, cause = REFUSED[fault]
    write("saved.csv", change(rows))
    assert re.search(cause, mrknn.refusal(**{role: "saved.csv"}))


@pytest.mark.parametrize(
    ("save", "options"),
    [
        (lambda rows: as_csv(rows).encode("cp1252"), ["--encoding", "cp1252"]),
        (lambda rows: as_csv(rows, delimiter="\t").encode("utf-16"), ["--encoding", "utf-16"]),
        (lambda rows: decimal_commas(rows, ","), ["--decimal", ","]),
        (lambda rows: as_csv(rows, delimiter=" "), ["--separator", " "]),
        (lambda rows: [["Customers"], [], *rows], ["--skip", 2, "--skip-test", 2]),
    ],
)
def test_the_suggested_option_works(mrknn, save, options):
    train, test = write_customers()
    clean = mrknn.predict(*DETAIL)
    write("train.csv", save([HEADER, *train]))
    write("test.csv", save([HEADER, *test]))
    assert mrknn.predict(*DETAIL, *options) == clean


def test_skipping_never_drops_rows_of_a_file_without_a_title(mrknn):
    train, test = write_customers()
    write("titled.csv", [["Customers"], [], HEADER, *train])
    assert len(mrknn.predict("--skip", 2, train="titled.csv")) == len(test)
    assert "may be rows of data" in mrknn.refusal("--skip", 2, "train.csv", train="titled.csv")


@pytest.mark.parametrize("number", ["1,234", "1.234"])
@pytest.mark.parametrize("separator", ";\t")
def test_a_fraction_or_thousands(mrknn, number, separator):
    write("train.csv", f"x;y\n{number};a\n975;b\n".replace(";", separator))
    write("test.csv", "x\n1\n")
    assert f"'{number}' could be a fraction or thousands" in mrknn.refusal()
    assert mrknn.predict("-k", 1, "--decimal", number[1]) == {"0": "a"}


@pytest.mark.parametrize("mark", ".,")
def test_the_first_fraction_may_come_late(mrknn, monkeypatch, mark):
    monkeypatch.setattr("mrknn.tables.read.delimited.BLOCK_BYTES", 200)
    whole = "x;y\n" + "500;a\n" * 300
    write("test.csv", "x\n1\n")
    write("train.csv", f"{whole}1{mark}5;b\n")
    assert mrknn.predict("-k", 1) == {"0": "b"}
    write("train.csv", f"{whole}1{mark}500;b\n")
    assert "could be a fraction or thousands" in mrknn.refusal()


@pytest.mark.parametrize("name", ["cut.csv.gz", "cut.parquet"])
def test_a_truncated_file(mrknn, role, rows, name):
    whole = SAME["table.parquet" if "parquet" in name else "table.CSV.GZ"](rows)
    write(name, whole[:-40])
    assert f"{name} cannot be read" in mrknn.refusal(**{role: name})
