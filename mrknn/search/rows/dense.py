"""Check dense values, and bring them to the forms that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.workers import Workers

# Squares of differences, summed over millions of features, stay finite below this.
LARGEST_VALUE = 1e150
VALUE_NS = 0.4
# Values are converted this many at a time, so that a conversion never holds a second whole copy.
CHUNK_VALUES = 1 << 20
NARROWING_SAMPLE_ROWS = 64


def as_floats(rows: NDArray[Any]) -> NDArray[np.floating]:
    """Return rows as frozen float32 or float64, copying them only if they are neither."""
    dtype = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    return frozen(np.asarray(rows, dtype, order="C"))


def as_queries(queries: NDArray[Any]) -> NDArray[np.float64]:
    """Return queries as frozen float64."""
    return frozen(np.asarray(queries, np.float64, order="C"))


@kernel
def _all_in_range(values: NDArray[np.floating]) -> bool:
    in_range = True
    for at in range(len(values)):
        in_range &= abs(values[at]) <= LARGEST_VALUE
    return in_range


@kernel
def _copy_whole(values: NDArray[np.floating], copy: NDArray[np.floating]) -> bool:
    """Copy values, and return whether all were in range and none was rounded."""
    whole = True
    for at in range(len(values)):
        value = values[at]
        copy[at] = value
        whole &= (copy[at] == value) & (abs(value) <= LARGEST_VALUE)
    return whole


def _chunks(rows: NDArray[Any], workers: Workers) -> list[slice]:
    width = max(rows.shape[1], 1)
    return workers.split(len(rows), width * VALUE_NS, most=max(CHUNK_VALUES // width, 1))


def check_values(rows: NDArray[Any], workers: Workers, *, allow_nan: bool = False) -> None:
    """Raise ValueError, naming the cause, if a 2-D array holds a value that cannot be searched."""

    def check(chunk: slice) -> None:
        values = as_floats(rows[chunk]).ravel()
        if _all_in_range(values):
            return
        if not allow_nan and np.isnan(values).any():
            raise ValueError(
                "Input X contains NaN. Fill in or drop the missing values, or use "
                "metric='nan_euclidean'."
            )
        if np.isinf(values).any():
            raise ValueError(
                f"Input X contains infinity or a value too large for {values.dtype!r}."
            )
        if (np.abs(values, dtype=np.float64) > LARGEST_VALUE).any():
            raise ValueError(
                f"Input X contains a value beyond ±{LARGEST_VALUE:g}, too large for its square to "
                "be summed in float64. Scale the features down."
            )

    if rows.dtype.kind == "f":
        workers.map(check, _chunks(rows, workers))


def _copy_as(rows: NDArray[Any], dtype: type, workers: Workers) -> tuple[NDArray[Any], bool]:
    copy: NDArray[np.floating] = np.empty(rows.shape, dtype)
    whole = workers.map(
        lambda chunk: _copy_whole(as_floats(rows[chunk]).ravel(), copy[chunk].ravel()),
        _chunks(rows, workers),
    )
    return frozen(copy), all(whole)


def _narrowest_copy(rows: NDArray[Any], workers: Workers) -> tuple[NDArray[np.floating], bool]:
    """Return a frozen copy, in float32 if that loses nothing, and whether all is in range."""
    if _copy_as(rows[:: max(len(rows) // NARROWING_SAMPLE_ROWS, 1)], np.float32, workers)[1]:
        copy, whole = _copy_as(rows, np.float32, workers)
        if whole:
            return copy, whole
        del copy
    return _copy_as(rows, np.float64, workers)


def float_rows(rows: NDArray[Any], workers: Workers) -> NDArray[np.floating]:
    """Like `as_floats`, but many rows that need converting get every thread and may be narrowed."""
    is_ready = isinstance(rows, np.ndarray) and rows.dtype.char in "fd" and rows.flags.c_contiguous
    if is_ready or len(rows) * rows.shape[1] <= CHUNK_VALUES:
        return as_floats(rows)
    return _narrowest_copy(rows, workers)[0]


def own_rows(rows: NDArray[Any], workers: Workers, allow_nan: bool = False) -> NDArray[np.floating]:
    """Return a checked, frozen copy of rows: in float32 if that loses nothing, else float64."""
    copy, in_range = _narrowest_copy(rows, workers)
    if not in_range:
        check_values(rows, workers, allow_nan=allow_nan)
    return copy
