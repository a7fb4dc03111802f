"""Fast, exact k-nearest-neighbour estimators over a pluggable MapReduce engine."""

from typing import TYPE_CHECKING

from mrknn.lazy import lazy_names

if TYPE_CHECKING:
    from mrknn.estimators.classifier import MRKNNClassifier
    from mrknn.estimators.imputer import MRKNNImputer
    from mrknn.estimators.regressor import MRKNNRegressor
    from mrknn.estimators.stored import load
    from mrknn.estimators.transformer import MRKNNTransformer
    from mrknn.estimators.tuning.bootstrap import Bootstrap
    from mrknn.estimators.tuning.classifier_cv import MRKNNClassifierCV
    from mrknn.estimators.tuning.display import KCurveDisplay
    from mrknn.estimators.tuning.regressor_cv import MRKNNRegressorCV
    from mrknn.estimators.warming import warm

__version__ = "0.2.0"
__all__ = [
    "Bootstrap",
    "KCurveDisplay",
    "MRKNNClassifier",
    "MRKNNClassifierCV",
    "MRKNNImputer",
    "MRKNNRegressor",
    "MRKNNRegressorCV",
    "MRKNNTransformer",
    "load",
    "warm",
]

_HOMES = {
    "Bootstrap": "estimators.tuning.bootstrap",
    "KCurveDisplay": "estimators.tuning.display",
    "MRKNNClassifier": "estimators.classifier",
    "MRKNNClassifierCV": "estimators.tuning.classifier_cv",
    "MRKNNImputer": "estimators.imputer",
    "MRKNNRegressor": "estimators.regressor",
    "MRKNNRegressorCV": "estimators.tuning.regressor_cv",
    "MRKNNTransformer": "estimators.transformer",
    "load": "estimators.stored",
    "warm": "estimators.warming",
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
