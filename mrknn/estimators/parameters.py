"""Checks of the parameters that the estimators share."""

from numbers import Integral, Real
from typing import Any

from sklearn.utils import check_scalar

from mrknn.prediction.question import TIES
from mrknn.prediction.weights import check_weights
from mrknn.search.method import ALGORITHMS
from mrknn.tables.encode.encoder import SCALES


def check_option(value: Any, name: str, options: tuple[Any, ...]) -> None:
    """Raise ValueError unless a parameter is one of a few strings, or None if that is listed."""
    if not (value is None or isinstance(value, str)) or value not in options:
        raise ValueError(f"The {name!r} parameter must be one of {options}. Got {value!r} instead.")


def check_k(k: Any, name: str = "n_neighbors") -> int:
    """Return a number of neighbours, having checked it as scikit-learn does."""
    if not isinstance(k, Integral):
        raise TypeError(f"{name} does not take {type(k)} value, enter integer value")
    if k <= 0:
        raise ValueError(f"Expected {name} > 0. Got {k}")
    return int(k)


def check_parameters(parameters: dict[str, Any]) -> None:
    """Check whichever of the shared parameters an estimator has."""
    for name, value in parameters.items():
        if name == "algorithm":
            check_option(value, name, ALGORITHMS)
        elif name == "ties":
            check_option(value, name, TIES)
        elif name == "scale":
            check_option(value, name, (None, *SCALES))
        elif value is None:
            continue
        elif name in ("n_neighbors", "max_k"):
            check_k(value, name)
        elif name in ("leaf_size", "n_partitions"):
            check_scalar(value, name, Integral, min_val=1)
        elif name == "verbose":
            check_scalar(value, name, Integral, min_val=0)
        elif name == "p":
            check_scalar(value, name, Real, min_val=0, include_boundaries="neither")
        elif name == "n_jobs" and check_scalar(value, name, Integral) == 0:
            raise ValueError("n_jobs == 0 has no meaning. Use None or -1 for every core.")
        elif name == "weights":
            check_weights(value)
        elif name == "metric_params" and not isinstance(value, dict):
            raise TypeError(f"metric_params must be a dict or None. Got {value!r} instead.")
