"""Faults that users of other kNN libraries have met."""

import pickle
import threading
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from mrknn import MRKNNClassifier
from mrknn.jit.pool import Pool
from mrknn.jit.workers import Workers

ORIGIN = [[0]]


@pytest.fixture(params=["auto", "kd_tree", "brute"])
def fit(request):
    def fitted(X, y=None, k=1, **parameters):
        rows = np.asarray(X, np.float64).reshape(len(X), -1)
        labels = np.zeros(len(X), int) if y is None else y
        return MRKNNClassifier(k, algorithm=request.param, **parameters).fit(rows, labels)

    return fitted


def nearest(model, query=ORIGIN):
    return model.kneighbors(query, return_distance=False)[0].tolist()


@pytest.mark.parametrize("k", range(1, 6))
def test_distance_ties_go_to_the_earlier_row(fit, k):
    assert nearest(fit([2, -2, 2, -2, 1], k=k)) == [4, 0, 1, 2, 3][:k]


@pytest.mark.parametrize("n_partitions", [1, 2])
@pytest.mark.parametrize("n_queries", [1, 200])
def test_ties_do_not_depend_on_threads(fit, n_queries, n_partitions, monkeypatch):
    rows = np.arange(9, 609)
    rows[[0, 1, 290, 560, 599]] = 2, 2, 2, 1, 2
    model = fit(rows, k=3, n_jobs=2, n_partitions=n_partitions)
    searches, real_map = [], Workers.map

    def spy(workers, function, tasks, report=False):
        searches.extend([len(tasks)] if report else [])
        return real_map(workers, function, tasks, report=report)

    monkeypatch.setattr("mrknn.jit.workers.SHORTEST_TASK_NS", 1)
    monkeypatch.setattr(Workers, "map", spy)
    found = model.kneighbors(ORIGIN * n_queries, return_distance=False)
    assert found.tolist() == [[560, 0, 1]] * n_queries
    # Only a tree does not share one query's rows between threads.
    assert min(searches) > 1 or (n_queries == 1 and model.algorithm != "brute")


def test_tied_vote_goes_to_the_first_class(fit):
    model = fit([1, 3], ["z", "a"], k=2)
    assert model.predict(ORIGIN).tolist() == ["a"]
    assert model.predict_proba(ORIGIN).tolist() == [[0.5, 0.5]]


def test_large_offset(fit):
    distances, rows = fit(1.7e9 + np.array([3, 1, 2]), k=3).kneighbors([[1.7e9]])
    assert (distances.tolist(), rows.tolist()) == ([[1, 2, 3]], [[1, 2, 0]])


def test_exact_match_is_at_zero(fit):
    rows = [[3.3, 1.1, 99.9], [0.7, 12.1, 45.3]]
    assert fit(rows).kneighbors(rows)[0].tolist() == [[0], [0]]


def test_extreme_sizes(fit):
    assert nearest(fit(np.array([3, 1, 2]) * 1e-200, k=3)) == [1, 2, 0]
    with pytest.raises(ValueError, match="Scale the features down"):
        fit(np.array([3, 1, 2]) * 1e200)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("weights", ["distance", lambda found: 1 / found**2])
def test_exact_matches_take_the_whole_vote(fit, weights):
    model = fit([5, 5, 5, 5.5, 6], list("bbaaa"), k=5, weights=weights)
    assert model.predict([[5]]).tolist() == ["b"]
    assert_allclose(model.predict_proba([[5]]), [[1 / 3, 2 / 3]])


def test_distances_too_small_to_invert_still_weigh(fit):
    model = fit(np.array([1, 2, 4]) * 2.0**-1040, list("baa"), k=3, weights="distance")
    assert_allclose(model.predict_proba(ORIGIN), [[3 / 7, 4 / 7]])


def test_zero_weights_are_an_error(fit):
    with pytest.raises(ValueError, match="zero weights"):
        fit([1, 2], [0, 1], k=2, weights=np.zeros_like).predict(ORIGIN)


def test_all_k(fit):
    model = fit([1, 2, 3, 4, 5], list("baabb"), max_k=5)
    assert model.predict_all_k(ORIGIN).tolist() == [list("baaab")]


def test_all_k_calls_the_weights_function_on_each_prefix(fit):
    rng = np.random.default_rng(0)
    rows, labels, queries = rng.random((60, 2)), rng.integers(3, size=60), rng.random((40, 2))
    model = fit(rows, labels, max_k=9, weights=lambda found: 1.01 - found / found[:, -1:])
    classes, shares = model.predict_all_k(queries), model.predict_proba_all_k(queries)
    for k in range(1, 10):
        model.set_params(n_neighbors=k)
        assert_array_equal(classes[:, k - 1], model.predict(queries))
        assert_array_equal(shares[:, k - 1], model.predict_proba(queries))


def test_cosine_puts_a_zero_row_at_one(fit):
    distances, rows = fit([[0, 0], [1, 3]], k=2, metric="cosine").kneighbors([[1, 0]])
    assert (rows.tolist(), distances[0, 1]) == ([[1, 0]], 1)


def test_leave_one_out_drops_self_by_row_number(fit):
    assert fit([2, 2, 2, 9], list("abca")).predict(None).tolist() == list("baaa")


def test_many_equal_rows(fit):
    assert nearest(fit(np.full(5000, 7), k=3), [[7]]) == [0, 1, 2]


@pytest.mark.parametrize("n_partitions", [3, 9])
def test_partitions_smaller_than_k(fit, n_partitions):
    model = fit([5, 1, 4, 2, 3], k=3, n_partitions=n_partitions)
    assert nearest(model) == [1, 3, 4]
    with pytest.raises(ValueError, match="n_neighbors = 6, n_samples_fit = 5"):
        model.kneighbors(ORIGIN, 6)


def test_nullable_labels_come_back_as_integers(fit):
    predicted = fit([1, 2], pd.Series([10, 20], dtype="Int64")).predict(ORIGIN)
    assert (predicted.dtype.kind, predicted.tolist()) == ("i", [10])


def test_read_only_model(fit, tmp_path):
    joblib.dump(fit([1, 2, 3], list("baa"), class_weight={"a": 2}), tmp_path / "model")
    assert joblib.load(tmp_path / "model", mmap_mode="r").predict(ORIGIN).tolist() == ["b"]


def test_balanced_class_weights(fit):
    model = fit([1, 2, 3, 10, 11, 12], list("aabaaa"), k=3, class_weight="balanced")
    assert model.predict(ORIGIN).tolist() == ["b"]
    assert_allclose(model.predict_proba(ORIGIN), [[2 / 7, 5 / 7]])


def test_missing_values(fit):
    rows = [[1, np.nan], [4, 4], [np.nan, 9]]
    assert nearest(fit(rows, k=3, metric="nan_euclidean"), [[np.nan, 5]]) == [1, 2, 0]
    with pytest.raises(ValueError, match="NaN"):
        fit(rows)


def test_fractional_p(fit):
    distances, rows = fit([[1, 1], [3, 0]], k=2, p=0.5).kneighbors([[0, 0]])
    assert rows.tolist() == [[1, 0]]
    assert_allclose(distances, [[3, 4]])


def test_one_row_at_a_time_starts_no_thread_and_copies_nothing(fit, monkeypatch):
    rows = np.random.default_rng(0).random((20_000, 16))
    model = fit(rows, k=5, n_jobs=2)
    model.predict(rows[:1])
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread was started."))
    monkeypatch.setattr(Pool, "submit", lambda *_: pytest.fail("An idle thread was woken."))
    tracemalloc.start()
    for row in rows[:100]:
        model.predict(row[None])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 10


def test_scaling_is_by_column():
    rows = [[1, 2, 3, 7], [10, 20, 30, 7]]
    model = make_pipeline(MinMaxScaler(), MRKNNClassifier(1)).fit(rows, ["small", "large"])
    assert pickle.loads(pickle.dumps(model)).predict(rows).tolist() == ["small", "large"]
