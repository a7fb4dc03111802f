"""Arrays in the forms that kernels take."""

import math
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy.typing import NDArray

CACHE_LINE = 64


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only, C-ordered view, the one form in which kernels take their inputs.

    Numba compiles again for each layout and read-only flag that it meets.
    """
    view = np.ascontiguousarray(array).view()
    if not view.flags.aligned:
        view = view.copy()
    view.setflags(write=False)
    return view


def all_frozen(value: Any) -> Any:
    """Freeze an array, or those in a named tuple. Anything else is returned as it is."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(all_frozen, value))
    return frozen(value) if isinstance(value, np.ndarray) else value


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an empty array that starts on a cache line."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + CACHE_LINE, np.uint8)
    return np.ndarray(
        shape, dtype, memory, -addressof(c_char.from_buffer(memory.data)) % CACHE_LINE
    )
