"""Check labels and class weights as scikit-learn does, without sorting the labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import column_or_1d, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from mrknn.prediction.labels import Codes, encode_labels

ClassWeight = dict[Any, float] | list[dict[Any, float]] | str | None


def _plain_column(series: Any) -> NDArray[Any]:
    if series.dtype.kind == "O":
        # This makes a Python string for each class, not for each row, and finds the gaps.
        codes, labels = series.factorize()
        if not (codes < 0).any():
            return np.asarray(labels).take(codes)
    elif not series.hasnans:
        return np.asarray(series)
    raise ValueError("Input y contains NaN.")


def plain_targets(y: Any) -> Any:
    """Return as a plain array the targets that scikit-learn would refuse, or turn to floats."""
    if issparse(y):
        return y.toarray()
    if isinstance(y, np.ndarray) and y.dtype.kind == "T":
        return y.astype(object)
    if not hasattr(y, "iloc"):
        return y
    if y.ndim == 1:
        return _plain_column(y)
    columns = [_plain_column(column) for _, column in y.items()]
    is_text = {column.dtype.kind in "OU" for column in columns}
    return np.column_stack(columns) if len(is_text) == 1 else np.asarray(y)


def encode_outputs(
    labels: NDArray[Any], n_jobs: int | None = 1
) -> tuple[list[NDArray[Any]], list[Codes]]:
    """Return each output's classes and class numbers."""
    if labels.shape[1:] == (1,):
        labels = column_or_1d(labels, warn=True)
    outputs = [encode_labels(column, n_jobs) for column in labels.reshape(len(labels), -1).T]
    for classes, _ in outputs:
        if classes.dtype.kind not in "biuU":
            # Repeated, since scikit-learn warns of labels that are mostly distinct.
            check_classification_targets(np.tile(classes, 2))
    return [classes for classes, _ in outputs], [codes for _, codes in outputs]


def resolve_class_weight(class_weight: ClassWeight, classes: list[NDArray[Any]]) -> list[Any]:
    """Return for each output None, "balanced", or an array with a weight for each class."""
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return [class_weight] * len(classes)
    tables = class_weight if isinstance(class_weight, list) else [class_weight]
    if len(tables) != len(classes) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(
            "The 'class_weight' parameter must be None, 'balanced', a dict, or for several outputs "
            f"a list with a dict for each. Got {class_weight!r} for {len(classes)} output(s)."
        )
    resolved = [
        compute_class_weight(table, classes=labels, y=labels)
        for table, labels in zip(tables, classes, strict=True)
    ]
    if not all(((weights >= 0) & np.isfinite(weights)).all() for weights in resolved):
        raise ValueError(f"Class weights must be finite and not negative. Got {class_weight!r}.")
    return resolved
