"""The k best rows so far for each query, and the one order that ranks them.

While a search runs, a list's worst entry is always in its last slot. Short lists are kept sorted.
Long ones are binary heaps laid out backwards, which `finish` sorts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel, subroutine

# An empty slot holds (NaN, NO_ROW), which every real row precedes.
NO_ROW = np.iinfo(np.int64).max
# Above this length a heap beats shifting entries along.
LONGEST_SORTED = 128


class Lists(NamedTuple):
    """A neighbour list for each query. Both arrays have shape (n_queries, k)."""

    distances: NDArray[np.float64]
    ids: NDArray[np.int64]

    @classmethod
    def allocate(cls, n_queries: int, k: int) -> "Lists":
        """Return lists that are yet to be cleared."""
        return cls(np.empty((n_queries, k)), np.empty((n_queries, k), np.int64))

    def of(self, queries: slice) -> "Lists":
        """Return a view of some queries' lists."""
        return Lists(self.distances[queries], self.ids[queries])


@inlined
def precedes(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    """Whether one neighbour comes before another: by distance, NaN last, and then by row."""
    if distance < other_distance:
        return True
    if distance > other_distance:
        return False
    if (distance != distance) != (other_distance != other_distance):
        return distance == distance
    return row < other_row


@inlined
def clear(lists: Lists, query: int) -> None:
    """Empty a query's list."""
    for slot in range(lists.ids.shape[1]):
        lists.distances[query, slot] = np.nan
        lists.ids[query, slot] = NO_ROW


@inlined
def bound_of(lists: Lists, query: int) -> float:
    """Return the distance past which no row can enter a list: NaN while the list has room."""
    return lists.distances[query, lists.ids.shape[1] - 1]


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


@kernel
def _interleave(left: Lists, right: Lists, merged: Lists) -> None:
    for query in range(len(merged.ids)):
        a = b = 0
        for slot in range(merged.ids.shape[1]):
            from_left = b == right.ids.shape[1] or (
                a < left.ids.shape[1]
                and precedes(
                    left.distances[query, a],
                    left.ids[query, a],
                    right.distances[query, b],
                    right.ids[query, b],
                )
            )
            source, at = (left, a) if from_left else (right, b)
            merged.distances[query, slot] = source.distances[query, at]
            merged.ids[query, slot] = source.ids[query, at]
            a += from_left
            b += not from_left


def merge_lists(left: Lists, right: Lists, k: int) -> Lists:
    """Return the first `k` of two finished lists over different rows, or all if there are fewer."""
    merged = Lists.allocate(len(left.ids), min(k, left.ids.shape[1] + right.ids.shape[1]))
    _interleave(Lists(*map(frozen, left)), Lists(*map(frozen, right)), merged)
    return merged
