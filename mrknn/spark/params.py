"""The stages' parameters, which have the estimators' names."""

import os
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters

from mrknn.prediction.question import TIES
from mrknn.prediction.weights import WEIGHT_NAMES
from mrknn.search.method import ALGORITHMS
from mrknn.tables.encode.encoder import SCALES

# These change only what a model is asked, so one fit serves all their values.
QUESTION = "n_neighbors", "max_k", "weights", "ties"
# With those, these are the parameters of the estimator that `mrknn.load` returns.
SEARCH = "scale", "metric", "p", "metric_params", "algorithm", "n_partitions"
DEFAULTS: dict[str, Any] = {}


def _count(value: Any) -> int:
    if not isinstance(value, Integral) or value <= 0:
        raise TypeError(f"Expected a whole number above 0. Got {value!r}.")
    return int(value)


def _names(value: Any) -> str | list[str]:
    return value if isinstance(value, str) else TypeConverters.toListString(value)


def _lists(value: Any) -> dict[str, Any]:
    """Return a dict that JSON can hold."""
    return {name: getattr(part, "tolist", lambda p=part: p)() for name, part in dict(value).items()}


def _param(name: str, default: Any, kind: Callable[[Any], Any] | tuple[str, ...], doc: str) -> Any:
    def convert(value: Any) -> Any:
        if value is None and default is None:
            return None
        if not isinstance(kind, tuple):
            return kind(value)
        if not (isinstance(value, str) and value in kind):
            raise TypeError(f"Expected one of {kind}. Got {value!r}.")
        return value

    DEFAULTS[name] = default
    return Param(Params._dummy(), name, doc, convert)


_text = TypeConverters.toString


class NeighborsParams(Params):
    """The parameters of every stage. They are given by keyword."""

    n_neighbors = _param("n_neighbors", 5, _count, "The K of the prediction.")
    max_k = _param("max_k", None, _count, "If set, adds the predictions for each K up to it.")
    weights = _param("weights", "uniform", WEIGHT_NAMES, "How much each neighbour counts.")
    ties = _param("ties", "share", TIES, "Who gets the places for which rows tie.")
    scale = _param("scale", None, SCALES, "If set, features are scaled, and may be text or null.")
    metric = _param("metric", "minkowski", _text, "The name of the metric.")
    p = _param("p", 2.0, TypeConverters.toFloat, "The power of the Minkowski metric.")
    metric_params = _param("metric_params", None, _lists, "The metric's other parameters.")
    algorithm = _param("algorithm", "auto", ALGORITHMS, "A hint that never changes a result.")
    n_partitions = _param(
        "n_partitions", None, _count, "The parts of the model. With several, queries are routed."
    )
    features_col = _param(
        "features_col", "features", _names, "A list of columns, or one vector or array column."
    )
    label_col = _param("label_col", "label", _text, "The column to learn.")
    weight_col = _param("weight_col", None, _text, "The column of each training row's weight.")
    prediction_col = _param("prediction_col", "prediction", _text, "The prediction's column.")
    predictions_col = _param("predictions_col", "predictions", _text, "The column for every K.")
    shared_folder = _param(
        "shared_folder", None, os.fspath, "A folder that the driver and executors have mounted."
    )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{param.name: DEFAULTS[param.name] for param in self.params})
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        """Set parameters by name."""
        if unknown := params.keys() - {param.name for param in self.params}:
            raise TypeError(f"{type(self).__name__} has no parameter {min(unknown)!r}.")
        for name, value in params.items():
            try:
                self.set(self.getParam(name), value)
            except (TypeError, ValueError) as error:
                raise ValueError(f"The {name!r} parameter cannot be used. {error}") from None
        return self

    def _values(self, *names: str) -> dict[str, Any]:
        return {name: self.getOrDefault(name) for name in names if self.hasParam(name)}


class VoteParams(NeighborsParams):
    """The parameters of a classifier."""

    class_weight = _param("class_weight", None, ("balanced",), "Evens out the classes' votes.")
    probability_col = _param(
        "probability_col", "probability", _text, "The column of vote shares, or '' for none."
    )
