"""Search by radius finds what measuring every pair finds, however it is run."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors, RadiusNeighborsTransformer
from sklearn.pipeline import make_pipeline

import mrknn
from mrknn import MRKNNTransformer
from mrknn.backends import Backend
from mrknn.prediction import radius
from tests import reference
from tests.search.data import KINDS, draw
from tests.search.topk.test_results import CASES, by_reference


@pytest.fixture
def many_passes(monkeypatch):
    """Take the path of a large job: a sample, several batches, and several passes."""
    monkeypatch.setattr(radius, "FEW_QUERIES", 8)
    monkeypatch.setattr(radius, "SAMPLE_QUERIES", 8)
    monkeypatch.setattr(radius, "FEATURE_SLOTS", 0)
    monkeypatch.setattr(Backend, "batch_bytes", 30_000)


def assert_finds(model, queries, distances):
    """Use radii that lie on a row or just short of one, some with no rows and some with all."""
    rng, (n_queries, n_rows) = np.random.default_rng(0), distances.shape
    ranks = np.minimum(rng.pareto(0.6, n_queries), n_rows - 1).astype(int)
    radii = np.nan_to_num(np.sort(distances)[np.arange(n_queries), ranks])
    radii[1::3], radii[2::17], radii[5] = np.nextafter(radii[1::3], 0), 0, np.inf
    found = model.radius_neighbors(queries, radii)
    expected = reference.within(distances, radii, queries is None)
    for ours, theirs in zip(found, expected, strict=True):
        assert [part.tolist() for part in ours] == theirs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(50, 2), (900, 3), (900, 20)])
def test_every_dense_index(kind, shape):
    rows, queries = draw(kind, 0, *shape, 80)
    assert_finds(MRKNNTransformer().fit(rows), queries, by_reference(rows, queries, "euclidean"))


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_metric(case, many_passes):
    name, params, convert, measure = CASES[case]
    points = draw("grid", 1, 1100, 6)
    rows, queries = map(convert, points)
    distances = measure(*(points if convert is csr_array else (rows, queries)), name)
    for n_partitions in 1, 3:
        model = MRKNNTransformer(metric=name, metric_params=params, n_partitions=n_partitions)
        assert_finds(model.fit(rows), queries, distances)


@pytest.mark.parametrize("kind", ["offset", "duplicates"])
@pytest.mark.parametrize(
    ("plan", "n_partitions", "metric"),
    [("replicate", 1, "euclidean"), ("route", 5, "euclidean"), ("grid", 5, "cosine")],
)
def test_every_plan(plan, n_partitions, metric, kind, many_passes, capsys):
    rows, queries = draw(kind, 0, 700, 3, 90)
    model = MRKNNTransformer(metric=metric, n_partitions=n_partitions, verbose=1).fit(rows)
    assert_finds(model, queries, by_reference(rows, queries, metric))
    assert_finds(model, None, by_reference(rows, rows, metric))
    assert kind == "duplicates" or plan in capsys.readouterr().err


@pytest.mark.parametrize("convert", [np.array, csr_array])
def test_training_rows_of_a_sparse_or_precomputed_model(convert, many_passes):
    values = np.random.default_rng(0).integers(1, 30, (60, 60)) / 7
    assert_finds(MRKNNTransformer(metric="precomputed").fit(convert(values)), None, values)
    distances = by_reference(values, values, "euclidean")
    assert_finds(MRKNNTransformer().fit(convert(values)), None, distances)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs_are_those_of_scikit_learn(mode):
    rows, queries = draw("gaussian", 0, 300, 3)
    ours = MRKNNTransformer(radius=0.7, mode=mode).fit(rows)
    theirs = RadiusNeighborsTransformer(radius=0.7, mode=mode).fit(rows).transform(queries)
    graph = ours.transform(queries)
    assert (type(graph), graph.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(graph.toarray(), theirs.toarray())
    theirs = NearestNeighbors(radius=0.7).fit(rows).radius_neighbors_graph(mode=mode)
    assert_allclose(ours.radius_neighbors_graph(mode=mode).toarray(), theirs.toarray())


def test_empty_results_and_results_of_one_length_hold_arrays():
    model = MRKNNTransformer().fit([[0], [1]])
    assert model.radius_neighbors_graph([[5], [6]], 1).nnz == 0
    ids = model.radius_neighbors([[0], [1]], 1, return_distance=False)
    assert (ids.shape, ids[1].dtype, ids[1].tolist()) == ((2,), np.int64, [1, 0])


@pytest.mark.parametrize("rows", [np.ones((100, 2)), draw("gaussian", 0, 3000, 2)[0].round(2)])
def test_dbscan_on_the_graph_is_dbscan(rows):
    steps = MRKNNTransformer(radius=0.075), DBSCAN(0.075, metric="precomputed")
    assert_array_equal(make_pipeline(*steps).fit_predict(rows), DBSCAN(0.075).fit_predict(rows))


def test_a_result_too_large_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(radius, "FEW_PAIRS", 0)
    monkeypatch.setattr(radius, "count_memory", lambda: 1e6)
    rows = draw("gaussian", 0, 3000, 2)[0]
    model, n_pairs = MRKNNTransformer().fit(rows), (cdist(rows, rows) <= 0.15).sum() - 3000
    with pytest.raises(MemoryError, match=f"takes in {n_pairs:,} neighbours"):
        model.radius_neighbors(None, 0.15)
    with pytest.raises(MemoryError, match="about 9,000,000 neighbours"):
        model.radius_neighbors(rows, np.inf)


def test_a_trillion_neighbours_are_refused_from_a_sample():
    model = MRKNNTransformer(radius=1).fit(np.zeros((1_000_000, 1)))
    with pytest.raises(MemoryError, match=r"about 1,000,000,000,000 .* 24,000\.0 GB"):
        model.transform(None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "No radius"),
        (-1, "0 or more"),
        ([1, np.nan], "0 or more"),
        ([1, 2, 3], "each of the 2 queries"),
        ("1", "must be a number"),
    ],
)
def test_a_bad_radius(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MRKNNTransformer().fit([[0], [1]]).radius_neighbors(None, given)


def test_the_radius_is_saved_and_an_older_pickle_has_none(tmp_path):
    model = MRKNNTransformer(radius=1, n_neighbors=1).fit([[0], [1], [5]])
    model.save(tmp_path / "model")
    assert mrknn.load(tmp_path / "model").transform([[5]]).nnz == 1
    del model.radius
    assert pickle.loads(pickle.dumps(model)).transform([[5]]).nnz == 2
