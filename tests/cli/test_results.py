"""What is written, and where."""

import csv
import json
import os
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.cli.tables import HEADER, PLANS, as_csv, expected_labels, write, write_customers

PREDICT = "predict", "train.csv", "--test", "test.csv"


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def write_labelled(labels, keys):
    train = [["x", "y"], *([10 * x, label] for x, label in enumerate(labels))]
    test = [["id", "x"], *([key, 10 * x] for x, key in enumerate(keys))]
    write("train.csv", as_csv(train, lineterminator="\r\n"))
    write("test.csv", as_csv(test, lineterminator="\r\n"))


def test_labels_and_ids_are_strings_as_typed(mrknn):
    labels = ["007", "7", "NA", "7.0", 'a "b", c\\', "100%s", "猫"]
    write_labelled(labels, labels)
    found = mrknn.predict("-k", 1, "--proba")
    assert {key: answer["prediction"] for key, answer in found.items()} == {x: x for x in labels}
    assert found["NA"]["proba"] == {label: float(label == "NA") for label in labels}


def test_one_k(mrknn):
    train, test = write_customers()
    expected = {key: labels[3] for key, labels in expected_labels(train, test, 4).items()}
    assert mrknn.predict("-k", 4) == mrknn.predict("-k", 4, "--max-k", 9) == expected


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("csv", read_csv), ("parquet", lambda path: pyarrow.parquet.read_table(path).to_pylist())],
)
def test_tables_hold_what_json_does(mrknn, suffix, read):
    write_customers()
    answers = mrknn.predict("--max-k", 3, "--proba")
    mrknn.succeeds(*PREDICT, "--max-k", 3, "--proba", "-o", f"all.{suffix}")
    mrknn.succeeds(*PREDICT, "-k", 3, "--proba", "--format", suffix)
    tables = read(f"all.{suffix}"), read(f"predictions.{suffix}")
    for (key, answer), every_k, one_k in zip(answers.items(), *tables, strict=True):
        assert every_k["id"] == one_k["id"] == key
        assert [every_k[f"k{k}"] for k in (1, 2, 3)] == answer["prediction"]
        assert one_k["prediction"] == answer["prediction"][2]
        for plan in PLANS:
            assert float(every_k[f"k2_p_{plan}"]) == answer["proba"][1][plan]
            assert float(one_k[f"p_{plan}"]) == answer["proba"][2][plan]


def test_formulas_stay_text_in_csv(mrknn):
    risky = ["=1+1", "@SUM(A1)", "-2+3", "+A1"]
    harmless = ["-1", "+1", "-1.5e3", "-", "a=b", "a\r=1"]
    write_labelled(risky + harmless, risky + harmless)
    mrknn.succeeds(*PREDICT, "-k", 1, "-o", "out.csv")
    cells = [f"'{cell}" for cell in risky] + harmless
    assert read_csv("out.csv") == [{"id": cell, "prediction": cell} for cell in cells]


def test_standard_output_holds_the_predictions_alone(mrknn):
    train, test = write_customers()
    outcome = mrknn.succeeds(*PREDICT, "-o", "-")
    assert json.loads(outcome.out) == expected_labels(train, test, 10)
    assert "accuracy" in outcome.err
    assert sorted(os.listdir()) == ["test.csv", "train.csv"]


@pytest.mark.parametrize("output", ["train.csv", "./test.csv", "soft.csv", "hard.csv"])
def test_an_input_is_never_replaced(mrknn, output):
    write_customers()
    os.symlink("train.csv", "soft.csv")
    os.link("test.csv", "hard.csv")
    before = Path(output).read_bytes()
    assert "one of the input files" in mrknn.refusal("-o", output)
    assert Path(output).read_bytes() == before


def test_an_interrupted_run_keeps_the_old_result(mrknn, monkeypatch):
    write_customers()
    write("predictions.json", "old")

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("mrknn.prediction.voting.votes.VoteCounter.vote", interrupt)
    assert mrknn(*PREDICT).status == 130
    assert Path("predictions.json").read_text() == "old"
    assert sorted(os.listdir()) == ["predictions.json", "test.csv", "train.csv"]


def test_a_private_result_stays_private(mrknn):
    write_customers()
    Path("predictions.json").touch(0o600)
    assert mrknn.predict()
    assert Path("predictions.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "out.xlsx"], ".json, .csv or .parquet"),
        (["-o", "nowhere/out.csv"], "no folder nowhere"),
        (["--plot", "k.doc"], ".png, .svg or .pdf"),
        (
            ["--plot", "k.png", "-o", "k.png", "--format", "csv"],
            "two outputs",
        ),
    ],
)
def test_bad_outputs(mrknn, options, cause):
    write_customers()
    assert cause in mrknn.refusal(*options)


def test_the_plot_needs_labels(mrknn):
    _, test = write_customers()
    mrknn.predict("--plot", "k.png")
    assert Path("k.png").read_bytes().startswith(b"\x89PNG")
    write("test.csv", [row[:-1] for row in [HEADER, *test]])
    assert "has no labels" in mrknn.refusal("--plot", "k.png")
