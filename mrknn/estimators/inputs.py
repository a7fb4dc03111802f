"""Check what `fit` is given besides its targets, and name the fix if it cannot be used."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from mrknn.search import Rows
from mrknn.tables.encode.frames import (
    CONTENTS,
    LARGEST_EXACT_INTEGER,
    Column,
    read_table,
    split_columns,
    title,
)
from mrknn.tables.errors import listed, quoted
from mrknn.tables.read.raw import Kind

FeatureWeights = ArrayLike | Mapping[Any, float] | str | None

# Rounding can merge, or reorder the distances of, values that are this many floats apart.
CLOSE_FLOATS = 4


def explain_table(X: Any, error: Exception) -> Exception:
    """Return an error that names `scale` if X needs it, or else the one that checking X gave."""
    with suppress(ValueError, TypeError):
        for place, column in enumerate(read_table(X).columns):
            if column.kind != Kind.NUMBER:
                return ValueError(
                    f"Column {title(column.name, place)} holds {CONTENTS[column.kind]}. To read X "
                    f"as a table, pass scale='minmax' or scale='standard'. ({error})"
                )
    return error


def check_numbers(X: Any, rows: Rows) -> None:
    """Raise ValueError if X holds text, or whole numbers or times that float64 would blur.

    `rows` is X as scikit-learn checked it, which lets an Arrow table's text through.
    """
    if not isinstance(rows, np.ndarray) or rows.itemsize < 8:
        return
    if rows.dtype.kind in "OmM":
        X = rows = rows.astype(np.float64 if rows.dtype.kind == "O" else np.int64)
    if not any(getattr(dtype, "kind", "i") in "iu" for dtype in getattr(X, "dtypes", [rows.dtype])):
        return
    if not (rows.max() > LARGEST_EXACT_INTEGER or rows.min() < -LARGEST_EXACT_INTEGER):
        return
    names, columns = split_columns(X if hasattr(X, "dtypes") else rows)
    for place, values in enumerate(map(np.unique, columns)):
        if values.dtype.kind in "iu":
            spacing = np.spacing(np.abs(values[1:], dtype=np.float64))
            are_close = np.diff(values).astype(np.uint64) < CLOSE_FLOATS * spacing
            if (are_close & (spacing > 1)).any():
                name = names[place] if names else None
                raise ValueError(
                    f"Column {title(name, place)} holds whole numbers too large "
                    "for float64 to keep apart, such as timestamps in nanoseconds. Subtract the "
                    "smallest from them all, or pass scale='minmax' or scale='standard'."
                )


def _check_factors(values: Any, name: str, size: int, of_what: str) -> NDArray[np.float64]:
    try:
        factors = check_array(
            values, ensure_2d=False, dtype=np.float64, order="C", copy=True, input_name=name
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold a finite number for each {of_what}: {error}") from None
    if factors.shape != (size,):
        raise ValueError(
            f"{name} must have shape {(size,)}, one for each {of_what}. Got {factors.shape}."
        )
    if (factors < 0).any():
        raise ValueError(f"Negative values in {name} are not allowed. Got {factors.min():g}.")
    if not factors.any():
        raise ValueError(f"{name} must contain at least one non-zero weight, but all are zero.")
    return factors


def check_sample_weight(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """Return a checked copy of the rows' weights."""
    if sample_weight is None:
        return None
    values = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    return _check_factors(values, "sample_weight", n_rows, "row")


def check_feature_weights(given: Any, columns: Sequence[Column]) -> NDArray[np.float64]:
    """Return a weight for each column. A dict or Series gives 1 to those that it does not name."""
    if hasattr(given, "items"):
        names = [
            str(at) if column.name is None else column.name for at, column in enumerate(columns)
        ]
        named = {str(name): weight for name, weight in given.items()}
        if len(named) < len(given):
            raise ValueError("feature_weights names a column twice.")
        if unknown := sorted(named.keys() - set(names)):
            raise ValueError(
                f"feature_weights names {listed(list(map(quoted, unknown)))}, but X's columns are "
                f"{listed(names if columns[0].name is None else list(map(quoted, names)))}."
            )
        given = [named.get(name, 1) for name in names]
    return _check_factors(given, "feature_weights", len(columns), "column")
