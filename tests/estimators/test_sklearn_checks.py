"""scikit-learn's own checks of an estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from mrknn import (
    MRKNNClassifier,
    MRKNNClassifierCV,
    MRKNNImputer,
    MRKNNRegressor,
    MRKNNRegressorCV,
    MRKNNTransformer,
)

REPEATS = {
    f"check_sample_weight_equivalence_on_{form}_data": (
        "A weight multiplies a row's vote, whereas its copies would take other neighbours' places."
    )
    for form in ("dense", "sparse")
}


def expected_failures(estimator):
    is_tuned = isinstance(estimator, MRKNNClassifierCV | MRKNNRegressorCV)
    return own_failures(estimator) | ({} if is_tuned else REPEATS)


def own_failures(estimator):
    if isinstance(estimator, MRKNNClassifierCV):
        return {
            "check_class_weight_classifiers": (
                "It wants a heavy class to win 87% of the time. That class loses only where it has "
                "no neighbour, so the most accurate K, which is the one chosen, is a small one."
            )
        }
    if estimator.metric == "precomputed":
        return {
            "check_classifiers_one_label_sample_weights": "Distances cannot have weights of 0.",
            "check_estimators_nan_inf": "Its NaN queries have the wrong width, which is named.",
        }
    return {}


@parametrize_with_checks(
    [
        MRKNNClassifier(),
        MRKNNClassifier(metric="precomputed"),
        MRKNNClassifierCV(),
        MRKNNClassifierCV(cv=2),
        MRKNNClassifier(scale="minmax", feature_weights="auto"),
        MRKNNRegressor(),
        MRKNNRegressorCV(),
        MRKNNTransformer(),
        MRKNNTransformer(radius=1.5),
        MRKNNImputer(),
    ],
    expected_failed_checks=expected_failures,
)
def test_check(estimator, check):
    check(estimator)
