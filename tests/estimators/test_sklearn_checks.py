"""scikit-learn's own checks of an estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from mrknn import MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNTransformer


@parametrize_with_checks(
    [
        MRKNNClassifier(),
        MRKNNClassifier(metric="precomputed"),
        MRKNNClassifierCV(),
        MRKNNClassifierCV(cv=2),
        MRKNNRegressor(),
        MRKNNTransformer(),
    ]
)
def test_check(estimator, check):
    check(estimator)
