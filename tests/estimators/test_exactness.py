"""Whatever way an answer is worked out, it has the reference's bits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mrknn import MRKNNClassifier, MRKNNRegressor
from mrknn.backends import Backend, JoblibBackend
from tests import reference
from tests.search.data import KINDS, draw

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine"]
CLASSES = np.arange(4)
# Each is the estimator's parameters, and the bytes in a batch of queries.
WAYS = [
    ({}, 2**26),
    ({"algorithm": "kd_tree", "n_jobs": 1}, 2000),
    ({"algorithm": "brute", "n_jobs": 3}, 1),
    ({"algorithm": "ball_tree", "n_partitions": 3, "leaf_size": 1}, 2**26),
    ({"n_partitions": 150, "n_jobs": 2}, 2**26),
    ({"backend": JoblibBackend(inline=False), "n_partitions": 2, "n_jobs": 2}, 2**26),
]


def labels_for(rows):
    return np.random.default_rng(1).permutation(np.resize(CLASSES, len(rows)))


@pytest.mark.parametrize("n_features", [3, 21])
@pytest.mark.parametrize("kind", KINDS)
def test_every_way_gives_the_reference(kind, n_features, monkeypatch):
    rows, queries = draw(kind, n_features, 900, n_features)
    labels, k = labels_for(rows), 11
    for metric in "euclidean", METRICS[1 + list(KINDS).index(kind) % 3]:
        distances, indices = reference.neighbors(rows, queries, k, metric)
        shares = reference.shares(distances, labels[indices], CLASSES, "distance")
        for parameters, batch_bytes in WAYS:
            monkeypatch.setattr(Backend, "batch_bytes", batch_bytes)
            model = MRKNNClassifier(
                k, metric=metric, weights="distance", ties="first", **parameters
            )
            model.fit(rows, labels)
            assert_array_equal(model.kneighbors(queries), (distances, indices), str(parameters))
            assert_array_equal(model.predict_proba(queries), shares, str(parameters))


@pytest.mark.parametrize("parameters, batch_bytes", [WAYS[0], WAYS[1], WAYS[3], WAYS[5]])
@pytest.mark.parametrize("kind", ["gaussian", "grid", "duplicates"])
def test_leave_one_out_gives_the_reference(kind, parameters, batch_bytes, monkeypatch):
    monkeypatch.setattr(Backend, "batch_bytes", batch_bytes)
    rows, _ = draw(kind, 0, 400, 2)
    model = MRKNNClassifier(7, **parameters).fit(rows, labels_for(rows))
    assert_array_equal(model.kneighbors(), reference.neighbors(rows, None, 7))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("kind", ["gaussian", "grid", "duplicates"])
def test_each_k_is_voted_as_the_reference_votes(kind, weights):
    rows, queries = draw(kind, 2, 300, 4, n_queries=80)
    labels, truth = labels_for(rows), labels_for(queries)
    distances, indices = reference.neighbors(rows, queries, 20)
    model = MRKNNClassifier(max_k=20, weights=weights, ties="first").fit(rows, labels)
    classes, shares = model.predict_all_k(queries), model.predict_proba_all_k(queries)
    scores = model.score_all_k(queries, truth)
    for k in range(1, 21):
        expected = reference.shares(distances[:, :k], labels[indices[:, :k]], CLASSES, weights)
        assert_array_equal(shares[:, k - 1], expected)
        assert_array_equal(classes[:, k - 1], expected.argmax(axis=1))
        assert_array_equal(model.set_params(n_neighbors=k).predict(queries), classes[:, k - 1])
        assert scores[k - 1] == model.score(queries, truth)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.1, 1: 0.3, 2: 0.2}])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda found: 2.05 - found])
def test_predict_is_the_first_largest_share(weights, class_weight):
    rng = np.random.default_rng(3)
    rows, labels = rng.integers(0, 12, (200, 2)), rng.integers(4, size=200)
    model = MRKNNClassifier(max_k=12, weights=weights, class_weight=class_weight, p=1)
    model.fit(rows, labels)
    assert_array_equal(model.predict_all_k(None), model.predict_proba_all_k(None).argmax(axis=2))


@pytest.mark.parametrize("kind", ["gaussian", "duplicates"])
def test_regression_gives_the_reference(kind):
    rows, queries = draw(kind, 4, 500, 3)
    targets = np.random.default_rng(4).normal(size=500)
    _, indices = reference.neighbors(rows, queries, 9)
    expected = np.cumsum(targets[indices], axis=1) / np.arange(1, 10)
    for parameters, _ in WAYS:
        model = MRKNNRegressor(max_k=9, ties="first", **parameters).fit(rows, targets)
        assert_array_equal(model.predict_all_k(queries), expected)
        assert_array_equal(model.predict(queries), expected[:, 4])


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: rows.astype(">f8"),
        lambda rows: rows.astype(np.float16),
        lambda rows: rows.astype(np.int16),
        lambda rows: rows.astype(object),
        np.ndarray.tolist,
    ],
)
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_layout_and_dtype_change_nothing(arrange, algorithm):
    points = np.random.default_rng(5).integers(-200, 200, (540, 5)).astype(np.float64)
    rows, queries = points[:500], points[500:]
    model = MRKNNClassifier(algorithm=algorithm).fit(arrange(rows), labels_for(rows))
    assert_array_equal(model.kneighbors(arrange(queries)), reference.neighbors(rows, queries, 5))


def test_batches_do_not_show_through_to_a_weights_function(monkeypatch):
    rows, queries = draw("gaussian", 6, 200, 3)
    model = MRKNNClassifier(weights=lambda found: np.exp(-found / found.mean()))
    whole = model.fit(rows, labels_for(rows)).predict_proba(queries)
    monkeypatch.setattr(Backend, "batch_bytes", 500)
    assert_array_equal(model.predict_proba(queries), whole)
