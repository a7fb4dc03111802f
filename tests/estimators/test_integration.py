"""The estimators among other tools: pipelines, searches, data frames, threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_classification
from sklearn.manifold import Isomap
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from mrknn import MRKNNClassifier, MRKNNRegressor, MRKNNTransformer

X, y = make_classification(400, 6, weights=[0.8], random_state=0)


def test_grid_search_over_a_pipeline_in_two_processes():
    grid = {"knn__n_neighbors": [1, 4, 9], "knn__weights": ["uniform", "distance"]}
    ours, theirs = (
        GridSearchCV(Pipeline([("scale", StandardScaler()), ("knn", model)]), grid, n_jobs=n_jobs)
        for model, n_jobs in [(MRKNNClassifier(), 2), (KNeighborsClassifier(), 1)]
    )
    scores = [search.fit(X, y).cv_results_["mean_test_score"] for search in (ours, theirs)]
    assert_array_equal(*scores)


def test_sample_weights_are_routed_to_score():
    row_weights = {"sample_weight": np.random.default_rng(0).random(400)}
    with config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_validate(model.set_score_request(sample_weight=True), X, y, params=row_weights)
            for model in (
                MRKNNClassifier().set_fit_request(sample_weight=False),
                KNeighborsClassifier(),
            )
        )
    assert_array_equal(ours["test_score"], theirs["test_score"])


@pytest.mark.parametrize(
    "last, method",
    [
        (Isomap(n_neighbors=8, metric="precomputed", eigen_solver="dense"), "fit_transform"),
        (DBSCAN(eps=1, metric="precomputed"), "fit_predict"),
    ],
)
def test_the_graph_feeds_other_estimators(last, method):
    ours, theirs = (
        getattr(make_pipeline(kind(n_neighbors=12), last), method)(X)
        for kind in (MRKNNTransformer, KNeighborsTransformer)
    )
    assert_allclose(ours, theirs, atol=1e-6)


def test_smote():
    ours = SMOTE(k_neighbors=MRKNNTransformer(n_neighbors=6), random_state=0).fit_resample(X, y)
    assert_array_equal(ours[0], SMOTE(k_neighbors=5, random_state=0).fit_resample(X, y)[0])


def test_data_frames_keep_their_feature_names():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(e=y > 0, f=pd.array(y, "Int64"))
    model = MRKNNClassifier().fit(frame, pd.Series(y))
    plain = frame.to_numpy(np.float64)
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert_array_equal(model.kneighbors(frame), MRKNNClassifier().fit(plain, y).kneighbors(plain))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(plain)
    model.fit(X[:, :4], y)
    assert model.n_features_in_ == 4 and not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize(
    "parameters, convert",
    [
        ({"algorithm": "kd_tree"}, np.array),
        ({"algorithm": "brute"}, np.float32),
        ({"metric": "canberra"}, np.array),
        ({"metric": "correlation"}, np.array),
        ({"metric": "precomputed"}, lambda rows: np.abs(rows @ rows.T)),
        ({}, csr_array),
    ],
)
@pytest.mark.parametrize("kind", [MRKNNClassifier, MRKNNRegressor])
def test_a_model_owns_its_data(kind, parameters, convert):
    rows, targets = convert(X), y.astype(np.float64)
    model = kind(**parameters).fit(rows, targets)
    before = model.predict(None)
    (rows.data if convert is csr_array else rows)[:] = 1
    targets[:] = 1
    assert_array_equal(model.predict(None), before)


def test_threads_can_share_a_model():
    model = MRKNNClassifier(max_k=9, class_weight="balanced").fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(model.predict_all_k, np.split(X, 40)))
    assert_array_equal(np.vstack(parts), model.predict_all_k(X))


def test_verbose_shows_a_progress_bar(capsys):
    model = MRKNNClassifier().fit(X, y)
    model.predict(X)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).predict(X)
    assert "400/400" in capsys.readouterr().err


def test_voting_imports_neither_scikit_learn_nor_scipy_sparse():
    names = "prediction.voting.means", "prediction.leave_one_out", "estimators.tuning.display"
    imports = ", ".join(f"mrknn.{name}" for name in names)
    code = f"import sys, {imports}; print({{'sklearn', 'scipy.sparse'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
