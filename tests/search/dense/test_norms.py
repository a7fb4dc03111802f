"""Each way of filtering in the scan discards no neighbour, on data that strains its bound."""

import numpy as np
import pytest

from mrknn.search import Metric, Workers
from mrknn.search.dense.quantised.scan import QuantisedIndex
from mrknn.search.dense.quantised.squares import FineL2Norm
from tests import reference
from tests.search.data import KINDS, draw
from tests.search.dense.test_indexes import assert_same, search

METRICS = ["euclidean", "manhattan", "chebyshev"]


def check(rows, queries, metric, k=6):
    found = search(QuantisedIndex, rows, queries, k, metric)
    assert_same(found, reference.neighbors(rows, queries, k, metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("thickness", [0, 1e-9, 1e-3, 7e-3, 1])
def test_queries_far_out_along_thin_features(metric, thickness):
    rng = np.random.default_rng(0)
    rows, queries = rng.random((3000, 6)), rng.random((150, 6))
    rows[:, :2] *= thickness
    queries[:, :2] = rng.choice([-1, 1], (150, 2)) * 10.0 ** rng.uniform(-1, 5, (150, 2))
    queries[:10, 0] = 10.0 ** rng.uniform(5, 45, 10)
    check(rows, queries, metric)


@pytest.mark.parametrize("metric", METRICS[1:])
@pytest.mark.parametrize("n_features", [1, 9])
def test_neighbours_that_overshoot_the_window(metric, n_features):
    """A sample misses these few far rows, which are the far queries' neighbours."""
    rng = np.random.default_rng(1)
    points = rng.normal(size=(1000, n_features))
    points[-70:] += rng.choice([-9, 0, 9, 40], (70, n_features))
    check(points[:-50], points[-100:], metric, k=3)


@pytest.mark.parametrize("metric", METRICS[1:])
@pytest.mark.parametrize("exponent", [-1060, -530, 480])
def test_gaps_at_the_ends_of_the_range(metric, exponent):
    check(*(np.ldexp(part, exponent) for part in draw("gaussian", 2, 2000, 5)), metric)


@pytest.mark.parametrize("n_features", [63, 64, 65, 200])
def test_the_largest_sums_of_products(n_features):
    """Rows along a diagonal have every code at its limit, and parallel to each query's."""
    rng = np.random.default_rng(3)
    signs = rng.choice([-1, 1], n_features)
    points = np.outer(rng.normal(size=1550), signs) + 1e-3 * rng.normal(size=(1550, n_features))
    check(points[50:], points[:50], "euclidean")


@pytest.mark.parametrize("kind", KINDS)
def test_16_bit_codes(kind):
    rows, queries = (part / np.float64(3) for part in draw(kind, 4, 200, 601))
    with Workers() as workers:
        index = QuantisedIndex(rows, Metric(), workers)
        assert isinstance(index._cells.norm, FineL2Norm)
        assert_same(index.search(queries, 6, workers), reference.neighbors(rows, queries, 6))
