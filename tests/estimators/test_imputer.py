"""The imputer gives `KNNImputer`'s values wherever no donors tie."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import KNNImputer

import mrknn
from mrknn import MRKNNImputer
from mrknn.backends import Backend
from mrknn.prediction.model import Model

SHAPE = 400, 8


def clustered(rng, points):
    """A whole cluster lacks two features, so none of its rows' neighbours is a donor."""
    points[::2] += 50
    return (rng.random(SHAPE) < 0.03) | (points[:, :1] > 25) & (np.arange(8) > 5)


def with_blank_rows(rng, _):
    return (rng.random(SHAPE) < 0.1) | (rng.random((SHAPE[0], 1)) < 0.1)


def disjoint(rng, _):
    """Most rows have one half of the features, and so no distance to those with the other."""
    gaps = (np.arange(8) < 4) ^ (rng.random((SHAPE[0], 1)) < 0.5)
    gaps[:3, 1:5] = False
    return gaps


GAPS = {
    "few": lambda rng, _: rng.random(SHAPE) < 0.05,
    "many": lambda rng, _: rng.random(SHAPE) < 0.6,
    "scarce": lambda rng, _: rng.random(SHAPE) < [0, 0, 0.1, 0.1, 0.7, 0.9, 0.992, 1],
    "clustered": clustered,
    "blank rows": with_blank_rows,
    "disjoint": disjoint,
    "none": lambda *_: False,
}


def tables(kind="few", marker=np.nan):
    rng = np.random.default_rng(0)
    points = rng.normal(size=SHAPE)
    return np.split(np.where(GAPS[kind](rng, points), marker, points), [300])


def assert_as_scikit_learn(rows, queries, tolerance=1e-6, **parameters):
    ours, theirs = MRKNNImputer(**parameters).fit(rows), KNNImputer(**parameters).fit(rows)
    filled, expected = ours.transform(queries), theirs.transform(queries)
    assert filled.dtype == expected.dtype
    assert_allclose(filled, expected, atol=tolerance)
    return ours, theirs


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("kind", GAPS)
def test_every_pattern_of_gaps(kind, weights):
    rows, queries = tables(kind)
    assert_as_scikit_learn(rows, queries, weights=weights)
    assert_as_scikit_learn(rows, rows, weights=weights, n_neighbors=2)


@pytest.mark.parametrize("marker", [np.nan, 0, -0.1])
@pytest.mark.parametrize("keep", [False, True])
def test_markers_indicators_and_empty_features(marker, keep):
    rows, queries = (part.astype(np.float32) for part in tables("scarce", marker))
    queries[0, 7], queries[1, 0] = 3, marker
    parameters = {"missing_values": marker, "add_indicator": True, "keep_empty_features": keep}
    ours, theirs = assert_as_scikit_learn(rows, queries, 1e-5, **parameters)
    assert_array_equal(ours.indicator_.features_, theirs.indicator_.features_)
    # scikit-learn keeps an empty feature, but leaves out its name.
    names = theirs.get_feature_names_out().tolist()
    assert ours.get_feature_names_out().tolist() == names[:7] + ["x7"] * keep + names[7:]


@pytest.mark.parametrize("marker", [np.nan, -1])
def test_a_function_as_the_metric(marker):
    def metric(left, right, *, missing_values):
        gaps = np.where((left == missing_values) | (right == missing_values), np.nan, left - right)
        return np.nansum(np.abs(gaps))

    rows, queries = tables("few", marker)
    assert_as_scikit_learn(rows[:60], queries[:30], metric=metric, missing_values=marker)


def test_tied_donors_go_by_row_and_offsets_lose_nothing():
    rows = [[1.7e9 + 3, 1], [1.7e9 - 1, 2], [1.7e9 + 1, 4], [1.7e9, np.nan]]
    assert MRKNNImputer(n_neighbors=1).fit_transform(rows)[3, 1] == 2


def test_a_row_is_searched_for_once(monkeypatch):
    counts, batches = [], Model.batches
    monkeypatch.setattr(
        Model, "batches", lambda *args: counts.append(len(args[1])) or batches(*args)
    )
    rows, _ = tables()
    MRKNNImputer().fit_transform(rows)
    assert counts == [np.isnan(rows).any(axis=1).sum()]


def test_partitions_batches_and_saving_change_no_bit(tmp_path, monkeypatch):
    rows, queries = tables("clustered")
    expected = MRKNNImputer(add_indicator=True).fit(rows).transform(queries)
    monkeypatch.setattr(Backend, "batch_bytes", 10_000)
    model = MRKNNImputer(add_indicator=True, n_partitions=3).fit(np.asfortranarray(rows))
    model.save(tmp_path / "model")
    for twin in model, pickle.loads(pickle.dumps(model)), mrknn.load(tmp_path / "model"):
        assert_array_equal(twin.transform(queries), expected)


def test_frames_in_and_out():
    frame = pd.DataFrame({"a": [1, 2, 4], "b": [10, pd.NA, 30]}, [7, 8, 9], dtype="Int64")
    model = MRKNNImputer(missing_values=pd.NA, n_neighbors=1, add_indicator=True)
    filled = model.set_output(transform="pandas").fit_transform(frame)
    assert filled.loc[8].to_dict() == {"a": 2, "b": 10, "missingindicator_b": 1}


@pytest.mark.parametrize("copy", [True, False])
def test_the_input_is_filled_only_if_asked(copy):
    rows, _ = tables()
    expected = MRKNNImputer().fit_transform(rows)
    assert_array_equal(MRKNNImputer(copy=copy).fit_transform(rows), expected)
    assert np.isnan(rows).any() == copy


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"metric": "euclidean"}, "'metric' parameter"),
        ({"missing_values": "?"}, "must be a number"),
        ({"missing_values": -1}, "contains NaN"),
        ({"n_neighbors": None}, "n_neighbors"),
        ({"weights": np.zeros_like}, "zero weights"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MRKNNImputer(**parameters).fit_transform(tables()[0])
