"""Sketches are chosen for correlated wide rows, and change no result."""

import pickle

import numpy as np
import pytest

from mrknn.jit.arrays import frozen
from mrknn.search import Metric, Workers
from mrknn.search.dense.quantised import cells, pca, scan
from mrknn.search.dense.quantised.pca import find_axes
from mrknn.search.dense.quantised.scan import QuantisedIndex
from tests import reference
from tests.search.data import KINDS, draw
from tests.search.dense.test_indexes import assert_same, search


@pytest.fixture(autouse=True)
def small_rows_get_axes(monkeypatch):
    monkeypatch.setattr(pca, "FEWEST_VALUES", 0)


@pytest.fixture(params=["boxes", "boxes and rows' sketches"])
def pruning(request, monkeypatch):
    if request.param != "boxes":
        monkeypatch.setattr(cells, "FEWEST_PROBED_FEATURES", 0)


def mixed(n_factors, n_features=60, n_rows=5000, noise=0.0):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(n_rows, n_factors)) @ rng.normal(size=(n_factors, n_features))
    return points + noise * rng.normal(size=points.shape)


def small_cells(rows, metric, workers):
    return QuantisedIndex(rows, metric, workers, cell_rows=32)


@pytest.mark.parametrize("size", [1e-100, 1, 1e140])
@pytest.mark.parametrize("n_factors", [3, 8])
def test_axes_keep_a_flat_sets_distances_and_stretch_none(n_factors, size):
    rows = frozen(size * mixed(n_factors))
    axes = find_axes(rows)
    assert np.linalg.norm(axes, 2) < 1
    np.testing.assert_allclose(
        np.linalg.norm(rows @ axes, axis=1), np.linalg.norm(rows, axis=1), rtol=1e-4
    )


@pytest.mark.parametrize(
    "rows",
    [
        mixed(1, noise=100),
        mixed(1, noise=100) * 0.5 ** np.arange(60),
        np.ones((5000, 60)),
        mixed(3, n_rows=500),
        mixed(3, n_features=12),
    ],
    ids=["uncorrelated", "a few features dominate", "constant", "few rows", "narrow"],
)
def test_rows_that_would_not_gain_get_no_axes(rows):
    assert find_axes(frozen(rows)) is None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbours_are_the_references_whatever_the_axes(kind, metric, pruning, monkeypatch):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(19, pca.N_AXES)))[0]
    monkeypatch.setattr(scan, "find_axes", lambda _: frozen(pca.SHRINK * axes))
    # Cosine's points have two more features than its rows.
    rows, queries = draw(kind, 0, 3001, 19 if metric == "euclidean" else 17)
    found = search(small_cells, rows, queries, 7, metric, n_jobs=2)
    assert_same(found, reference.neighbors(rows, queries, 7, metric))


@pytest.mark.parametrize("offset", [0, 2.0**40, 2.0**52])
def test_ties_at_a_boxs_edge_survive_the_sketches_rounding(offset, pruning):
    steps = np.random.default_rng(0).permutation(10_000)
    points = offset + np.outer(steps, np.ones(60))
    rows, queries = points[steps % 2 == 0], points[steps % 2 == 1][:600]
    assert find_axes(frozen(rows)) is not None
    assert_same(search(small_cells, rows, queries, 1), reference.neighbors(rows, queries, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_sketched_index_survives_pickling(dtype, metric, pruning):
    rows, queries = np.split(mixed(4, noise=0.1).astype(dtype), [4950])
    with Workers() as workers:
        index = pickle.loads(pickle.dumps(QuantisedIndex(rows, Metric(metric), workers)))
        assert index._axes is not None
        found = index.search(queries, 9, workers)
    assert_same(found, reference.neighbors(rows, queries, 9, metric))
