"""The filter ahead of Mahalanobis and of weighted metrics discards no neighbour."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from mrknn import MRKNNTransformer
from mrknn.search.special.pairwise import PairwiseIndex
from tests.search.data import KINDS, draw

rng = np.random.default_rng(0)
MIXING, WEIGHTS = rng.normal(size=(8, 8)), 10.0 ** rng.uniform(-1, 1, 8)
METRICS = [
    ("sqeuclidean", {}),
    ("seuclidean", {"V": np.full(8, 0.3)}),
    ("minkowski", {"w": WEIGHTS}),
    *(("minkowski", {"w": WEIGHTS, "p": p}) for p in (1.5, 3, 20)),
    ("minkowski", {"w": np.arange(8.0)}),
    ("cityblock", {"w": np.arange(8.0)}),
    ("mahalanobis", {"VI": MIXING @ MIXING.T}),
    ("mahalanobis", {"VI": 9 * np.eye(8) + MIXING}),
]


def assert_matches_scipy(rows, queries, metric, params):
    model = MRKNNTransformer(metric=metric, metric_params=params).fit(rows)
    distances = cdist(queries.astype(np.float64), rows.astype(np.float64), metric, **params)
    order = distances.argsort(kind="stable")[:, :5]
    assert_array_equal(model.kneighbors(queries), (np.take_along_axis(distances, order, 1), order))


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_is_that_of_measuring_every_pair(kind):
    for metric, params in METRICS:
        assert_matches_scipy(*draw(kind, 0, 1500, 8), metric, params)


@pytest.mark.parametrize("size", [1e-200, 1e-160, 1e140])
def test_extreme_sizes(size):
    rows, queries = draw("gaussian", 0, 1500, 8)
    for metric, params in METRICS:
        assert_matches_scipy(rows * size, queries * size, metric, params)


def test_a_far_first_row_rounds_the_mapped_points_but_not_the_result():
    rows, queries = draw("gaussian", 0, 1500, 8)
    rows[0] = 1e16
    for metric, params in METRICS:
        assert_matches_scipy(rows, queries, metric, params)


@pytest.mark.parametrize(
    "metric, params",
    [
        ("mahalanobis", {"VI": MIXING[:, :3] @ MIXING[:, :3].T}),
        ("mahalanobis", {"VI": np.eye(8) + np.abs(MIXING)}),
        ("minkowski", {"w": WEIGHTS, "p": 0.5}),
        ("minkowski", {"w": WEIGHTS, "p": np.inf}),
        ("minkowski", {"w": WEIGHTS**150}),
    ],
)
def test_metrics_with_no_safe_map(metric, params):
    assert_matches_scipy(*draw("gaussian", 0, 1500, 8), metric, params)


def test_the_filter_settles_ordinary_queries(monkeypatch):
    monkeypatch.setattr(PairwiseIndex, "fill", lambda *_: pytest.fail("Every pair was measured."))
    for metric, params in METRICS:
        assert_matches_scipy(*draw("offset", 0, 1500, 8), metric, params)


@pytest.mark.parametrize("n_copies", [1, 30])
def test_the_filter_settles_repeated_places_and_wide_ties(n_copies, monkeypatch):
    monkeypatch.setattr(PairwiseIndex, "fill", lambda *_: pytest.fail("Every pair was measured."))
    rows = np.indices([3] * 7).reshape(7, -1).T.repeat(n_copies, axis=0)
    assert_matches_scipy(rows, rows[::997], "seuclidean", {"V": np.full(7, 0.3)})
