"""Fast, exact k-nearest-neighbour estimators over a pluggable MapReduce engine."""

from typing import TYPE_CHECKING

from mrknn.lazy import lazy_names

if TYPE_CHECKING:
    from mrknn.estimators.bootstrap import Bootstrap
    from mrknn.estimators.classifier import MRKNNClassifier
    from mrknn.estimators.classifier_cv import MRKNNClassifierCV
    from mrknn.estimators.display import KCurveDisplay
    from mrknn.estimators.regressor import MRKNNRegressor
    from mrknn.estimators.transformer import MRKNNTransformer
    from mrknn.estimators.warming import warm

__version__ = "0.1.0"
__all__ = [
    "Bootstrap",
    "KCurveDisplay",
    "MRKNNClassifier",
    "MRKNNClassifierCV",
    "MRKNNRegressor",
    "MRKNNTransformer",
    "warm",
]

_HOMES = {
    "Bootstrap": "estimators.bootstrap",
    "KCurveDisplay": "estimators.display",
    "MRKNNClassifier": "estimators.classifier",
    "MRKNNClassifierCV": "estimators.classifier_cv",
    "MRKNNRegressor": "estimators.regressor",
    "MRKNNTransformer": "estimators.transformer",
    "warm": "estimators.warming",
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
