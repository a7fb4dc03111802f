"""Bad input gets an error that names the cause."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError

from mrknn import MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNTransformer

ROWS = np.random.default_rng(0).random((400, 3))
LABELS = np.arange(400) % 2
ESTIMATORS = [MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNTransformer]


@pytest.mark.parametrize(
    "parameters, message",
    [
        ({"n_neighbors": 0}, "n_neighbors > 0"),
        ({"n_neighbors": 2.5}, "enter integer value"),
        ({"max_k": -1}, "max_k > 0"),
        ({"weights": "nearest"}, "'weights' parameter"),
        ({"weights": ["uniform"]}, "'weights' parameter"),
        ({"class_weight": "even"}, "'class_weight' parameter"),
        ({"class_weight": [{0: 1}, {0: 1}]}, "a dict for each"),
        ({"class_weight": {0: -1}}, "not negative"),
        ({"class_weight": {"0": 3}}, "not in class_weight"),
        ({"metric": "euclid"}, "Unknown metric 'euclid'"),
        ({"metric": None}, "Unknown metric None"),
        ({"metric": "haversine"}, "2 dimensions"),
        ({"metric": "precomputed"}, "must be square"),
        ({"metric": "pyfunc"}, "'func'"),
        ({"metric_params": {"V": 1}}, "no parameter 'V'"),
        ({"metric_params": {"w": [1, 2]}}, "same size"),
        ({"metric_params": {"w": [1, -2, 1]}}, "non-negative"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 0, 1]}}, "above 0"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.ones((3, 3))}}, "inverted"),
        ({"metric": "mahalanobis", "metric_params": {"VI": np.eye(2)}}, r"shape \(3, 3\)"),
        ({"metric_params": [1]}, "must be a dict"),
        ({"p": 0}, "p == 0"),
        ({"p": np.nan}, "greater than 0"),
        ({"algorithm": "hnsw"}, "'algorithm' parameter"),
        ({"leaf_size": 0}, "leaf_size"),
        ({"backend": "mpi"}, "Unknown backend 'mpi'"),
        ({"n_partitions": 0}, "n_partitions"),
        ({"n_jobs": 0}, "n_jobs == 0"),
        ({"verbose": "yes"}, "verbose"),
    ],
    ids=str,
)
def test_bad_parameters_fail_in_fit(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MRKNNClassifier(**parameters).fit(ROWS, LABELS)


@pytest.mark.parametrize(
    "value, message", [(np.nan, "contains NaN"), (-np.inf, "infinity"), (1e200, "too large")]
)
@pytest.mark.parametrize(
    "parameters, convert",
    [
        ({"algorithm": "kd_tree"}, np.asarray),
        ({"algorithm": "brute"}, np.asarray),
        ({"metric": "cosine"}, np.ndarray.tolist),
        ({"metric": "canberra"}, np.asarray),
        ({"metric": "correlation"}, np.asarray),
        ({"metric": "jaccard"}, np.asarray),
        ({"metric": "seuclidean"}, np.asarray),
        ({"metric": "mahalanobis"}, np.asarray),
        ({"metric": "cosine"}, csr_array),
    ],
)
def test_bad_values(value, message, parameters, convert):
    spoilt = ROWS.copy()
    spoilt[-1, -1] = value
    model = MRKNNClassifier(**parameters).fit(convert(ROWS), LABELS)
    with pytest.raises(ValueError, match=message):
        model.predict(convert(spoilt))
    with pytest.raises(ValueError, match=message):
        model.fit(convert(spoilt), LABELS)
    with pytest.raises(NotFittedError):
        model.predict(convert(ROWS))


@pytest.mark.parametrize(
    "queries, message",
    [
        (ROWS[:, :2], "X has 2 features"),
        (csr_array(ROWS[:, :2]), "X has 2 features"),
        (ROWS[0], "Expected 2D array"),
        (ROWS[:0], "0 sample"),
        (ROWS[None], "dim 3"),
        (ROWS + 1j, "Complex"),
        ([["a", "b", "c"]], "strings"),
    ],
)
def test_bad_queries(queries, message):
    with pytest.raises(ValueError, match=message):
        MRKNNClassifier().fit(ROWS, LABELS).predict(queries)


def test_more_neighbours_than_rows():
    model = MRKNNClassifier(3, max_k=4).fit(ROWS[:3], LABELS[:3])
    with pytest.raises(ValueError, match="max_k <= n_samples_fit, but max_k = 4"):
        model.predict_all_k(ROWS)
    with pytest.raises(ValueError, match="n_neighbors < n_samples_fit"):
        model.predict(None)


@pytest.mark.parametrize(
    "weights, message",
    [
        (lambda found: found[:, 0], "shape"),
        (lambda found: found * np.nan, "returned NaN"),
        (np.zeros_like, "zero weights"),
        ("set too late to be checked by fit", "'weights' parameter"),
    ],
)
@pytest.mark.parametrize("kind", [MRKNNClassifier, MRKNNRegressor])
def test_bad_weights(kind, weights, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(ROWS, LABELS).set_params(weights=weights).predict(ROWS)


@pytest.mark.parametrize(
    "value, message", [(-1, "Negative"), (np.nan, "NaN"), (np.inf, "infinity")]
)
def test_bad_precomputed_distances(value, message):
    model = MRKNNClassifier(1, metric="precomputed").fit(1 - np.eye(2), [0, 1])
    with pytest.raises(ValueError, match=message):
        model.predict([[1, value]])


def test_a_metric_that_needs_dense_rows():
    with pytest.raises(ValueError, match="not valid for sparse input"):
        MRKNNClassifier(metric="canberra").fit(csr_array(ROWS), LABELS)


def test_a_corrupt_sparse_matrix():
    rows = csr_array(ROWS)
    model = MRKNNClassifier().fit(rows, LABELS)
    rows.indices[0] = 99
    with pytest.raises(ValueError, match="must be < 3"):
        model.predict(rows)


def test_answers_of_the_wrong_size():
    model = MRKNNClassifier().fit(ROWS, LABELS)
    for arguments in [(LABELS[1:],), (LABELS, np.ones(3))]:
        with pytest.raises(ValueError, match="inconsistent numbers"):
            model.score_all_k(ROWS, *arguments)
    with pytest.raises(ValueError, match="sum to zero"):
        model.score_all_k(ROWS, LABELS, np.zeros(400))
    with pytest.raises(ValueError, match="2 output"):
        model.score_all_k(ROWS, np.eye(2)[LABELS])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_query_method_needs_a_fit(kind):
    model = kind()
    names = "kneighbors", "kneighbors_graph", "predict_all_k", "predict_proba_all_k", "transform"
    for name in filter(dir(model).__contains__, names):
        with pytest.raises(NotFittedError):
            getattr(model, name)(ROWS)
