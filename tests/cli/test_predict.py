"""`mrknn predict` gives the reference's answers, however the training rows are held."""

import sys

import numpy as np
import pytest

from mrknn import MRKNNClassifier
from tests.cli.tables import (
    HEADER,
    PLANS,
    expected_labels,
    expected_shares,
    scaled_numbers,
    write,
    write_customers,
)


def shares_of(predictions):
    return [list(answer["proba"].values()) for answer in predictions.values()]


def test_every_k_in_the_test_files_order(mrknn):
    train, test = write_customers()
    assert list(mrknn.predict().items()) == list(expected_labels(train, test, 10).items())


@pytest.mark.parametrize("scale", ["minmax", "standard", "none"])
@pytest.mark.parametrize(
    ("options", "power"),
    [
        ([], 2),
        (["--metric", "manhattan"], 1),
        (["-p", "3"], 3),
        (["--metric", "chebyshev"], np.inf),
    ],
)
def test_a_mismatch_counts_one_even_if_unseen(mrknn, scale, options, power):
    train, test = write_customers()
    test[0][3], test[1][3:5] = "Kyoto", ["Lima", "lapsed"]
    write("test.csv", [HEADER, *test])
    options = *options, "--ties", "first", "--weights", "distance", "--scale", scale
    found = mrknn.predict("-k", 7, "--proba", *options)
    expected = expected_shares(train, test, 7, scale, power, "distance")
    np.testing.assert_allclose(shares_of(found), expected, rtol=1e-9)


@pytest.mark.parametrize("memory", ["1G", "8K"])
def test_cosine_and_class_weights_are_the_classifiers(mrknn, memory):
    train, test = write_customers()
    options = "--features", "height,visits", "--metric", "cosine", "--class-weight", "balanced"
    found = mrknn.predict("-k", 5, "--proba", "--memory", memory, *options)
    known, asked = scaled_numbers(train, test, "minmax")
    model = MRKNNClassifier(metric="cosine", class_weight="balanced")
    expected = model.fit(known, [row[5] for row in train]).predict_proba(asked)
    assert shares_of(found) == expected.tolist()


@pytest.mark.parametrize("scale", ["minmax", "standard"])
@pytest.mark.parametrize("memory", ["1G", "8K"])
def test_no_division_of_the_rows_changes_a_bit(mrknn, scale, memory):
    train, _ = write_customers()
    options = "--scale", scale, "--proba", "--weights", "distance"
    whole = mrknn.predict(*options)
    write("parts/a.csv", [HEADER])
    write("parts/b.csv", [HEADER, *train[:2]])
    write("parts/c.csv", [row[::-1] for row in [HEADER, *train[2:70]]])
    write("parts/d.csv", train[70:])
    write("parts/e.csv", "")
    write("parts/_SUCCESS", "done")
    for parts in ("parts", "parts/*.csv", "**/?.csv"):
        assert mrknn.predict(*options, "--memory", memory, train=parts) == whole


@pytest.mark.parametrize("memory", ["1G", "1K"])
def test_ties_are_shared_or_go_to_the_first_rows(mrknn, memory):
    write("z.csv", "x,y\n5,c\n5,c\n9,a\n")
    write("a.csv", "x,y\n5,b\n5,b\n5,b\n")
    write("test.csv", "x\n5\n")
    options = "--max-k", 5, "a.csv", "--memory", memory
    assert mrknn.predict(*options, train="z.csv") == {"0": list("bbbbb")}
    assert mrknn.predict(*options, "--ties", "first", train="z.csv") == {"0": list("cccbb")}


@pytest.mark.parametrize("memory", ["1G", "8K"])
def test_queries_in_many_batches(mrknn, monkeypatch, memory):
    train, test = write_customers()
    monkeypatch.setattr("mrknn.backends.Backend.batch_bytes", 2000)
    monkeypatch.setattr("mrknn.cli.answering.WRITTEN_CELLS", 20)
    monkeypatch.setattr("mrknn.tables.read.delimited.BLOCK_BYTES", 300)
    assert mrknn.predict("--memory", memory) == expected_labels(train, test, 10)


def test_accuracy_counts_the_labelled_rows(mrknn):
    train, test = write_customers()
    test[0][5], test[1][5] = "", "gold"
    write("test.csv", [HEADER, *test])
    expected = expected_labels(train, test, 3)
    outcome = mrknn.succeeds("predict", "train.csv", "--test", "test.csv", "--max-k", 3)
    for k, line in enumerate(outcome.out.splitlines()[1:]):
        accuracy = np.mean([expected[row[0]][k] == row[5] for row in test[1:]])
        assert line.split() == [str(k + 1), f"{accuracy:.4f}"]
    assert k == 2
    assert "1 row without a label" in outcome.err
    assert "1 row with a label that no training row has: 'gold'" in outcome.err


def test_the_summary_says_how_files_were_read(mrknn):
    train, _ = write_customers()
    summary = mrknn.succeeds("predict", "train.csv", "--test", "test.csv").err
    for said in [
        "120 rows from train.csv",
        f"column 'Plan', with 3 classes: {', '.join(map(repr, PLANS))}",
        "column 'id', left out",
        "columns 'Height', 'Visits', scaled by the training minimum and maximum",
        "columns 'Home town', 'Member'",
        f"{sum(not row[1] for row in train)} in column 'Height', given the median",
        "keyed by column 'id'",
        "replicate: 1 partition in memory",
    ]:
        assert said in summary
    assert not mrknn.succeeds("predict", "train.csv", "--test", "test.csv", "-q").err


@pytest.mark.parametrize("memory", ["1G", "8K"])
def test_a_terminal_shows_progress(mrknn, monkeypatch, memory):
    write_customers()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("mrknn.progress.DELAY_SECONDS", 0)
    shown = mrknn.succeeds("predict", "train.csv", "--test", "test.csv", "--memory", memory).err
    assert "Reading" in shown
    assert "Searching" in shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--max-k", 121], "only 120 training rows"),
        (["--max-k", 0], "whole number of 1 or more"),
        (["-k", 4, "--max-k", 3], "-k cannot be above --max-k"),
        (["--metric", "cosine", "-p", 3], "power of the minkowski"),
        (["--memory", "lots"], "such as 500M"),
        (["--encoding", "zip"], "not a text encoding"),
        (["--backend", "abacus"], "Unknown backend"),
        (["--python-bin", "python3"], "add -r"),
        (["--colour"], "unknown option --colour"),
        (["missing.csv"], "missing.csv: no such file"),
        (["-q", "./train.csv"], "given twice"),
        (["-q", "test.csv"], "also one of the training files"),
        (["train.csv"], "also one of the training files"),
        (["--model", "model"], "either training files or --model"),
        (["--test", "/dev/null"], "a device"),
    ],
)
def test_bad_options(mrknn, options, cause):
    write_customers()
    assert cause in mrknn.refusal(*options)


def test_the_default_k_stops_at_the_number_of_rows(mrknn):
    write("train.csv", "0.5,a\n1.5,b\n9,b\n")
    write("test.csv", "0\n")
    assert mrknn.predict() == {"0": ["a", "a", "b"]}


def test_tasks_find_the_medians_that_gaps_need(mrknn, monkeypatch):
    train, test = write_customers()
    test[0][2] = ""
    write("test.csv", [HEADER, *test])
    write("parts/a.csv", [HEADER, *train[:70]])
    write("parts/b.csv", [HEADER, *train[70:]])
    options = "--proba", "--weights", "distance", "--scale", "standard"
    expected = mrknn.predict(*options)
    monkeypatch.setattr("mrknn.cli.settings.Settings.runs_tasks", True)
    monkeypatch.setattr("mrknn.cli.training.MOST_MEDIAN_TABLES", 1)
    assert mrknn.predict(*options, train="parts") == expected
