"""Under scales and categories, every index measures raw rows as the definition does."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

from mrknn.jit.arrays import frozen
from mrknn.search import Method, Metric, Workers
from mrknn.search.dense.direct.brute import BruteIndex
from mrknn.search.dense.direct.tree import TreeIndex
from mrknn.search.dense.distinct import DistinctIndex
from mrknn.search.dense.quantised.scan import QuantisedIndex
from tests import reference
from tests.search.data import KINDS, draw
from tests.search.dense.test_indexes import assert_same
from tests.search.dense.test_routing import routed
from tests.search.special.test_bits import nearest
from tests.search.topk.test_results import assert_collects


def table(kind, counts, n_rows=2500):
    """Return rows, queries, scales and which features are codes. Some codes are unseen."""
    rng = np.random.default_rng(len(counts))
    numbers = np.vstack(draw(kind, 0, n_rows, 4)).astype(float)
    codes = rng.integers(counts, size=(len(numbers), len(counts))) if counts else numbers[:, :0]
    codes[n_rows::3] = rng.choice([-1, 0, 5000], codes[n_rows::3].shape)
    points = np.c_[numbers, codes]
    scales = np.r_[[1, 3, 0, 0.1] / (np.ptp(numbers, axis=0) + 1e-9), rng.random(len(counts))]
    return points[:n_rows], points[n_rows:], scales, np.arange(len(scales)) >= 4


def measured(rows, queries, scales, categorical, name="euclidean", p=2):
    gaps = (np.where(categorical, rows != query, rows - query) * scales for query in queries)
    return np.array([reference.distances(gap, 0 * scales, name, p) for gap in gaps])


def search(index_type, metric, rows, queries, k):
    index = index_type(rows, Metric(metric.name, metric.params), Workers())
    return pickle.loads(pickle.dumps(index)).search(queries, k, Workers())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("counts", [[], [2, 1, 5], [3, 40, 900]], ids=["none", "few", "many"])
def test_euclidean_neighbours_are_the_references(kind, counts):
    rows, queries, *scales = table(kind, counts)
    expected = nearest(measured(rows, queries, *scales), 9)
    for index_type in TreeIndex, QuantisedIndex:
        assert_same(search(index_type, Metric().scaled(*scales), rows, queries, 9), expected)


@pytest.mark.parametrize(
    ("name", "p"), [("manhattan", 1), ("chebyshev", np.inf), ("minkowski", 1.5)]
)
def test_other_norms(name, p):
    rows, queries, *scales = table("gaussian", [3, 40])
    distances, ids = nearest(measured(rows, queries, *scales, name, p), 9)
    found = search(BruteIndex, Metric.named(name, p).scaled(*scales), rows, queries, 9)
    np.testing.assert_array_equal(found.ids, ids)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-14)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("counts", [[2, 3], [3, 40, 900]])
def test_bounds_ties_and_radii(algorithm, counts):
    rows, queries, *scales = table("grid", counts)
    index = Method(Metric().scaled(*scales), algorithm).build(rows, Workers())
    assert isinstance(index, DistinctIndex) == (len(counts) == 2)
    assert_collects(index, queries, measured(rows, queries, *scales), 5)


@pytest.mark.parametrize(("name", "p"), [("manhattan", 1), ("euclidean", 2), ("chebyshev", np.inf)])
@pytest.mark.parametrize("counts", [[2, 1, 5], [3, 900]])
def test_points_are_as_far_apart_as_rows_unless_they_share_corners(name, p, counts):
    rows, queries, *scales = table("gaussian", counts, 300)
    embedding = Metric(name).scaled(*scales).embedding(frozen(rows), Workers())
    points = embedding.place(frozen(rows), Workers(), False)
    gaps = embedding.place(frozen(queries), Workers(), True)[:, None] - points
    excess = np.linalg.norm(gaps, p, axis=2) - measured(rows, queries, *scales, name)
    margin = embedding.margin(rows.shape[1])
    assert excess.max() <= margin < 1e-5
    assert (excess.min() < -margin) == embedding.understates == (900 in counts)


def test_boxes_of_raw_rows_route_queries():
    rows, queries, *scales = table("offset", [2, 40])
    distances = measured(rows, queries, *scales)
    bounds = np.sort(distances)[:, 6]
    is_routed = routed(Metric().scaled(*scales), rows, queries, bounds)
    assert is_routed[distances <= bounds[:, None]].all() and is_routed.mean() < 0.8


@pytest.mark.parametrize("index_type", [TreeIndex, QuantisedIndex])
@pytest.mark.parametrize(("exponent", "reach"), [(-1000, 1), (90, 1e140), (600, 1), (0, 1e140)])
def test_scales_at_the_ends_of_the_range(index_type, exponent, reach):
    rows, queries, scales, categorical = table("gaussian", [3, 40])
    queries[::2, 0] *= reach
    distances, ids = nearest(measured(rows, queries, scales, categorical), 4)
    found = search(
        index_type, Metric().scaled(np.ldexp(scales, exponent), categorical), rows, queries, 4
    )
    np.testing.assert_array_equal(found.ids, ids)
    np.testing.assert_allclose(found.distances, np.ldexp(distances, exponent), rtol=1e-12)


def test_equal_differences_stay_equal():
    metric = Metric().scaled([1 / 7], [False])
    found = search(TreeIndex, metric, np.array([[2.0], [4], [9]]), np.array([[3.0]]), 2)
    assert found.distances.tolist() == [[1 / 7, 1 / 7]]


@pytest.mark.parametrize(
    ("scales", "convert", "message"),
    [
        ([1], np.array, "same size"),
        ([1, np.inf], np.array, "finite"),
        ([1, 2], csr_array, "sparse"),
    ],
)
def test_bad_scales(scales, convert, message):
    with pytest.raises(ValueError, match=message):
        Method(Metric().scaled(scales, [False] * len(scales))).build(convert(np.eye(2)), Workers())
