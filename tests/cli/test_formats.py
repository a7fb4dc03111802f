"""A table gives the same predictions in every format, and other formats are named."""

import io
import json
import os
import pickle
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.formats import FORMATS, NUMERIC_FORMATS, as_csv, as_libsvm, saved
from tests.cli.tables import write

DETAIL = "-k", 3, "--proba", "--weights", "distance"
EVERY_FORMAT = FORMATS | NUMERIC_FORMATS


def trees(n_rows, seed, with_text=False):
    random = np.random.default_rng(seed)
    numbers = random.integers(40, size=(n_rows, 3)) / 4 * (random.random((n_rows, 3)) < 0.8)
    frame = pd.DataFrame(numbers, columns=["girth", "height", "age"])
    if with_text:
        frame["bark"] = random.choice(["rough", "smooth", "écaillé"], n_rows)
        return frame.assign(tree=random.choice(["oak", "elm"], n_rows))
    return frame.assign(tree=random.integers(3, size=n_rows))


def outcome(mrknn, train, test, *options):
    scores = mrknn.succeeds("predict", train, "--test", test, *DETAIL, *options).out
    return scores, json.loads(Path("predictions.json").read_bytes())


@pytest.mark.parametrize(
    ("suffix", "with_text"),
    [*((suffix, False) for suffix in EVERY_FORMAT), *((suffix, True) for suffix in FORMATS)],
)
def test_any_mix_of_formats(mrknn, suffix, with_text):
    train, test = trees(40, 0, with_text), trees(9, 1, with_text)
    write("train.csv", as_csv(train))
    write("test.csv", as_csv(test))
    expected = outcome(mrknn, "train.csv", "test.csv")
    write(f"train.{suffix}", EVERY_FORMAT[suffix](train))
    for other in {suffix, "csv", "dat", "parquet"} if with_text else EVERY_FORMAT:
        write(f"test.{other}", EVERY_FORMAT[other](test))
        assert outcome(mrknn, f"train.{suffix}", f"test.{other}") == expected, other


@pytest.mark.parametrize("suffix", EVERY_FORMAT)
def test_standard_input_is_known_by_its_signature(mrknn, monkeypatch, suffix):
    write("train.csv", as_csv(trees(40, 0)))
    write("test.csv", as_csv(trees(9, 1)))
    piped = io.TextIOWrapper(io.BytesIO(EVERY_FORMAT[suffix](trees(40, 0))))
    monkeypatch.setattr(sys, "stdin", piped)
    assert mrknn.predict(*DETAIL, train="-") == mrknn.predict(*DETAIL)


def test_a_named_pipe(mrknn):
    write("train.csv", "x,y\n0.5,a\n9,b\n")
    os.mkfifo("pipe")
    threading.Thread(target=write, args=["pipe", "x\n8\n"], daemon=True).start()
    assert mrknn.predict("-k", 1, test="pipe") == {"0": "b"}


@pytest.mark.parametrize(
    "table",
    [
        "0     0     oak\n1     0.5   oak\n9     10    elm\n  10  9     elm \n",
        "0\t0\toak\n1\t\t0.5\toak\n9\t10\telm\n10\t9\t\telm\n",
        '0  0\t"big oak"\n1  0.5\t"big oak"\n9  10\t"elm"\n10  9\t"elm"\n',
        "@RELATION t\n@ATTRIBUTE x REAL\n@ATTRIBUTE z INTEGER\n@ATTRIBUTE y{oak,elm}\n@DATA\n"
        "0 0 oak\n10 9 elm\n",
        '@relation t\n@attribute x real\n@attribute z real\n@attribute y {"o,\\"k",elm}\n@data\n'
        '0,?,"o,\\"k" % a remark\n<null>,0,"o,\\"k"\n10,9,elm\n9,9,\'elm\'\n',
        "# made up\noak qid:1 1:0.5 # the first\nelm qid:1 1:10 2:9\n",
    ],
)
def test_untidy_text_formats(mrknn, table):
    write("train.libsvm" if "qid" in table else "train", table)
    write("test.csv", "9,9.5\n")
    assert mrknn.predict("-k", 1, train=next(Path().glob("train*"))) == {"0": "elm"}


def test_oranges_type_rows(mrknn):
    rows = "oak\t1\ta\n" * 3 + "elm\t2\tb\n" * 3
    write("trees.tab", f"tree\tbark\tnote\nd\td\tstring\nclass\t\tmeta\n{rows}")
    summary = mrknn.succeeds("tune", "trees.tab").err
    assert "6 rows" in summary
    assert "column 'tree', with 2 classes" in summary
    assert "Categories  column 'bark'\n" in summary


def test_declared_types_are_believed(mrknn):
    table = pd.DataFrame({"zip": ["1000", "1001", "9000"], "x": [0.0, 1, 0.5], "y": list("abc")})
    write("test.csv", "zip,x\n1002,0.5\n")
    for suffix in ("arff", "jsonl", "parquet"):
        write("train", FORMATS[suffix](table))
        assert mrknn.predict("-k", 1, train="train") == {"0": "c"}
    write("train", table.astype({"zip": int}).astype({"zip": "category"}).to_parquet())
    assert mrknn.predict("-k", 1, train="train") == {"0": "c"}
    write("train", as_csv(table))
    assert mrknn.predict("-k", 1, train="train") == {"0": "b"}


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_files_name_only_the_features_that_they_have(mrknn, zero_based):
    train, test = trees(40, 0), trees(9, 1).assign(girth=0.0, age=0.0)
    train.loc[:19, ["girth", "age"]] = 0
    for name, rows in {"parts/a": train[:20], "parts/b": train[20:], "test": test}.items():
        write(name, as_libsvm(rows, zero_based))
    write("train.csv", as_csv(train))
    write("test.csv", as_csv(test))
    assert outcome(mrknn, "parts", "test") == outcome(mrknn, "train.csv", "test.csv")


def test_libsvm_labels_and_spare_features(mrknn):
    write("train", "+1 1:9\n-1 1:1\n")
    write("test", "1 1:8 5:1\n")
    found = mrknn.succeeds("predict", "train", "--test", "test", "-k", 1, "-q")
    assert found.out.split()[-1] == "1.0000"
    assert "ignored" in found.err


def test_libsvm_features_pass_over_an_id(mrknn):
    write("train.csv", "id,y,x\n7,1,0.5\n8,2,9\n")
    write("test", "2 1:8\n")
    assert mrknn.predict("--label", "y", "-k", 1, test="test") == {"0": "2"}


def test_json_strings_stay_as_typed(mrknn):
    write("train", '{"x": 0.5, "y": "2020-01-01"}\n\n{"y": "2021-01-01", "x": 9}\n')
    write("test", '{"id": "2022-02-02", "x": 8}\n')
    assert mrknn.predict("-k", 1, train="train", test="test") == {"2022-02-02": "2021-01-01"}


def test_json_gaps_are_missing_keys_or_nan(mrknn):
    rows = [{"x": 0.5, "y": "a"}, {"x": np.nan, "z": 1, "y": "b"}, {"x": 9, "z": 5, "y": 'a "NaN"'}]
    write("train", "\n".join(map(json.dumps, rows)))
    write("test", "x,z\n0,3\n5,1\n9,5\n")
    assert mrknn.predict("-k", 1, train="train", test="test") == {
        "0": "a",
        "1": "b",
        "2": 'a "NaN"',
    }


def test_a_workbook_with_several_sheets(mrknn):
    with pd.ExcelWriter("train.xlsx") as book:
        pd.DataFrame({"Notes": ["made up"]}).to_excel(book, sheet_name="About")
        trees(40, 0).to_excel(book, sheet_name="All trees", index=False, startrow=2, startcol=1)
    write("train.csv", as_csv(trees(40, 0)))
    write("test.csv", as_csv(trees(9, 1)))
    assert mrknn.refusal(train="train.xlsx").endswith("--sheet 'All trees'\n")
    assert mrknn.predict("--sheet", "All trees", train="train.xlsx") == mrknn.predict()


def test_a_workbook_needs_its_extra(mrknn, monkeypatch):
    write("train.xlsx", FORMATS["xlsx"](trees(5, 0)))
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "mrknn[excel]" in mrknn("tune", "train.xlsx").err


def test_the_format_can_be_named(mrknn):
    write("train", "oak 1:0.5\nelm 2:9\n" * 2)
    assert "(LIBSVM)" in mrknn.succeeds("tune", "train", "--input-format", "libsvm").err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (trees(5, 0).to_json(orient="records"), "is a JSON document"),
        (trees(5, 0).to_json(indent=2), "is a JSON document"),
        (trees(5, 0).to_html(), "is HTML or XML"),
        (pickle.dumps([1]), "is a Python pickle"),
        (saved(lambda stream: np.save(stream, [1])), "is a NumPy array"),
        (saved(lambda stream: np.savez(stream, X=[1], y=[1])), "zip archive of 2 files"),
        ("version https://git-lfs.github.com/spec/v1\nsize 12\n", "is a Git LFS pointer"),
        ('{"x": 1, "y": 2}\n{"x": "one", "y": 2}\n', "line 2: .*changed from number"),
        ('{"x": 1, "y": 2}\n\n{"x": 1,}\n', "line 3: .* is not one JSON object"),
        ("1 1:0.5\n1,2 1:3\n", "line 2: .* is not one label"),
        ("1 1:0.5\n2 999999999:1\n", "line 2 has feature 999,999,999"),
        ("@relation t\n@attribute x relational\n@data\n", "line 2: .* is not a numeric"),
        ("@relation t\n@attribute x real\n@attribute y {a}\n@data\n1,a\n1\n", "line 6: .* 1 field"),
        ("@relation t\n@attribute x real\n@attribute y {a}\n@data\n{2 1}\n", "line 5: .* sparse"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_is_not_read_is_named(mrknn, content, cause):
    write("train.csv", content)
    assert re.search(cause, mrknn("tune", "train.csv").err)
