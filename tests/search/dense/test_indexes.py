"""Every dense index returns the reference's neighbours, bit for bit."""

import pickle

import numpy as np
import pytest

from mrknn.search import Method, Metric, Workers
from mrknn.search.dense.direct.brute import BruteIndex
from mrknn.search.dense.direct.tree import TreeIndex
from mrknn.search.dense.distinct import DistinctIndex
from mrknn.search.dense.quantised.scan import QuantisedIndex
from tests import reference
from tests.search.data import KINDS, draw


def distinct_index(rows, metric, workers):
    return DistinctIndex(rows, lambda kept: QuantisedIndex(kept, metric, workers), workers)


INDEXES = [BruteIndex, TreeIndex, QuantisedIndex, distinct_index]
# Rows, features and k: around the sizes of vectors, panels, leaves, cells and sorted lists.
SHAPES = [(1, 1, 1), (65, 3, 65), (700, 17, 1), (6000, 2, 10), (5000, 9, 150), (3000, 130, 17)]


def search(index_type, rows, queries, k, metric="euclidean", p=2, n_jobs=1):
    with Workers(n_jobs) as workers:
        return index_type(rows, Metric.named(metric, p), workers).search(queries, k, workers)


def assert_same(found, expected):
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], expected[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("metric", "index_types"),
    [
        ("euclidean", INDEXES),
        ("cosine", [BruteIndex, QuantisedIndex]),
        ("manhattan", [BruteIndex, TreeIndex, QuantisedIndex]),
        ("chebyshev", [BruteIndex, TreeIndex, QuantisedIndex]),
    ],
    ids=["euclidean", "cosine", "manhattan", "chebyshev"],
)
def test_neighbours_are_the_references(kind, metric, index_types):
    for seed, (n_rows, n_features, k) in enumerate(SHAPES):
        rows, queries = draw(kind, seed, n_rows, n_features)
        expected = reference.neighbors(rows, queries, k, metric)
        for index_type in index_types:
            assert_same(search(index_type, rows, queries, k, metric), expected)


@pytest.mark.parametrize("index_type", [BruteIndex, TreeIndex])
@pytest.mark.parametrize("p", [0.5, 1.5, 3, 20])
def test_minkowski(index_type, p):
    rows, queries = draw("gaussian", 0, 2000, 4)
    distances, indices = reference.neighbors(rows, queries, 8, "minkowski", p)
    found = search(index_type, rows, queries, 8, "minkowski", p)
    np.testing.assert_array_equal(found.ids, indices)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
def test_rough_powers_discard_no_neighbour(kind, monkeypatch):
    rows, queries = (points.astype(float).clip(-1e20, 1e20) for points in draw(kind, 0, 1500, 5))
    jobs = [
        (index_type, rows * size, queries * size, 8, "minkowski", p)
        for index_type in (BruteIndex, TreeIndex)
        for p, size in [(0.01, 1), (0.3, 1e-310), (1.5, 1), (2.5, 1e-130), (2.5, 1e125), (999, 1)]
    ]
    found = [search(*job) for job in jobs]
    monkeypatch.setattr("mrknn.search.metrics.definitions.LARGEST_ROUGH_POWER", 0)
    for job, lists in zip(jobs, found, strict=True):
        assert_same(lists, search(*job))


@pytest.mark.parametrize("index_type", [BruteIndex, TreeIndex])
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_minkowski_powers_that_vanish_or_overflow(index_type, size):
    rows, queries = draw("gaussian", 0, 2000, 4)
    distances, indices = reference.neighbors(rows, queries, 8, "minkowski", 20)
    found = search(index_type, rows * size, queries * size, 8, "minkowski", 20)
    np.testing.assert_array_equal(found.ids, indices)
    np.testing.assert_allclose(found.distances, distances * size, rtol=1e-12)


@pytest.mark.parametrize(
    ("index_type", "metric"),
    [*((index, "euclidean") for index in INDEXES), (QuantisedIndex, "cosine")],
)
@pytest.mark.parametrize("exponent", [-1000, -530, -470, 480])
def test_squares_that_vanish_or_nearly_overflow(index_type, metric, exponent):
    rows, queries = draw("gaussian", 1, 3000, 5)
    distances, indices = reference.neighbors(rows, queries, 6, metric)
    found = search(index_type, np.ldexp(rows, exponent), np.ldexp(queries, exponent), 6, metric)
    np.testing.assert_array_equal(found.ids, indices)
    scaled = distances if metric == "cosine" else np.ldexp(distances, exponent)
    np.testing.assert_allclose(found.distances, scaled, rtol=1e-14)


@pytest.mark.parametrize("spread", [1e-9, 1e-5, 1e-2, 3])
def test_haversine_scan_is_the_sweep(spread):
    rows, queries = (0.7 + spread * points for points in draw("grid", 2, 4000, 2))
    rows[::2] += spread * np.random.default_rng(0).normal(size=rows[::2].shape)
    expected = search(BruteIndex, rows, queries, 12, "haversine")
    assert_same(search(QuantisedIndex, rows, queries, 12, "haversine"), expected)


@pytest.mark.parametrize("index_type", INDEXES)
@pytest.mark.parametrize("kind", ["grid", "clusters", "duplicates"])
@pytest.mark.parametrize("n_queries", [1, 5, 3000])
def test_threads_change_nothing(index_type, kind, n_queries, monkeypatch):
    rows, queries = draw(kind, 3, 20_000, 7, n_queries)
    expected = search(BruteIndex, rows, queries, 9)
    monkeypatch.setattr("mrknn.jit.workers.SHORTEST_TASK_NS", 100)
    for n_jobs in 1, 3:
        assert_same(search(index_type, rows, queries, 9, n_jobs=n_jobs), expected)


@pytest.mark.parametrize("seed", range(30))
def test_the_automatic_choice_on_a_random_job(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features, n_jobs = (
        int(2 ** rng.uniform(*span)) for span in [(9, 15), (0, 7), (0, 2)]
    )
    k, metric = int(2 ** rng.uniform(0, 9)), rng.choice(["euclidean", "cosine", "manhattan"])
    rows, queries = draw(rng.choice(list(KINDS)), seed, n_rows, n_features)
    with Workers(n_jobs) as workers:
        found = Method(Metric(str(metric))).build(rows, workers).search(queries, k, workers)
    assert_same(found, reference.neighbors(rows, queries, k, metric))


@pytest.mark.parametrize("index_type", INDEXES)
def test_every_row_can_be_asked_for(index_type):
    rows, queries = draw("grid", 4, 5000, 8, n_queries=4)
    assert_same(search(index_type, rows, queries, 5000), reference.neighbors(rows, queries, 5000))


@pytest.mark.parametrize("index_type", INDEXES)
def test_rows_that_split_one_at_a_time_stay_within_the_depth_limit(index_type):
    rows = np.tile(np.eye(300), (12, 1)) * 1.5 ** np.arange(300)
    queries = rows[::97]
    assert_same(search(index_type, rows, queries, 20), reference.neighbors(rows, queries, 20))


@pytest.mark.parametrize("index_type", INDEXES)
@pytest.mark.parametrize("layout", [np.asfortranarray, lambda rows: rows.repeat(2, 1)[:, ::2]])
def test_an_index_owns_its_rows_in_any_layout(index_type, layout):
    rows, queries = draw("gaussian", 5, 3000, 6)
    given = layout(rows.copy())
    with Workers() as workers:
        index = index_type(given, Metric(), workers)
        given[:] = 0
        index = pickle.loads(pickle.dumps(index, protocol=5))
        found = index.search(layout(queries), 4, workers)
    assert_same(found, reference.neighbors(rows, queries, 4))
    np.testing.assert_array_equal(index.rows(17, 2900), rows[17:2900])


@pytest.mark.parametrize("index_type", INDEXES)
@pytest.mark.parametrize("kind", ["gaussian", "grid", "binary", "float32"])
def test_rows_converted_in_chunks_give_the_same_neighbours(index_type, kind, monkeypatch):
    monkeypatch.setattr("mrknn.search.rows.dense.CHUNK_VALUES", 1000)
    rows, queries = draw(kind, 7, 3000, 6)
    found = search(index_type, np.asfortranarray(rows), queries, 4, n_jobs=2)
    assert_same(found, reference.neighbors(rows, queries, 4))


def test_one_value_that_float32_would_round_keeps_all_rows_in_float64():
    rows = np.arange(40_000.0).reshape(-1, 8)
    rows[1234, 5] += 1e-9
    with Workers() as workers:
        np.testing.assert_array_equal(QuantisedIndex(rows, Metric(), workers).rows(0, 5000), rows)


@pytest.mark.parametrize("index_type", INDEXES)
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "too large")]
)
def test_bad_values_are_named(index_type, value, message):
    rows, queries = draw("gaussian", 6, 3000, 6)
    rows[1777, 3] = value
    with pytest.raises(ValueError, match=message):
        search(index_type, rows, queries, 1)
