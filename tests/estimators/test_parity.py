"""On data without ties, every metric, weighting and shape agrees with scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context, neighbors
from sklearn.metrics import DistanceMetric, pairwise_distances

from mrknn import MRKNNClassifier, MRKNNRegressor, MRKNNTransformer

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")

rng = np.random.default_rng(0)
ROWS, QUERIES = rng.normal(size=(300, 6)), rng.normal(size=(25, 6))
LABELS = rng.integers(3, size=300)
COVARIANCE, FACTORS = np.cov(ROWS.T), rng.uniform(0.5, 2, 6)
BOOLEAN = [
    "dice",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalmichener",
    "sokalsneath",
    "yule",
]
ALL_NAMES = sorted({name for names in neighbors.VALID_METRICS.values() for name in names})


def scaled_gap(left, right, power=1):
    return np.abs((left - right) * FACTORS).sum() ** power


NEEDED = {
    "seuclidean": {"V": FACTORS},
    "mahalanobis": {"VI": np.linalg.inv(COVARIANCE)},
    "pyfunc": {"func": scaled_gap},
}
WEIGHTS = ["uniform", "distance", None, lambda found: np.exp(-found)]


def data_for(metric):
    if metric == "haversine":
        return ROWS[:, :2] / 3, QUERIES[:, :2] / 3
    if metric == "precomputed":
        return pairwise_distances(ROWS), pairwise_distances(QUERIES, ROWS)
    if metric == "nan_euclidean":
        return np.where(ROWS > 1.5, np.nan, ROWS), np.where(QUERIES > 1.5, np.nan, QUERIES)
    if metric in (*BOOLEAN, "hamming"):
        bits = np.random.default_rng(1).random((325, 40)) < 0.4
        return bits[:300] * 2.0, bits[300:] * 2.0
    return ROWS, QUERIES


def assert_same_neighbors(rows, queries, **parameters):
    ours = MRKNNClassifier(**parameters).fit(rows, LABELS)
    theirs = neighbors.KNeighborsClassifier(**parameters).fit(rows, LABELS)
    for asked in queries, None:
        (distances, indices), expected = ours.kneighbors(asked), theirs.kneighbors(asked, 6)
        assert_allclose(distances, expected[0][:, :5], rtol=1e-7)
        steps = np.diff(expected[0], prepend=-1) > 1e-9
        is_untied = steps[:, 1:] & steps[:, :-1]
        assert_array_equal(indices[is_untied], expected[1][:, :5][is_untied])
    split = MRKNNClassifier(n_partitions=7, **parameters).fit(rows, LABELS)
    assert_array_equal(split.kneighbors(queries), ours.kneighbors(queries))
    assert_array_equal(split.kneighbors(queries[3:4]), np.array(ours.kneighbors(queries))[:, 3:4])


@pytest.mark.parametrize("metric", ALL_NAMES)
def test_every_named_metric(metric):
    assert_same_neighbors(*data_for(metric), metric=metric, metric_params=NEEDED.get(metric))


@pytest.mark.parametrize(
    "parameters",
    [
        *({"p": p} for p in (0.5, 1, 1.5, 3, np.inf)),
        *({"p": p, "metric_params": {"w": FACTORS}} for p in (1, 2, 3)),
        {"p": None, "metric_params": {"p": 4}},
        {"metric": "mahalanobis", "metric_params": {"V": COVARIANCE}},
        {"metric": "correlation", "metric_params": {"w": FACTORS}},
        {"metric": scaled_gap},
        {"metric": scaled_gap, "metric_params": {"power": 0.5}},
    ],
)
def test_metric_parameters(parameters):
    assert_same_neighbors(ROWS, QUERIES, **parameters)


@pytest.mark.parametrize(
    "params", [{"missing_values": -9}, {"missing_values": -9, "squared": True}]
)
def test_another_mark_for_missing_values(params):
    rows, queries = (np.nan_to_num(part, nan=-9) for part in data_for("nan_euclidean"))
    assert_same_neighbors(rows, queries, metric="nan_euclidean", metric_params=params)


def test_distance_metric_object():
    metric = DistanceMetric.get_metric("minkowski", p=3)
    ours = MRKNNRegressor(metric=metric).fit(ROWS, LABELS)
    theirs = neighbors.KNeighborsRegressor(p=3).fit(ROWS, LABELS)
    assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES))


@pytest.mark.parametrize(
    "metric, given",
    [("seuclidean", {"V": ROWS.var(axis=0, ddof=1)}), ("mahalanobis", NEEDED["mahalanobis"])],
)
def test_missing_variances_come_from_all_the_training_rows(metric, given):
    ours = MRKNNClassifier(metric=metric, n_partitions=9).fit(ROWS, LABELS)
    theirs = neighbors.KNeighborsClassifier(metric=metric, metric_params=given).fit(ROWS, LABELS)
    assert_allclose(ours.kneighbors(QUERIES), theirs.kneighbors(QUERIES))


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_sparse_rows(metric):
    rows, queries = (csr_array(part * (np.abs(part) > 0.2)) for part in (ROWS, QUERIES))
    assert_same_neighbors(rows, queries, metric=metric)


def test_precomputed_graph():
    graph = neighbors.KNeighborsTransformer(n_neighbors=9).fit(ROWS)
    assert_same_neighbors(graph.transform(ROWS), graph.transform(QUERIES), metric="precomputed")


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "labels",
    [
        LABELS,
        np.column_stack([LABELS, LABELS[::-1] % 2 + 7]),
        np.eye(3, dtype=int)[LABELS],
        np.array([["x", "u"], ["y", "v"], ["z", "u"]])[LABELS],
    ],
    ids=["one output", "two outputs", "multilabel", "two text outputs"],
)
def test_classifier(labels, weights):
    ours = MRKNNClassifier(6, weights=weights).fit(ROWS, labels)
    theirs = neighbors.KNeighborsClassifier(6, weights=weights, algorithm="brute").fit(ROWS, labels)
    if labels.ndim == 2:
        theirs.set_params(algorithm="kd_tree").fit(ROWS, labels)
    for name in "classes_", "outputs_2d_", "n_samples_fit_", "n_features_in_", "effective_metric_":
        np.testing.assert_equal(getattr(ours, name), getattr(theirs, name))
    assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES), strict=True)
    assert_array_equal(ours.predict_all_k(QUERIES)[:, -1], theirs.predict(QUERIES))
    found, expected = ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES)
    assert type(found) is type(expected)
    for shares, expected_shares in zip(found, expected, strict=True):
        assert_allclose(shares, expected_shares)


@pytest.mark.parametrize("labels", [LABELS, np.eye(3, dtype=int)[LABELS]])
def test_scores_with_sample_weights(labels):
    row_weights = np.random.default_rng(2).random(300)
    scores = MRKNNClassifier(max_k=4).fit(ROWS, labels).score_all_k(None, labels, row_weights)
    for k, score in enumerate(scores, 1):
        theirs = neighbors.KNeighborsClassifier(k, algorithm="kd_tree").fit(ROWS, labels)
        assert score == pytest.approx(theirs.score(None, labels, row_weights))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("targets", [ROWS[:, 0], ROWS[:, :1], ROWS[:, :3], LABELS])
def test_regressor(targets, weights):
    ours = MRKNNRegressor(max_k=4, weights=weights).fit(ROWS, targets)
    theirs = neighbors.KNeighborsRegressor(weights=weights).fit(ROWS, targets)
    assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES), strict=True)
    by_k, scores = ours.predict_all_k(None), ours.score_all_k(None, targets)
    for k in range(1, 5):
        assert_allclose(by_k[:, k - 1], theirs.set_params(n_neighbors=k).predict(None))
        assert scores[k - 1] == pytest.approx(theirs.score(None, targets))


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_transformer(mode):
    ours, theirs = MRKNNTransformer(mode=mode), neighbors.KNeighborsTransformer(mode=mode)
    for method, arguments in [
        ("fit_transform", [ROWS]),
        ("transform", [QUERIES]),
        ("kneighbors_graph", [None, 3, mode]),
    ]:
        found, expected = (getattr(model, method)(*arguments) for model in (ours, theirs))
        assert (type(found), found.shape) == (type(expected), expected.shape)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.data, expected.data)
    assert ours.get_feature_names_out()[-1] == "mrknntransformer299"


@pytest.mark.parametrize("metric", ["euclidean", "precomputed", "nan_euclidean"])
@pytest.mark.parametrize("name", ["Classifier", "Regressor", "Transformer"])
def test_tags_and_routing(name, metric):
    ours = globals()[f"MRKNN{name}"](metric=metric)
    theirs = getattr(neighbors, f"KNeighbors{name}")(metric=metric)
    assert ours.get_params().items() >= theirs.get_params().items()
    for group in "input_tags", "estimator_type", "classifier_tags", "transformer_tags":
        assert getattr(ours.__sklearn_tags__(), group) == getattr(theirs.__sklearn_tags__(), group)
    with config_context(enable_metadata_routing=True):
        routing, expected = ours.get_metadata_routing(), theirs.get_metadata_routing()
        assert routing.score.requests == expected.score.requests
