"""The automatic choice follows the kind of data."""

import numpy as np
import pytest

from mrknn.search import Method, Metric, Workers
from mrknn.search.dense import duplicates
from mrknn.search.dense.dimension import estimate_dimension
from mrknn.search.dense.direct.brute import BruteIndex
from mrknn.search.dense.direct.tree import TreeIndex
from mrknn.search.dense.distinct import DistinctIndex
from mrknn.search.dense.quantised.scan import QuantisedIndex
from tests import reference
from tests.search.data import draw
from tests.search.dense.test_indexes import assert_same, distinct_index, search


def flat(n_rows, n_dimensions, n_features):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(n_features, n_dimensions)))[0]
    return 1e6 + rng.normal(size=(n_rows, n_dimensions)) @ basis.T


@pytest.mark.parametrize("n_dimensions", [1, 3, 8])
def test_the_dimension_is_that_of_the_rows_not_of_their_space(n_dimensions):
    assert estimate_dimension(flat(10_000, n_dimensions, 30)) == pytest.approx(
        n_dimensions, rel=0.3
    )


@pytest.mark.parametrize(
    ("rows", "metric", "expected"),
    [
        (flat(100, 12, 12), "euclidean", BruteIndex),
        (flat(2000, 2, 2), "euclidean", TreeIndex),
        (flat(20_000, 5, 5), "euclidean", QuantisedIndex),
        (flat(20_000, 2, 7), "euclidean", TreeIndex),
        (flat(20_000, 3, 8), "euclidean", QuantisedIndex),
        (np.c_[flat(20_000, 3, 3), np.ones((20_000, 5))], "euclidean", TreeIndex),
        (flat(10_000, 2, 30), "canberra", TreeIndex),
        (flat(5000, 3, 200), "canberra", TreeIndex),
        (flat(5000, 7, 200), "canberra", BruteIndex),
        (flat(10_000, 12, 12), "euclidean", QuantisedIndex),
        (flat(10_000, 12, 12), "manhattan", QuantisedIndex),
        (flat(2000, 2, 7), "chebyshev", QuantisedIndex),
        (flat(20_000, 2, 7) - 1e6, "cosine", QuantisedIndex),
        (flat(10_000, 30, 30), "canberra", BruteIndex),
        (np.tile(flat(2000, 2, 2), (5, 1)), "euclidean", DistinctIndex),
    ],
)
def test_choice(rows, metric, expected):
    with Workers() as workers:
        assert type(Method(Metric(metric)).build(rows, workers)) is expected


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("mask", [0, 3, 0xFFFFFF00])
def test_hashes_that_clash_change_no_result(mask, n_jobs, monkeypatch):
    hashes = duplicates._hashes
    monkeypatch.setattr(
        duplicates, "_hashes", lambda *arguments: hashes(*arguments) & np.uint32(mask)
    )
    monkeypatch.setattr("mrknn.jit.workers.SHORTEST_TASK_NS", 100)
    rows, queries = draw("grid", 0, 3000, 7, n_queries=100)
    found = search(distinct_index, rows, queries, 12, n_jobs=n_jobs)
    assert_same(found, reference.neighbors(rows, queries, 12))


def test_cosines_beside_a_timestamp_are_all_measured():
    rows, queries = draw("gaussian", 0, 3000, 9)
    rows[:, 0], queries[:, 0] = 1.7e9 + rows[:, 0], 1.7e9 + queries[:, 0]
    rows[::100] = queries[::10] = 0
    with Workers() as workers:
        index = Method(Metric("cosine")).build(rows, workers)
        assert type(index) is BruteIndex
        found = index.search(queries, 8, workers)
    assert_same(found, reference.neighbors(rows, queries, 8, "cosine"))


def test_a_common_query_is_searched_once(monkeypatch):
    rows, queries = draw("gaussian", 0, 2000, 9, n_queries=200)
    queries[:100], sizes, fill = 0, [], QuantisedIndex._fill_each
    monkeypatch.setattr(
        QuantisedIndex, "_fill_each", lambda *given: (sizes.append(len(given[1])), fill(*given))
    )
    assert_same(search(QuantisedIndex, rows, queries, 5), reference.neighbors(rows, queries, 5))
    assert sizes == [101]


@pytest.mark.parametrize(("n_codes", "expected"), [(2, QuantisedIndex), (50, TreeIndex)])
def test_many_categories_beside_a_few_numbers_get_the_tree(n_codes, expected):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(20_000, 7)), rng.integers(n_codes, size=20_000)]
    with Workers() as workers:
        metric = Metric().scaled(np.ones(8), np.arange(8) == 7)
        assert type(Method(metric).build(rows, workers)) is expected
