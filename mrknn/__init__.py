"""Fast, exact k-nearest-neighbour estimators over a pluggable MapReduce engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrknn.estimators.bootstrap import Bootstrap
    from mrknn.estimators.classifier import MRKNNClassifier
    from mrknn.estimators.classifier_cv import MRKNNClassifierCV
    from mrknn.estimators.display import KCurveDisplay
    from mrknn.estimators.regressor import MRKNNRegressor
    from mrknn.estimators.transformer import MRKNNTransformer

__version__ = "0.1.0"
__all__ = [
    "Bootstrap",
    "KCurveDisplay",
    "MRKNNClassifier",
    "MRKNNClassifierCV",
    "MRKNNRegressor",
    "MRKNNTransformer",
]

# Imported on first use: cluster tasks and `mrknn --help` must not pay for scikit-learn.
_HOMES = {
    "Bootstrap": "mrknn.estimators.bootstrap",
    "KCurveDisplay": "mrknn.estimators.display",
    "MRKNNClassifier": "mrknn.estimators.classifier",
    "MRKNNClassifierCV": "mrknn.estimators.classifier_cv",
    "MRKNNRegressor": "mrknn.estimators.regressor",
    "MRKNNTransformer": "mrknn.estimators.transformer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mrknn' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
