"""No figure misleads: what is doubtful is asked about, or said even under -q."""

import shlex

import numpy as np
import pandas as pd
import pytest

from tests.cli.tables import write

QUIETLY = "predict", "train.csv", "--test", "test.csv", "-k", 1, "-q"


def write_trees(name, oak, elm):
    write(name, f"girth,height,tree\n0,0,{oak}\n1,0.5,{oak}\n9,10,{elm}\n10,9,{elm}\n")


def run_as_told(mrknn, refusal):
    program, *arguments = shlex.split(refusal.splitlines()[-1])
    assert program == "mrknn"
    return mrknn.succeeds(*arguments)


def test_one_refusal_names_every_problem(mrknn):
    doors, seats = ["2", "3", "4", "5more"] * 6, ["2", "4", "more"] * 8
    rows = [[f"C{at:03}", doors[at], seats[at], "car" if at % 4 else "vän"] for at in range(24)]
    text = "\n".join(map(",".join, [["Cars"], ["tag", "doors", "seats", "kind"], *rows]))
    write("my cars.csv", text.encode("cp1252"))
    refusal = mrknn("tune", "my cars.csv").err
    for cause in ["5 problems", "not utf-8", "line 1: 'Cars'", "'tag'", "'doors'", "'seats'"]:
        assert cause in refusal
    assert "columns 'doors', 'seats'" in run_as_told(mrknn, refusal).err


def test_problems_of_the_test_file_are_listed_too(mrknn):
    write("train.csv", "doors,y\n2,a\n4,b\n5more,b\n")
    write("test.csv", "Cars\nid,doors\n1,2\n1,4\n")
    refusal = mrknn.refusal()
    assert refusal.endswith("--skip-test 1 --categorical doors --no-id\n")
    run_as_told(mrknn, refusal)


def test_a_measurement_is_not_taken_as_the_label(mrknn):
    write("train.csv", "tree,girth,density\noak,1,0.71\noak,2,0.75\nelm,21,0.55\nelm,24.5,0.57\n")
    refusal = mrknn("tune", "train.csv").err
    assert "--label, or predict a number with --task regress" in refusal
    assert "column 'tree', with 2 classes" in run_as_told(mrknn, refusal).err
    write("train.csv", [[at % 3 + 1, at / 7, 300 + at // 2] for at in range(80)])
    assert mrknn("tune", "train.csv").err.endswith("mrknn tune train.csv --label COLUMN\n")


def test_a_column_named_like_a_label(mrknn):
    write("train.csv", "label,x,z\na,0.5,0\nb,9,1\n")
    assert mrknn("tune", "train.csv").err.endswith("--label label\n")


def test_an_id_with_a_repeat(mrknn):
    ids = 10**6 + np.random.default_rng(0).choice(10**5, 60, replace=False)
    ids[-1] = ids[0]
    write("train.csv", [[id, at // 30 * 9, ["oak", "elm"][at // 30]] for at, id in enumerate(ids)])
    refusal = mrknn("tune", "train.csv").err
    assert "like an id" in refusal
    assert "accuracy 1.0000" in run_as_told(mrknn, refusal).out


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (["0", "1"], ["0.0", "1.0"]),
        (["0.0", "1.0"], [0.0, 1.0]),
        (["False", "True"], [False, True]),
    ],
)
def test_numbers_and_booleans_match_however_spelled(mrknn, train, test):
    write("train.csv", [["kind", "x", "y"], [train[0], 5, train[0]], [train[1], 5, train[1]]])
    frame = pd.DataFrame({"kind": test, "x": 5, "y": test})
    write("test.csv", frame.to_parquet())
    found = mrknn.succeeds(*QUIETLY, "--categorical", "kind")
    assert (found.out.split()[-1], found.err) == ("1.0000", "")
    both = mrknn.succeeds("tune", "train.csv", "test.csv", "--categorical", "kind")
    assert f"2 classes: {train[0]!r}, {train[1]!r}" in both.err
    assert "accuracy 1.0000" in both.out


def test_no_score_if_no_test_label_is_a_class(mrknn):
    write_trees("train.csv", "oak", "elm")
    write_trees("test.csv", "oak.", "elm.")
    found = mrknn.succeeds(*QUIETLY)
    assert not found.out
    assert "no test label ('elm.', 'oak.') is a training class" in found.err
    assert list(mrknn.predict("-k", 1).values()) == ["oak", "oak", "elm", "elm"]


@pytest.mark.parametrize("gap", ["?", r"\N", "#N/A"])
def test_a_gap_is_no_class(mrknn, gap):
    write_trees("train.csv", "oak", "elm")
    write_trees("test.csv", gap, gap)
    assert mrknn.succeeds(*QUIETLY)[1:] == ("", "")
    write_trees("test.csv", "oak", gap)
    found = mrknn.succeeds(*QUIETLY)
    assert "1.0000" in found.out
    assert "2 rows without a label" in found.err
    assert "line 4: the label, in column 'tree', is" in mrknn.refusal(train="test.csv")
    assert mrknn.predict("-k", 1, "--categorical", "tree", train="test.csv")["3"] == gap


@pytest.mark.parametrize(
    ("train", "test", "warning"),
    [
        ("x,y\n0.5,a\n9,b\n", "x,y\n1,a\n8,c\n", "1 row with a label that no training row has"),
        ("x,y\n0.5,a\n9,A\n", "x\n1\n", "'A' and 'a' are two classes"),
        ("x,y\n0.5,a\n9,NA\n", "x\n1\n", "'NA' is taken as a class"),
        ("x,z,y\n0.5,,a\n9,,b\n", "x,z\n1,1\n", "column 'z' ignored"),
        ("x,y\n0.5,a\n9,b\n", "x,z\n1,1\n", "column 'z' of test.csv ignored"),
        ("age,x,y\n1,0,a\n2,9,b\n3,8,b\n", "age,x\n1,1\n", "column 'age' left out"),
        ("sex,y\nmale,a\nfemale,b\n", "sex\nm\nf\n", "column 'sex' tells no rows apart"),
        ("class,x,z\na,0.5,c\nb,9,d\n", "class,x\na,1\n", "use --label 1"),
    ],
)
def test_said_even_when_quiet(mrknn, train, test, warning):
    write("train.csv", train)
    write("test.csv", test)
    assert warning in mrknn.succeeds(*QUIETLY).err
