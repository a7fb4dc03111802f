"""Shared ties, sample weights and learned feature weights, as the estimators show them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold, cross_validate

import mrknn
from mrknn import MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNRegressorCV
from mrknn.estimators import relevance

KINDS = [MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNRegressorCV]
RNG = np.random.default_rng(0)
X = RNG.random((300, 6))
y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5)
ROW_WEIGHTS = RNG.integers(0, 4, 300) / 3


@pytest.mark.parametrize(
    "rows, labels, k, shared, first",
    [
        ([0] * 100, "a" * 5 + "b" * 95, 5, [0.05, 0.95], [1, 0]),
        ([1, 2, -2, 2], "aabb", 2, [2 / 3, 1 / 3], [1, 0]),
    ],
)
def test_ties_are_shared_by_default(rows, labels, k, shared, first):
    model = MRKNNClassifier(k).fit(np.c_[rows], list(labels))
    assert_allclose(model.predict_proba([[0]]), [shared])
    assert_allclose(model.set_params(ties="first").predict_proba([[0]]), [first])


def test_scaling_does_not_break_a_tie():
    model = MRKNNClassifier(1, scale="minmax").fit([[1], [2], [4], [11]], list("abab"))
    assert model.predict_proba([[3]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("cv", [None, KFold(2)])
@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_folds_treat_ties_as_the_model_does(scoring, cv):
    rows, labels = np.zeros((40, 1)), np.tile(list("a" * 3 + "b" * 17), 2)
    scores = [
        MRKNNClassifierCV(1, cv=cv, scoring=scoring, ties=ties).fit(rows, labels)
        for ties in ("share", "first")
    ]
    expected = [0.5, 0.5] if scoring else [0.85, 0.15]
    assert [model.best_score_ for model in scores] == pytest.approx(expected)
    assert [model.predict([[0]])[0] for model in scores] == ["b", "a"]


def test_sample_weights_multiply_votes():
    rows, weights = [[1], [2], [3]], [1, 1, 3]
    assert_allclose(
        MRKNNClassifier(3).fit(rows, list("aab"), weights).predict_proba([[0]]), [[0.4, 0.6]]
    )
    assert_allclose(MRKNNRegressor(3).fit(rows, [0, 5, 10], weights).predict([[0]]), [7])


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_weight_zero_might_as_well_be_absent(kind):
    kept, model = ROW_WEIGHTS > 0, kind(scale="standard", feature_weights="auto")
    if "cv" in model.get_params():
        model.set_params(feature_weights=None)
    expected = model.fit(X[kept], y[kept], sample_weight=ROW_WEIGHTS[kept]).predict_all_k(X + 0.01)
    rows = np.where(kept[:, None], X, 9 * X)
    assert_array_equal(
        model.fit(rows, y, sample_weight=ROW_WEIGHTS).predict_all_k(X + 0.01), expected
    )


@pytest.mark.parametrize("scoring", [None, "named"])
@pytest.mark.parametrize(
    "kind, plain, name, score",
    [
        (MRKNNClassifierCV, MRKNNClassifier, "f1_micro", accuracy_score),
        (MRKNNRegressorCV, MRKNNRegressor, "r2", r2_score),
    ],
)
def test_sample_weights_count_in_votes_and_scores(kind, plain, name, score, scoring):
    tuned = kind(3, cv=KFold(3), scoring=scoring and name).fit(X, y, sample_weight=ROW_WEIGHTS)
    with config_context(enable_metadata_routing=True):
        model = plain(3).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        folds = cross_validate(model, X, y, cv=KFold(3), params={"sample_weight": ROW_WEIGHTS})
    assert tuned.cv_results_["mean_test_score"][2] == pytest.approx(folds["test_score"].mean())
    tuned.set_params(cv=None).fit(X, y, sample_weight=ROW_WEIGHTS)
    expected = score(y, model.fit(X, y, ROW_WEIGHTS).predict(None), sample_weight=ROW_WEIGHTS)
    assert tuned.cv_results_["mean_test_score"][2] == pytest.approx(expected)


@pytest.mark.parametrize(
    "weights, message",
    [
        (-ROW_WEIGHTS, "Negative values in sample_weight"),
        (0 * ROW_WEIGHTS, "sample_weight .* all are zero"),
        (np.nan * ROW_WEIGHTS, "sample_weight must hold a finite"),
        (ROW_WEIGHTS[1:], r"sample_weight must have shape \(300,\)"),
    ],
)
def test_bad_sample_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        MRKNNClassifier().fit(X, y, weights)


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_of_saving_keeps_tables_and_weights(kind, tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0.5, "high", "low")})
    frame["c"] = pd.to_datetime(10**18 + (X[:, 2] * 1000).astype(int))
    model = kind(scale="standard", feature_weights=pd.Series({"c": 0.2, "a": 3}))
    model.fit(frame, y, sample_weight=ROW_WEIGHTS).save(tmp_path / "model")
    stored, queries = mrknn.load(tmp_path / "model"), frame[["c", "b", "a"]][::7]
    for loaded in stored, *pickle.loads(pickle.dumps([model, stored])):
        assert_array_equal(loaded.predict_all_k(queries), model.predict_all_k(queries))
        assert_array_equal(loaded.predict(None), model.predict(None))
        assert_array_equal(loaded.feature_weights_, [3, 1, 0.2])
        assert loaded.effective_metric_params_ == {}


@pytest.mark.parametrize("scale", [None, "minmax"])
@pytest.mark.parametrize("kind, targets", [(MRKNNClassifier, y), (MRKNNRegressor, np.c_[y, 9 * y])])
def test_learned_weights_find_the_columns_that_matter(kind, targets, scale):
    model = kind(scale=scale, feature_weights="auto").fit(X, targets)
    weights = model.feature_weights_
    assert weights[:2].min() > 3 * weights[2:].max()
    assert model.score(None, targets) > kind().fit(X, targets).score(None, targets) + 0.1
    model.set_params(n_jobs=1, n_partitions=3)
    assert_array_equal(model.fit(X, targets).feature_weights_, weights)


def test_weights_are_learned_for_flags():
    model = MRKNNClassifier(20, feature_weights="auto").fit(X > 0.5, y)
    assert model.feature_weights_[:2].min() > model.feature_weights_[2:].max()


def test_many_rows_are_sampled_and_categories_weighed(monkeypatch):
    monkeypatch.setattr(relevance, "FEWEST_ANCHORS", 80)
    monkeypatch.setattr(relevance, "MOST_SAMPLED_ROWS", 280)
    frame = pd.DataFrame((X[:, :4] * 4).astype(int)).astype("category").assign(x=X[:, 4])
    model = MRKNNClassifier(scale="minmax", feature_weights="auto", p=1).fit(frame, X[:, 2] > 0.5)
    assert model.feature_weights_.argmax() == 2


def test_weights_that_lose_on_held_out_rows_are_dropped(monkeypatch):
    monkeypatch.setattr(relevance, "_learn", lambda _: np.array([0.1, 0.1, 1, 1, 1, 1]))
    assert MRKNNClassifier(feature_weights="auto").fit(X, y).feature_weights_.tolist() == [1] * 6


@pytest.mark.parametrize("power", [1, 2])
def test_the_gradient_is_that_of_the_loss(power):
    rng = np.random.default_rng(1)
    logs, terms = rng.normal(size=4) / 2, (rng.random((3, 200)), rng.random((20, 10)), 0.1, power)
    steps = [
        relevance._loss(logs + step, *terms)[0] - relevance._loss(logs - step, *terms)[0]
        for step in np.eye(4) * 1e-3
    ]
    assert_allclose(relevance._loss(logs, *terms)[1], np.divide(steps, 2e-3), atol=1e-3)


def test_no_score_comes_from_a_row_that_weights_were_learned_from(monkeypatch):
    seen, learn = [], relevance.learn_weights

    def spy(encoder, rows, *others):
        seen.append({*rows[:, 0]})
        return learn(encoder, rows, *others)

    def score(model, queries, labels):
        assert seen[-1].isdisjoint(queries[:, 0])
        return model.score(queries, labels)

    monkeypatch.setattr(relevance, "learn_weights", spy)
    model = MRKNNClassifierCV(2, scoring=score, feature_weights="auto").fit(X[:60], y[:60])
    assert (model.n_splits_, list(map(len, seen))) == (5, [60, 48, 48, 48, 48, 48])


@pytest.mark.parametrize("rows, metric", [(csr_array(X), "euclidean"), (X, "cosine")])
def test_weights_are_learned_only_for_the_minkowski_family(rows, metric):
    with pytest.raises(ValueError, match="only for dense rows, under the euclidean"):
        MRKNNClassifier(metric=metric, feature_weights="auto").fit(rows, y)
