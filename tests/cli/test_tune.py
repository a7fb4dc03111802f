"""`mrknn tune` scores each K as the reference does."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold

from mrknn import Bootstrap
from tests import reference
from tests.cli.tables import HEADER, PLANS, customers, expected_labels, scaled_numbers, write


@pytest.fixture
def rows(mrknn):
    rows = customers(60, 1)
    # Whether this row is among a fold's training rows changes that fold's scaling.
    rows[0][1] = "900"
    write("train.csv", [HEADER, *rows])
    return rows


def tune(mrknn, *options):
    """Return the table's columns after K, and the last line."""
    *table, best = mrknn.succeeds("tune", "train.csv", *options).out.splitlines()
    return np.loadtxt(table[1:], ndmin=2).T[1:], best


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro"])
def test_leave_one_out(mrknn, rows, scoring):
    labels = np.array([row[5] for row in rows])
    distances, nearest = reference.neighbors(scaled_numbers(rows, rows, "minmax")[0], None, 6)
    expected = []
    for k in range(1, 7):
        shares = reference.shares(distances[:, :k], labels[nearest[:, :k]], PLANS)
        average = "micro" if scoring == "accuracy" else "macro"
        expected.append(f1_score(labels, np.array(PLANS)[shares.argmax(axis=1)], average=average))
    columns, best = tune(mrknn, "--max-k", 6, "--features", "2,3", "--scoring", scoring)
    np.testing.assert_allclose(columns[0], expected, atol=5e-5)
    assert best == f"Best: -k {np.argmax(expected) + 1}, with {scoring} {max(expected):.4f}"


@pytest.mark.parametrize("scale", ["minmax", "standard"])
@pytest.mark.parametrize(
    ("option", "splitter"),
    [
        ("--cv", StratifiedKFold(4, shuffle=True, random_state=3)),
        ("--bootstrap", Bootstrap(4, random_state=3)),
    ],
)
def test_each_fold_is_scaled_by_its_own_training_rows(mrknn, rows, option, splitter, scale):
    options = "--seed", 3, "--max-k", 5, "--scale", scale, "--weights", "uniform,distance"
    columns, _ = tune(mrknn, option, 4, *options)
    for weights, (means, spreads) in {"uniform": columns[:2], "distance": columns[2:]}.items():
        scores = []
        for parts in splitter.split(rows, [row[5] for row in rows]):
            train, test = ([rows[row] for row in part] for part in parts)
            predicted = expected_labels(train, test, 5, scale=scale, weights=weights)
            scores.append(np.mean([np.array(predicted[row[0]]) == row[5] for row in test], axis=0))
        np.testing.assert_allclose(means, np.mean(scores, axis=0), atol=6e-5)
        np.testing.assert_allclose(spreads, np.std(scores, axis=0), atol=6e-5)


def test_k_stops_at_the_smallest_training_fold(mrknn, rows):
    outcome = mrknn.succeeds("tune", "train.csv", "--max-k", 500, "--cv", 2)
    assert outcome.out.splitlines()[-2].split()[0] == "30"
    assert "K stops at 30" in outcome.err


def test_plot(mrknn, rows):
    tune(mrknn, "--plot", "k.svg")
    assert "<svg" in Path("k.svg").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--scoring", "f1macro"], "Try f1_macro"),
        (["--scoring", "roc_auc"], "Try roc_auc_ovr"),
        (["--cv", 50], "--cv cannot be above"),
        (["--cv", 2, "--bootstrap", 2], "not allowed with"),
        (["--memory", "1K"], "more than --memory allows"),
    ],
)
def test_bad_options(mrknn, rows, options, cause):
    outcome = mrknn("tune", "train.csv", *options)
    assert outcome.status != 0
    assert cause in outcome.err
