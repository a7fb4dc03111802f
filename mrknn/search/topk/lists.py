"""The k best rows so far for each query, and the one order that ranks them.

While a search runs, a list's worst entry is always in its last slot. Short lists are kept sorted.
Long ones are binary heaps laid out backwards, which `finish` sorts.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, subroutine
from mrknn.jit.llvm import instruction

# An empty slot holds (NaN, NO_ROW), which every real row precedes.
NO_ROW = np.iinfo(np.int64).max
# Above this length a heap beats shifting entries along.
LONGEST_SORTED = 128


class Lists(NamedTuple):
    """A neighbour list for each query. Both arrays have shape (n_queries, k)."""

    distances: NDArray[np.float64]
    ids: NDArray[np.int64]

    @classmethod
    def allocate(cls, n_queries: int, k: int) -> Self:
        """Return lists that are yet to be cleared."""
        return cls(np.empty((n_queries, k)), np.empty((n_queries, k), np.int64))

    def of(self, queries: slice) -> "Lists":
        """Return a view of some queries' lists."""
        return Lists(self.distances[queries], self.ids[queries])


@instruction
def not_after(_: Any, left: Any, right: Any) -> Any:
    """Return `left <= right` with NaN last: a bit for numbers, or for each lane of vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(getattr(left, "dtype", left), types.Float):
            is_last = builder.fcmp_unordered("uno", values[1], values[1])
            mask = builder.or_(builder.fcmp_ordered("<=", *values), is_last)
        else:
            mask = builder.icmp_signed("<=", *values)
        bits = builder.bitcast(mask, ir.IntType(getattr(left, "lanes", 1)))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, left), emit


@inlined
def precedes(distance: Any, row: Any, other: Any, other_row: Any) -> int:
    """Whether one neighbour comes before another: by distance, NaN last, and then by row."""
    return not_after(distance, other) & ~(not_after(other, distance) & not_after(other_row, row))


@inlined
def clear(lists: Lists, query: int) -> None:
    """Empty a query's list."""
    for slot in range(lists.ids.shape[1]):
        lists.distances[query, slot] = np.nan
        lists.ids[query, slot] = NO_ROW


@subroutine
def _sift(
    distances: NDArray[np.float64], ids: NDArray[np.int64], size: int, distance: float, row: int
) -> None:
    """Replace the worst entry of the heap in a list's last `size` slots."""
    root = len(ids) - 1
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        at = root - child
        if child + 1 < size and precedes(distances[at], ids[at], distances[at - 1], ids[at - 1]):
            child += 1
            at -= 1
        if not precedes(distance, row, distances[at], ids[at]):
            break
        distances[root - hole], ids[root - hole] = distances[at], ids[at]
        hole = child
    distances[root - hole], ids[root - hole] = distance, row


@inlined
def offer(lists: Lists, query: int, distance: float, row: int) -> bool:
    """Put a row in a query's list if it belongs there, and return whether it did."""
    distances, ids = lists.distances[query], lists.ids[query]
    slot = len(ids) - 1
    if not precedes(distance, row, distances[slot], ids[slot]):
        return False
    if len(ids) > LONGEST_SORTED:
        _sift(distances, ids, len(ids), distance, row)
        return True
    while slot > 0 and precedes(distance, row, distances[slot - 1], ids[slot - 1]):
        distances[slot], ids[slot] = distances[slot - 1], ids[slot - 1]
        slot -= 1
    distances[slot], ids[slot] = distance, row
    return True


@subroutine
def finish(lists: Lists, query: int) -> None:
    """Put a query's list in order, once every candidate has been offered."""
    distances, ids = lists.distances[query], lists.ids[query]
    k = len(ids)
    if k <= LONGEST_SORTED:
        return
    for slot in range(k - 1):
        distance, row = distances[slot], ids[slot]
        distances[slot], ids[slot] = distances[k - 1], ids[k - 1]
        _sift(distances, ids, k - 1 - slot, distance, row)
    for slot in range(k // 2):
        mirror = k - 1 - slot
        distances[slot], distances[mirror] = distances[mirror], distances[slot]
        ids[slot], ids[mirror] = ids[mirror], ids[slot]
