"""Labels of every type come back as they went in."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.exceptions import DataConversionWarning

from mrknn import MRKNNClassifier
from mrknn.prediction.labels import encode_labels

ROWS = np.arange(4.0)[:, None]
rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    "labels",
    [
        [3, -1, 3, 0],
        [True, False, False, True],
        [2.0, -0.0, 0.0, 1e15],
        ["007", "7", "", "ünï"],
        np.array(["b", "a", "ab", "b"], object),
        np.array([2**64 - 1, 0, 2**63, 2**64 - 2], np.uint64),
        np.array([-128, 127, 0, 0], np.int8),
        np.array([1, 256, 2, 1], ">i4"),
        np.array([5, 0, 6, 0, 5, 0, 7, 0])[::2],
        np.array(["2020", "2019", "2020", "2021"], "datetime64[D]"),
        pd.Series(["b", "a", "b", "c"]),
        pd.Series(["b", "a", "b", "c"], dtype="category"),
        pd.Series([4, 2, 4, 9], dtype="category", index=[9, 8, 7, 6]),
        pd.Series([True, False, True, True], dtype="boolean"),
        pd.Series([2**62, 2**62 + 1, 0, 0], dtype="Int64"),
    ],
    ids=str,
)
def test_labels_come_back(labels):
    model = MRKNNClassifier(1).fit(ROWS, labels)
    assert_array_equal(model.predict(ROWS), np.asarray(labels), strict=True)
    assert_array_equal(model.classes_, np.unique(np.asarray(labels)))
    assert model.score_all_k(ROWS, labels).tolist() == [1]


@pytest.mark.parametrize("n_classes", [1, 2, 256, 257, 3000])
@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, "U5", "U6", "S7", object])
def test_encoding_matches_a_sort(n_classes, dtype):
    labels = rng.permutation(np.resize(np.arange(n_classes) * 7 - 50, 6000)).astype(dtype)
    for found, expected in zip(
        encode_labels(labels), np.unique(labels, return_inverse=True), strict=True
    ):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("n_classes", [3, 200, 300])
@pytest.mark.parametrize("n_objects", [1, 2, 50])
def test_equal_strings_in_many_objects_are_one_class(n_classes, n_objects, monkeypatch):
    monkeypatch.setattr("mrknn.jit.workers.SHORTEST_TASK_NS", 1000)
    names = np.array([f"c{code % n_classes}" for code in range(n_classes * n_objects)], object)
    labels = rng.choice(names, 12_000)[::2]
    expected = np.unique(labels, return_inverse=True)
    for found, wanted in zip(encode_labels(labels, n_jobs=2), expected, strict=True):
        assert_array_equal(found, wanted)


def test_more_classes_than_a_byte_holds():
    rows, labels = np.arange(900.0)[:, None], np.arange(900) // 3
    model = MRKNNClassifier(1, class_weight="balanced").fit(rows, labels)
    assert_array_equal(model.predict(rows), labels)
    assert model.predict_proba(rows[-1:]).argmax() == 299


def test_a_column_of_labels_is_flattened_with_a_warning():
    with pytest.warns(DataConversionWarning):
        model = MRKNNClassifier(1).fit(ROWS, pd.DataFrame({"y": list("abab")}))
    assert model.predict(ROWS).tolist() == list("abab")


@pytest.mark.parametrize("convert", [csr_array, lambda y: pd.DataFrame(y, dtype="Int64")])
def test_several_outputs_in_other_containers(convert):
    labels = np.array([[1, 0], [0, 1], [1, 1], [0, 0]])
    predicted = MRKNNClassifier(1).fit(ROWS, convert(labels)).predict(ROWS)
    assert_array_equal(predicted, labels, strict=True)


def test_an_unseen_class_is_a_miss_but_another_type_is_an_error():
    model = MRKNNClassifier(1).fit(ROWS, [0, 1, 1, 0])
    assert model.score_all_k(ROWS, [0.0, 1.0, 5.0, 0.0]).tolist() == [0.75]
    with pytest.raises(ValueError, match="string and number"):
        model.score_all_k(ROWS, list("0110"))


@pytest.mark.parametrize(
    "labels, message",
    [
        ([0.5, 1, 2, 3], "Unknown label type"),
        ([0, 1, np.nan, 1], "NaN"),
        (pd.Series([1, 2, None, 1], dtype="Int64"), "NaN"),
        (pd.Series(["a", None, "b", "a"]), "NaN"),
        (pd.Series(["a", None, "b", "a"], dtype=object), "NaN"),
        (pd.Series(["a", None, "b", "a"], dtype="category"), "NaN"),
        (np.array(["a", None, "b", "a"], object), "none missing"),
        (np.array(["a", 1, "b", "a"], object), "all strings or all numbers"),
        ([0, 1, 1], "inconsistent numbers of samples"),
        (None, "requires y"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        MRKNNClassifier(1).fit(ROWS, labels)
