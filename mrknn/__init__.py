"""Fast, exact k-nearest-neighbour estimators over a pluggable MapReduce engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrknn.estimators.classifier import MRKNNClassifier

__version__ = "0.1.0"
__all__ = ["MRKNNClassifier"]

# Imported on first use: cluster tasks and `mrknn --help` must not pay for scikit-learn.
_HOMES = {
    "MRKNNClassifier": "mrknn.estimators.classifier",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mrknn' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
