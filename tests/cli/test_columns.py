"""Which column is the label, the id or a feature, and whether there is a header."""

import numpy as np
import pandas as pd
import pytest

from tests.cli.tables import HEADER, expected_labels, write, write_customers


def rearranged(rows, columns):
    return [[row[column] for column in columns] for row in rows]


@pytest.fixture
def tables(mrknn):
    train, test = write_customers()
    return train, test, expected_labels(train, test, 10)


def by_row_number(expected):
    return {str(number): labels for number, labels in enumerate(expected.values())}


@pytest.mark.parametrize("named_train", [True, False])
@pytest.mark.parametrize("named_test", [True, False])
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("order", [[1, 2, 3, 4, 5], [5, 1, 2, 3, 4]])
def test_headers_and_labels_are_optional(mrknn, tables, named_train, named_test, labelled, order):
    train, test, expected = tables
    write("train.csv", rearranged([HEADER] * named_train + train, order))
    kept = [column for column in order if labelled or column != 5]
    write("test.csv", rearranged([HEADER] * named_test + test, kept))
    options = ["--label", 1] * (order[0] == 5)
    assert mrknn.predict(*options) == by_row_number(expected)


def test_test_columns_are_matched_by_name(mrknn, tables):
    _, test, expected = tables
    rows = rearranged([HEADER, *test], [4, 2, 0, 1, 3])
    write("test.csv", [[*row, "Notes" if row is rows[0] else "ok"] for row in rows])
    assert mrknn.predict() == expected


def test_a_label_that_is_not_last(mrknn, tables):
    train, test, expected = tables
    write("train.csv", rearranged([HEADER, *train], [0, 5, 1, 2, 3, 4]))
    write("test.csv", rearranged([HEADER, *test], range(5)))
    assert "If it is the label, use --label Plan" in mrknn.refusal()
    assert mrknn.predict("--label", "plan") == expected


def test_features_and_drop_agree(mrknn, tables):
    chosen = mrknn.predict("--features", "Height, home town")
    assert chosen == mrknn.predict("--drop", "3", "--drop", "Member") != tables[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--label", "Plam"], "no column 'Plam'. Its columns are 'id', 'Height'"),
        (["--drop", "7"], "no column '7'"),
        (["--id", "serial"], "no column 'serial'"),
        (["--id", "Plan"], "also the label"),
        (["--features", "Plan"], "is the label, so it cannot be a feature"),
        (["--drop", "2,3,4,5"], "no column left"),
    ],
)
def test_bad_choices(mrknn, tables, options, cause):
    assert cause in mrknn.refusal(*options)


@pytest.mark.parametrize("name", ["", "row", None])
@pytest.mark.parametrize("start", [0, 1])
def test_a_progress_bar_is_left_out_and_keys_the_output(mrknn, tables, name, start):
    for path, rows in zip(["train.csv", "test.csv"], tables, strict=False):
        header = [] if name is None else [[name, *HEADER[1:]]]
        write(path, header + [[number, *row[1:]] for number, row in enumerate(rows, start)])
    expected = {str(number): labels for number, labels in enumerate(tables[2].values(), start)}
    assert mrknn.predict() == expected


@pytest.mark.parametrize(("name", "order"), [("Ref", range(6)), ("user_id", [1, 0, 2, 3, 4, 5])])
def test_distinct_whole_numbers_must_be_declared(mrknn, tables, name, order):
    train, test, expected = tables
    write("train.csv", rearranged([[name, *HEADER[1:]], *train], order))
    write("test.csv", rearranged([[name, *HEADER[1:]], *test], order))
    assert f"Use --id {name} if it is one, or --no-id" in mrknn.refusal()
    assert mrknn.predict("--id", name) == expected
    assert mrknn.predict("--drop", name) == by_row_number(expected)
    assert mrknn.predict("--no-id") != by_row_number(expected)


def test_ids_are_noticed_across_small_files(mrknn):
    numbers = np.random.default_rng(0).choice(10**6, (12, 5), replace=False)
    for part, ids in enumerate(numbers):
        write(f"parts/{part}.csv", [[number, number % 7, "ab"[number % 2]] for number in ids])
    write("test.csv", "1,1\n")
    assert "--id 1" in mrknn.refusal(train="parts")


def test_a_few_distinct_whole_numbers_are_a_feature(mrknn):
    write("train.csv", "age,y\n23,a\n61,b\n35,a\n70,b\n")
    write("test.csv", "age\n66\n")
    assert mrknn.predict("-k", 1) == {"0": "b"}


def test_an_id_in_the_test_file_alone(mrknn, tables):
    train, _, expected = tables
    write("train.csv", [row[1:] for row in [HEADER, *train]])
    assert mrknn.predict() == expected


@pytest.mark.parametrize("key", ["repeated", ""])
def test_test_ids_are_distinct_and_present(mrknn, tables, key):
    _, test, expected = tables
    test[2][0] = test[6][0] = key
    write("test.csv", [HEADER, *test])
    cause = "line 8: the id 'repeated', in column 'id', is also at test.csv, line 4"
    assert (cause if key else "line 4: the id, in column 'id', is empty") in mrknn.refusal()
    assert mrknn.predict("--no-id") == by_row_number(expected)


def test_an_empty_training_label(mrknn, tables):
    tables[0][10][5] = " "
    write("train.csv", [HEADER, *tables[0]])
    assert "train.csv, line 12: the label, in column 'Plan', is empty" in mrknn.refusal()


@pytest.mark.parametrize("last", [lambda at: at / 7, lambda at: "checked"])
def test_a_last_column_that_holds_no_classes(mrknn, tables, last):
    write(
        "train.csv", [[*HEADER, "Extra"], *([*row, last(at)] for at, row in enumerate(tables[0]))]
    )
    assert "Name the label column with --label" in mrknn.refusal()


@pytest.mark.parametrize("n_rows", [40, 2500])
def test_times_that_are_not_iso_are_refused_by_name(mrknn, n_rows):
    times = pd.date_range("2024-01-01", periods=n_rows, freq="min").strftime("%d/%m/%Y %H:%M")
    pd.DataFrame({"Sent at": times, "x": 0.5, "y": ["a", "b"] * (n_rows // 2)}).to_csv("train.csv")
    write("test.csv", "Sent at,x\n2025-01-01 00:00:00,1\n")
    assert "--drop 'Sent at'" in mrknn.refusal()
    assert mrknn.predict("--drop", "Sent at", "-k", 1) == {"0": "a"}


def test_numbers_below_many_words_do_not_become_categories(mrknn, monkeypatch):
    monkeypatch.setattr("mrknn.tables.read.delimited.BLOCK_BYTES", 200)
    write("train.csv", "x,z,y\n" + "unknown,1,a\n" * 300 + "1.5,1,b\n2.5,1,b\n")
    write("test.csv", "x,z\n1.5,1\n")
    assert "line 2, column 'x': 'unknown' is text, but other rows hold numbers" in mrknn.refusal()


def test_declared_categories_are_taken_as_typed(mrknn):
    write("train.csv", "doors,y\n2,a\n4,b\n5more,c\n5MORE,d\n04,e\n")
    write("test.csv", "doors\n04\n5MORE\n")
    assert "--categorical doors" in mrknn.refusal()
    assert mrknn.predict("--categorical", "doors", "-k", 1) == {"0": "e", "1": "d"}


def test_constant_and_empty_columns_are_harmless(mrknn):
    write("train.csv", "same,none,x,y\n3,,1,a\n3,,10,b\n")
    write("test.csv", "same,none,x\n3,1e9,9\n")
    assert mrknn.predict("-k", 1) == {"0": "b"}


@pytest.mark.parametrize("header", ["", "colour,size,edible\n"])
def test_a_table_of_text_alone(mrknn, header):
    write("train.csv", header + "red,big,no\nred,small,yes\nblue,big,yes\nblue,small,no\n" * 2)
    write("test.csv", header + "red,big,no\nblue,big,yes\n")
    assert mrknn.predict("-k", 1) == {"0": "no", "1": "yes"}


@pytest.mark.parametrize(
    "header", ["0,1,2", "2019,2020,class", "x,2020,class", "0.5,1.5,kind", "4000,3000,class"]
)
def test_numbers_as_column_names_are_ambiguous(mrknn, header):
    write("train.csv", f"{header}\n" + "0.5,0.5,a\n9.5,9.5,b\n" * 15)
    write("test.csv", f"{header}\n9,9,b\n")
    assert "--header or --no-header" in mrknn.refusal()
    assert mrknn.predict("--header", "-k", 1) == {"0": "b"}


def test_headerless_files_must_have_the_same_width(mrknn):
    write("train.csv", "0.5,1,2,a\n1.5,3,4,b\n")
    write("test.csv", "0.5,1\n")
    assert "test.csv has 2 columns and train.csv has 4" in mrknn.refusal()


def test_parquet_types(mrknn):
    table = pd.DataFrame({"on": [True, False], "n": [5, 5], "list": [["a"], []], "y": [7, 8]})
    table.to_parquet("train.parquet")
    write("test.csv", "on,n\nFalse,5\nTrue,5\n")
    assert "--drop list" in mrknn.refusal(train="train.parquet")
    assert mrknn.predict("--drop", "list", "-k", 1, train="train.parquet") == {"0": "8", "1": "7"}
