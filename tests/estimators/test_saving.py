"""Each `saved/format_N.pickle` was written from `fitted_models()` and must keep opening."""

import pickle
import pickletools
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import mrknn
from mrknn import MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNTransformer
from mrknn.estimators.pickling import FORMAT
from tests.estimators import saved_models

SAVED = Path(__file__).parent / "saved"
ROWS = np.arange(120).reshape(40, 3) ** 2 % 23 / 4
LABELS = np.array(["low", "high"])[(ROWS.sum(axis=1) > 7) * 1]
QUERIES = ROWS[:9] + 0.3


def fitted_models(ties="share"):
    return [
        MRKNNClassifier(3, max_k=6, weights="distance", class_weight="balanced", ties=ties).fit(
            ROWS, LABELS
        ),
        MRKNNClassifierCV(6, cv=2, metric="seuclidean", ties=ties).fit(ROWS, LABELS),
        MRKNNRegressor(p=3, n_partitions=2, ties=ties).fit(ROWS, ROWS[:, :2]),
        MRKNNTransformer(metric="cosine").fit(csr_array(ROWS)),
    ]


def assert_same_answers(models, ties="share"):
    for model, expected in zip(models, fitted_models(ties), strict=True):
        assert (type(model), model.get_params()) == (type(expected), expected.get_params())
        assert_array_equal(model.kneighbors(QUERIES)[1], expected.kneighbors(QUERIES)[1])
        if hasattr(model, "predict"):
            assert_array_equal(model.predict(None), expected.predict(None))
            assert_array_equal(model.predict_all_k(QUERIES), expected.predict_all_k(QUERIES))


@pytest.mark.parametrize("path", sorted(SAVED.glob("format_*")), ids=lambda path: path.stem)
def test_every_format_still_opens(path):
    ties = "first" if path.stem == "format_1" else "share"
    assert_same_answers(pickle.loads(path.read_bytes()), ties)


@pytest.mark.parametrize("path", sorted(SAVED.glob("kinds_*")), ids=lambda path: path.stem)
def test_every_kind_of_saved_model_gives_its_old_answers(path):
    saved = pickle.loads(path.read_bytes())
    assert saved.keys() >= saved_models.fitted_models().keys()
    for name, (model, expected) in saved.items():
        assert saved_models.answers(name, model) == expected, name
        assert saved_models.answers(name, deepcopy(model)) == expected, name


@pytest.mark.parametrize("path", sorted(SAVED.glob("stored_*/*")), ids=lambda path: path.name)
def test_every_stored_model_gives_its_old_answers(path):
    name = path.name.replace("_", " ")
    _, expected = pickle.loads((SAVED / "kinds_2.pickle").read_bytes())[name]
    assert saved_models.answers(name, mrknn.load(path)) == expected


def test_round_trips():
    assert_same_answers(pickle.loads(pickle.dumps(fitted_models())))
    assert_same_answers(deepcopy(fitted_models()))
    assert pickle.loads(pickle.dumps(MRKNNClassifier(9))).n_neighbors == 9


@pytest.mark.parametrize("metric", ["jaccard", "hamming", "correlation"])
def test_metrics_that_keep_rows_in_their_own_form_round_trip(metric):
    rows = np.vstack([ROWS[:20] > 2, ROWS[20:]])
    model = MRKNNClassifier(metric=metric, n_partitions=2).fit(rows, LABELS)
    for queries in QUERIES, None:
        assert_array_equal(deepcopy(model).kneighbors(queries), model.kneighbors(queries))


def test_a_pickle_names_only_public_classes():
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(fitted_models()))}
    modules = {
        word for word in words if str(word).startswith(("mrknn", "sklearn", "scipy", "numba"))
    }
    assert modules == {"mrknn"}


def test_a_newer_format_is_refused():
    state = {**MRKNNClassifier().__getstate__(), "_format": FORMAT + 1}
    with pytest.raises(ValueError, match="Upgrade mrknn"):
        MRKNNClassifier().__setstate__(state)
