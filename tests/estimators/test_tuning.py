"""One search for each fold gives what a grid search gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import get_scorer, log_loss, pairwise_distances
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from mrknn import Bootstrap, MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNRegressorCV
from mrknn.backends import Backend, ThreadingBackend

X, y = make_classification(150, 5, n_informative=3, n_classes=3, weights=[0.6, 0.3], random_state=0)
GROUPS = np.arange(150) // 10
WEIGHTINGS = ["uniform", "distance", lambda found: 1.1 - found / found[:, -1:]]


def assert_same_results(ours, search):
    for name, values in search.cv_results_.items():
        if name.endswith("_test_score") and not name.startswith("rank"):
            assert_allclose(ours.cv_results_[name], values, atol=1e-12, err_msg=name)
    assert ours.best_score_ == pytest.approx(search.best_score_)
    assert ours.n_splits_ == search.n_splits_


def grid_search(model, max_k, weights=("uniform",), **options):
    grid = {"n_neighbors": range(1, max_k + 1), "weights": weights}
    return GridSearchCV(model, grid, error_score="raise", **options)


def test_thirty_ks_in_five_folds():
    ours = MRKNNClassifierCV(max_k=30, cv=5).fit(X, y)
    theirs = grid_search(KNeighborsClassifier(), 30, cv=5).fit(X, y)
    assert_same_results(ours, theirs)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert (ours.n_neighbors_, ours.best_index_) == (
        theirs.best_params_["n_neighbors"],
        theirs.best_index_,
    )
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.kneighbors_graph().indices, theirs.best_estimator_.kneighbors()[1].flat)


def nearness(model, queries, labels):
    """A scorer that goes beyond predicting the rows it was given."""
    return model.score(queries[::2], labels[::2]) - model.kneighbors(queries)[0].mean()


@pytest.mark.parametrize("scoring", [None, "f1_macro", "neg_log_loss", "roc_auc_ovr", nearness])
def test_scorers_and_weightings(scoring):
    ours = MRKNNClassifierCV(4, cv=3, scoring=scoring, weights=WEIGHTINGS).fit(X, y)
    theirs = grid_search(KNeighborsClassifier(), 4, WEIGHTINGS, cv=3, scoring=scoring).fit(X, y)
    assert_same_results(ours, theirs)
    assert_allclose(ours.predict_proba(X + 0.1), theirs.predict_proba(X + 0.1))


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), Bootstrap(3, random_state=0), KFold(3)])
@pytest.mark.parametrize("class_weight", ["balanced", {2: 4}])
def test_class_weights_come_from_each_fold(cv, class_weight):
    ours = MRKNNClassifierCV(6, cv=cv, class_weight=class_weight).fit(X, y)
    theirs = grid_search(MRKNNClassifier(class_weight=class_weight), 6, cv=cv).fit(X, y)
    assert_same_results(ours, theirs)


def test_a_fold_may_lack_a_class():
    labels = np.repeat(list("abc"), 50)
    model = MRKNNClassifierCV(3, cv=KFold(3), class_weight={"a": 2}).fit(X, labels)
    assert model.cv_results_["mean_test_score"].tolist() == [0, 0, 0]


def test_groups_reach_the_splitter_through_a_pipeline():
    model = MRKNNClassifierCV(5, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        make_pipeline(model).fit(X, y, groups=GROUPS)
    theirs = grid_search(KNeighborsClassifier(), 5, cv=GroupKFold(3)).fit(X, y, groups=GROUPS)
    assert_same_results(model, theirs)


@pytest.mark.parametrize(
    "rows, labels, metric",
    [
        (csr_array(X), y, "cosine"),
        (pairwise_distances(X), y, "precomputed"),
        (X, np.eye(3, dtype=int)[y], "euclidean"),
        (pd.DataFrame(X, columns=list("abcde")), pd.Series(y.astype(str)), "euclidean"),
        (X.tolist(), y.tolist(), "canberra"),
    ],
    ids=["sparse", "precomputed", "multilabel", "frame", "lists"],
)
def test_kinds_of_input(rows, labels, metric):
    ours = MRKNNClassifierCV(5, cv=3, metric=metric).fit(rows, labels)
    theirs = grid_search(KNeighborsClassifier(metric=metric), 5, cv=3).fit(rows, labels)
    assert_same_results(ours, theirs)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(rows), theirs.predict(rows))
    plain = MRKNNClassifier(metric=metric).fit(rows, labels)
    left_out = MRKNNClassifierCV(5, metric=metric).fit(rows, labels).cv_results_
    assert_array_equal(left_out["mean_test_score"], plain.score_all_k(None, labels))


@pytest.mark.parametrize(
    "scaler, rows",
    [
        (MinMaxScaler(), pd.DataFrame(X**3, columns=list("abcde"))),
        (OneHotEncoder(handle_unknown="ignore"), X.round().astype(str)),
        (SelectKBest(k=2), X),
    ],
)
def test_the_scaler_is_fitted_to_each_fold(scaler, rows):
    ours = MRKNNClassifierCV(8, cv=4, scaler=scaler).fit(rows, y)
    steps = Pipeline([("scale", scaler), ("knn", MRKNNClassifier())])
    theirs = GridSearchCV(steps, {"knn__n_neighbors": range(1, 9)}, cv=4).fit(rows, y)
    assert_same_results(ours, theirs)
    assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert ours.n_features_in_ == 5


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", "neg_log_loss"])
def test_leave_one_out_scores_the_pooled_predictions_of_refitted_models(scoring, class_weight):
    rows, labels = X[:60].round(), np.arange(60) % 3
    ours = MRKNNClassifierCV(4, scoring=scoring, class_weight=class_weight).fit(rows, labels)
    for k in 2, 4:
        model = MRKNNClassifier(k, class_weight=class_weight)
        shares = cross_val_predict(model, rows, labels, cv=LeaveOneOut(), method="predict_proba")
        assert_array_equal(model.fit(rows, labels).predict_proba(None), shares)
        # The classes are of one size, so balanced accuracy is accuracy.
        expected = np.mean(shares.argmax(axis=1) == labels)
        if scoring == "neg_log_loss":
            expected = -log_loss(labels, shares)
        assert ours.cv_results_["mean_test_score"][k - 1] == pytest.approx(expected)


@pytest.mark.parametrize("scoring", [None, get_scorer("accuracy")])
def test_leave_one_out_spread_is_over_five_stratified_parts(scoring, monkeypatch):
    monkeypatch.setattr(Backend, "batch_bytes", 3000)
    results = MRKNNClassifierCV(6, scoring=scoring, weights=WEIGHTINGS[:2]).fit(X, y).cv_results_
    hits = MRKNNClassifier(max_k=6).fit(X, y).predict_all_k(None) == y[:, None]
    by_class = hits[np.argsort(y, kind="stable")]
    assert_allclose(results["mean_test_score"][::2], hits.mean(axis=0))
    spreads = np.std([by_class[part::5].mean(axis=0) for part in range(5)], axis=0)
    assert_allclose(results["std_test_score"][::2], spreads, atol=1e-15)


def test_a_scaler_that_reads_labels_cannot_leak_them_into_leave_one_out():
    rng = np.random.default_rng(0)
    noise, labels = rng.random((100, 3000)), rng.integers(2, size=100)
    model = MRKNNClassifierCV(scaler=make_pipeline(SelectKBest(k=20))).fit(noise, labels)
    assert model.n_splits_ == 5
    assert model.best_score_ < 0.7 < model.score(None, labels)
    assert MRKNNClassifierCV(scaler=MinMaxScaler()).fit(X, y).n_splits_ == len(X)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("scoring", ["balanced_accuracy", "f1_macro", "neg_log_loss"])
def test_class_numbers_give_the_scores_of_the_labels(scoring, cv):
    labels = np.array(["oak", "ash", "elm"], np.dtypes.StringDType())[y]
    by_name, by_function = (
        MRKNNClassifierCV(3, cv=cv, scoring=each, class_weight={"ash": 2}).fit(X, labels)
        for each in (scoring, get_scorer(scoring))
    )
    assert_allclose(*(model.cv_results_["mean_test_score"] for model in (by_name, by_function)))
    assert by_name.classes_.tolist() == ["ash", "elm", "oak"]
    assert by_name.score_all_k(X, labels)[by_name.n_neighbors_ - 1] == by_name.score(X, labels)


def test_a_scorer_with_a_positive_label_is_given_the_labels():
    labels = np.where(y == 0, 1, 2)
    ours = MRKNNClassifierCV(3, cv=3, scoring="f1").fit(X, labels)
    assert_same_results(ours, grid_search(MRKNNClassifier(), 3, cv=3, scoring="f1").fit(X, labels))


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("targets", [X[:, 0] ** 2, X[:, :2] ** 2, X[:, :1] ** 2])
def test_the_regressor(targets, scoring):
    ours = MRKNNRegressorCV(4, cv=3, scoring=scoring, weights=WEIGHTINGS).fit(X, targets)
    theirs = grid_search(KNeighborsRegressor(), 4, WEIGHTINGS, cv=3, scoring=scoring)
    assert_same_results(ours, theirs.fit(X, targets))
    assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), strict=True)
    left_out = MRKNNRegressorCV(4).fit(X, targets).cv_results_["mean_test_score"]
    assert_allclose(left_out, MRKNNRegressor(max_k=4).fit(X, targets).score_all_k(None, targets))


def test_a_scorer_cannot_leak_rows_into_leave_one_out():
    with pytest.raises(ValueError, match="rows would find themselves"):
        MRKNNClassifierCV(scoring=nearness).fit(X, y)


@pytest.mark.parametrize("cv", [None, 3])
def test_a_scorer_is_given_the_data_frame(cv):
    def weighted(model, frame, labels):
        return model.score(frame, labels, sample_weight=frame["a"] * 0 + 1)

    ours = MRKNNClassifierCV(4, cv=cv, scoring=weighted).fit(pd.DataFrame(X, columns=[*"abcde"]), y)
    assert ours.best_score_ == pytest.approx(MRKNNClassifierCV(4, cv=cv).fit(X, y).best_score_)


def test_a_class_too_rare_for_every_part_leaves_only_the_spread_undefined():
    labels = np.where(np.arange(150) < 2, 9, y)
    results = MRKNNClassifierCV(3, scoring="neg_log_loss").fit(X, labels).cv_results_
    assert np.isfinite(results["mean_test_score"]).all()
    assert np.isnan(results["std_test_score"]).all()


@pytest.mark.parametrize("cv, max_k", [(None, 11), (3, 8), (TimeSeriesSplit(3), 3)])
def test_k_is_capped_by_the_smallest_training_fold(cv, max_k):
    model = MRKNNClassifierCV(cv=cv).fit(X[:12], np.arange(12) % 2)
    assert model.cv_results_["param_n_neighbors"].tolist() == list(range(1, max_k + 1))
    assert model.predict_all_k(X).shape == (150, max_k)


def test_a_tie_goes_to_the_smallest_k_and_the_first_weighting():
    model = MRKNNClassifierCV(5, cv=3, weights=["distance", "uniform"]).fit(X + 99 * y[:, None], y)
    assert (model.best_score_, model.n_neighbors_, model.weights_) == (1, 1, "distance")


@pytest.mark.parametrize("cv, n_searches", [(None, 1), (4, 4)])
@pytest.mark.parametrize("scoring", [None, "roc_auc_ovr"])
def test_each_fold_is_searched_once(cv, n_searches, scoring, monkeypatch):
    jobs, run = [], ThreadingBackend.run
    monkeypatch.setattr(ThreadingBackend, "run", lambda *job: jobs.append(job) or run(*job))
    MRKNNClassifierCV(3, cv=cv, scoring=scoring, weights=WEIGHTINGS).fit(X, y)
    assert len(jobs) == n_searches


@pytest.mark.parametrize(
    "parameters, message",
    [
        ({"max_k": 0}, "max_k > 0"),
        ({"weights": []}, "'weights' parameter"),
        ({"weights": ["uniform", "far"]}, "'far'"),
        ({"scoring": "acc"}, "'scoring' parameter"),
        ({"scoring": ["accuracy", "f1"]}, "one scorer"),
        ({"scoring": lambda *_: np.nan}, "NaN for every K"),
        ({"cv": 1}, "at least one"),
        ({"cv": []}, "no splits"),
        ({"cv": [(np.arange(9), np.arange(0))]}, "0 sample"),
        ({"metric": "precomputed", "scaler": MinMaxScaler()}, "cannot have a scaler"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        MRKNNClassifierCV(**parameters).fit(X, y)


@pytest.mark.parametrize("cv", [None, Bootstrap()])
def test_groups_are_never_silently_ignored(cv):
    with pytest.raises(ValueError, match="would ignore groups"):
        MRKNNClassifierCV(cv=cv).fit(X, y, groups=GROUPS)


def test_the_bootstrap_holds_out_exactly_the_rows_it_did_not_draw():
    splits = list(Bootstrap(40, random_state=0).split(X[:3]))
    assert len(splits) == 40
    for train, test in splits:
        assert len(train) == 3
        assert len(test) > 0
        assert set(test) == {0, 1, 2} - set(train)
    noise = np.random.default_rng(0).integers(2, size=150)
    assert MRKNNClassifierCV(1, cv=Bootstrap(random_state=0)).fit(X, noise).best_score_ < 0.6
