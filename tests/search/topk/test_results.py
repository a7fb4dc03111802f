"""Every index keeps to a starting bound, and totals the rows that a tie or a radius leaves over."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from mrknn.search import WITHIN_RADIUS, Collector, Method, Metric, Workers
from mrknn.search.dense.direct.brute import BruteIndex
from mrknn.search.dense.direct.tree import TreeIndex
from mrknn.search.dense.quantised.scan import QuantisedIndex
from mrknn.search.topk.lists import NO_ROW
from mrknn.search.topk.totals import Terms
from tests import reference
from tests.search.data import KINDS, draw
from tests.search.dense.test_indexes import distinct_index
from tests.search.topk.test_totals import read_one

N_CODES = 3


def by_reference(rows, queries, metric):
    return np.array([reference.distances(rows, query, metric) for query in queries])


def assert_collects(index, queries, distances, k, n_jobs=1):
    """Search with each collector, from bounds that lie on rows, and compare with all distances."""
    rng, (n_queries, n_rows) = np.random.default_rng(k), distances.shape
    codes, weights = rng.integers(N_CODES, size=(n_rows, 1)), rng.random((n_rows, 1))
    terms = Terms.of(codes, weights[:, : k % 2], N_CODES)
    weights = weights[:, 0] if k % 2 else np.ones(n_rows)
    order = distances.argsort(kind="stable")
    ranked = np.take_along_axis(distances, order, axis=1)
    radii = ranked[np.arange(n_queries), rng.integers(min(3 * k + 9, n_rows), size=n_queries)]
    radii[1::4] = np.nextafter(radii[1::4], -1)
    radii[2::11], radii[3::11] = np.nan, np.inf
    jobs = (Collector(), radii), (Collector(terms), None), (Collector(terms), radii)
    for collector, bounds in *jobs, (WITHIN_RADIUS, radii):
        with Workers(n_jobs) as workers:
            found = index.search(queries, k, workers, collector, bounds)
        assert (found.ties is None) == (collector.terms is None)
        for query, (ids, measured) in enumerate(zip(order, ranked, strict=True)):
            if bounds is not None and not np.isnan(bounds[query]):
                ids, measured = ids[measured <= bounds[query]], measured[measured <= bounds[query]]
            assert found.ids[query].tolist() == [*ids[:k], *[NO_ROW] * k][:k]
            assert_array_equal(found.distances[query], np.r_[measured[:k], [np.nan] * k][:k])
            if found.ties is None:
                continue
            left, slot = ids[k:], found.ties.slots[query]
            if len(left) and not collector.is_radius:
                left = left[np.isclose(measured[k:], measured[k - 1], 0, 0, equal_nan=True)]
            if not len(left):
                assert slot == -1
                continue
            totals = found.ties.totals[slot]
            assert slot >= 0 and totals[0] == len(left)
            for code in range(0 if collector.is_radius else N_CODES):
                expected = math.fsum(weights[left[codes[left, 0] == code]])
                assert read_one(terms, totals, code) == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("index_type", [BruteIndex, TreeIndex, QuantisedIndex, distinct_index])
def test_dense_indexes(index_type, kind):
    for n_rows, n_features, k in (5, 2, 8), (4000, 3, 5), (1500, 12, 130):
        rows, queries = draw(kind, 0, n_rows, n_features, 36)
        index = index_type(rows, Metric(), Workers())
        assert_collects(index, queries, by_reference(rows, queries, "euclidean"), k)


def in_gaps(rows, queries, _):
    gaps = queries[:, None] - rows
    with np.errstate(all="ignore"):
        shares = rows.shape[1] / (~np.isnan(gaps)).sum(axis=2)
        return np.sqrt(np.nancumsum(gaps * gaps, axis=2)[..., -1] * shares)


def by_scipy(rows, queries, metric, **params):
    return cdist(queries, rows, metric, **params)


def by_every_pair(rows, queries, metric):
    """For metrics whose last bit is their own: a search for all the rows discards none."""
    found = Method(Metric(metric)).build(rows, Workers()).search(queries, len(rows), Workers())
    return np.take_along_axis(found.distances, found.ids.argsort(), axis=1)


WEIGHTS = {"w": np.arange(1.0, 7)}
CASES = {
    "tree": ("manhattan", {}, np.array, by_reference),
    "scan": ("cosine", {}, np.array, by_reference),
    "sphere": ("haversine", {}, lambda rows: rows[:, :2] * 9, by_every_pair),
    "gaps": ("nan_euclidean", {}, lambda rows: np.where(rows > 0, rows, np.nan), in_gaps),
    "ratios": ("canberra", {}, np.array, by_every_pair),
    "bits": ("dice", {}, lambda rows: rows > 0.1, by_scipy),
    "sparse": ("euclidean", {}, csr_array, by_reference),
    "sparse cosine": ("cosine", {}, csr_array, by_reference),
    "pairwise": ("chebyshev", WEIGHTS, np.array, partial(by_scipy, **WEIGHTS)),
    "linear map": ("sqeuclidean", WEIGHTS, np.array, partial(by_scipy, **WEIGHTS)),
    "correlation": ("correlation", {}, np.array, by_every_pair),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("kind", "k"), [("grid", 5), ("grid", 140), ("gaussian", 2)])
def test_every_kind_of_metric(case, kind, k):
    name, params, convert, measure = CASES[case]
    points = draw(kind, 1, 1600, 6, 36)
    points[0][:30] = points[1][-1] = 0
    rows, queries = map(convert, points)
    distances = measure(*(points if convert is csr_array else (rows, queries)), name)
    assert_collects(Method(Metric(name, params)).build(rows, Workers()), queries, distances, k)


@pytest.mark.parametrize("convert", [np.array, csr_array])
def test_precomputed_distances(convert):
    distances = np.random.default_rng(0).integers(1, 30, (200, 200)) / 7
    index = Method(Metric("precomputed")).build(convert(distances), Workers())
    assert_collects(index, convert(distances[:30]), distances[:30], 9)


@pytest.mark.parametrize("index_type", [BruteIndex, TreeIndex, QuantisedIndex, distinct_index])
@pytest.mark.parametrize(("n_features", "n_queries"), [(8, 5), (5, 150)])
def test_threads_share_out_rows_or_queries(index_type, n_features, n_queries, monkeypatch):
    monkeypatch.setattr("mrknn.jit.workers.SHORTEST_TASK_NS", 100)
    monkeypatch.setattr("mrknn.search.dense.distinct.SHARE_ROWS", 100)
    rows, queries = draw("grid", 2, 9000, n_features, n_queries)
    queries[-3:] = queries[0]
    index = index_type(rows, Metric(), Workers())
    assert_collects(index, queries, by_reference(rows, queries, "euclidean"), 7, n_jobs=3)


def test_other_terms_are_summed_afresh():
    index, workers = distinct_index(np.zeros((100, 1)), Metric(), Workers()), Workers()
    for code in 0, 1, 0:
        terms = Terms.of(np.full((100, 1), code, np.uint8), np.empty((100, 0)), 2)
        ties = index.search(np.ones((1, 1)), 5, workers, Collector(terms)).ties
        assert ties.totals[ties.slots[0], 1 + code] == 95
