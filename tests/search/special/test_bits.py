"""Packed flags give SciPy's distances, bit for bit, in the contract's order."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mrknn.search import Method, Metric, Workers
from mrknn.search.special.bits import BitIndex
from tests.search.dense.test_indexes import assert_same

METRICS = ["dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule", "hamming"]


def flags(seed, n_rows, n_features):
    """Draw rows of every density, so that some are all false and some all true."""
    rng = np.random.default_rng(seed)
    return rng.random((n_rows, n_features)) < rng.uniform(-0.2, 1.2, (n_rows, 1))


def nearest(distances, k):
    order = distances.argsort(kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), order


def search(metric, rows, queries, k, n_jobs=1):
    with Workers(n_jobs) as workers:
        index = Method(Metric(metric)).build(rows, workers)
        return index, pickle.loads(pickle.dumps(index)).search(queries, k, workers)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("n_rows", "n_features", "k"),
    [(1, 1, 1), (17, 32, 17), (2100, 5, 200), (1500, 33, 7), (90, 9000, 90)],
)
def test_distances_are_scipys(metric, n_rows, n_features, k):
    rows, queries = flags(0, n_rows, n_features), flags(1, 30, n_features)
    index, found = search(metric, rows, queries, k)
    assert isinstance(index, BitIndex)
    assert_same(found, nearest(cdist(queries, rows, metric), k))
    np.testing.assert_array_equal(index.rows(n_rows // 3, n_rows), rows[n_rows // 3 :])


@pytest.mark.parametrize("n_queries", [1, 5, 700])
def test_threads_change_nothing(n_queries, monkeypatch):
    monkeypatch.setattr("mrknn.jit.workers.SHORTEST_TASK_NS", 100)
    rows, queries = flags(2, 5003, 40), flags(3, n_queries, 40)
    found = search("dice", np.asfortranarray(rows), np.asfortranarray(queries), 300, n_jobs=3)[1]
    assert_same(found, nearest(cdist(queries, rows, "dice"), 300))


def test_any_value_but_zero_is_true():
    rows, queries = flags(4, 200, 50), flags(5, 20, 50)
    found = search("jaccard", rows * -0.25, queries * 7, 9)[1]
    assert_same(found, nearest(cdist(queries, rows, "jaccard"), 9))


@pytest.mark.parametrize("odd_row", [None, 0, 2999])
def test_hamming_compares_values_that_are_not_flags(odd_row):
    rows = flags(6, 3000, 45) * 1.0
    queries = np.random.default_rng(7).choice([0, -0.0, 1, 1, 2, 5e-324], (40, 45))
    if odd_row is not None:
        rows[odd_row] = queries[0]
    index, found = search("hamming", rows, queries, 12)
    assert isinstance(index, BitIndex) == (odd_row is None)
    assert_same(found, nearest(cdist(queries, rows, "hamming"), 12))


@pytest.mark.parametrize("metric", ["jaccard", "hamming"])
def test_a_missing_value_is_not_taken_for_true(metric):
    rows = flags(8, 100, 5) * 1.0
    rows[70, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        search(metric, rows, rows[:1], 1)
