"""Measure shortlisted rows exactly, and rank them into a neighbour list.

A *judge* is a named tuple with a `formula`, which knows where an index keeps its rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import inlined, method
from mrknn.search.distances import accumulate, distance
from mrknn.search.nearest import Lists, clear, finish, offer
from mrknn.search.simd import LANES, choose, copies, load, not_above, store

# Each sum is one chain of additions, so rows are measured this many at a time.
ABREAST = 4
PREFETCH_ROWS = 12
# Ranking compares every pair of rows, which beats a heap up to about this k.
LONGEST_RANKED = 768


class Bench(NamedTuple):
    """Measured rows. Distances are never negative, so their `bits` order them, with NaN last."""

    distances: NDArray[np.float64]
    bits: NDArray[np.int64]
    rows: NDArray[np.int32]
    ranks: NDArray[np.int32]

    @classmethod
    def empty(cls, n_rows: int) -> "Bench":
        """Return room for some rows, and for a vector to overhang."""
        distances = np.empty(n_rows + LANES)
        rows = np.empty(n_rows + LANES, np.int32)
        return cls(distances, distances.view(np.int64), rows, np.empty(LANES, np.int32))


@method
def row_at(judge: Any, position: int) -> Any:
    """Return the row at a position of the index, and its number."""


@method
def fetch(judge: Any, position: int) -> None:
    """Start to bring a row into the cache, if it may be far away."""


@inlined
def _measure(
    judge: Any, positions: NDArray[np.int32], point: NDArray[np.float64], bench: Bench
) -> None:
    formula, last = judge.formula, len(positions) - 1
    n_fetched = 0
    for first in range(0, len(positions), ABREAST):
        while n_fetched <= min(first + PREFETCH_ROWS, last):
            fetch(judge, positions[n_fetched])
            n_fetched += 1
        a = row_at(judge, positions[first])[0]
        b = row_at(judge, positions[min(first + 1, last)])[0]
        c = row_at(judge, positions[min(first + 2, last)])[0]
        d = row_at(judge, positions[min(first + 3, last)])[0]
        total_a = total_b = total_c = total_d = 0.0
        for feature in range(len(point)):
            total_a = accumulate(formula, total_a, a[feature] - point[feature])
            total_b = accumulate(formula, total_b, b[feature] - point[feature])
            total_c = accumulate(formula, total_c, c[feature] - point[feature])
            total_d = accumulate(formula, total_d, d[feature] - point[feature])
        totals = bench.distances[first:]
        totals[0], totals[1], totals[2], totals[3] = total_a, total_b, total_c, total_d
    for at in range(len(positions)):
        row, bench.rows[at] = row_at(judge, positions[at])
        bench.distances[at] = distance(formula, bench.distances[at], row, point)


@inlined
def _rank(bench: Bench, count: int, lists: Lists, query: int) -> None:
    """Write each row to the slot that is the number of rows before it, if there is one."""
    distances, rows = lists.distances[query], lists.rows[query]
    for first in range(0, count, LANES):
        bits, numbers = load(bench.bits, first), load(bench.rows, first)
        ranks = copies(np.int32(0))
        for other in range(count):
            is_after = not_above(bits, bench.bits[other]) & (
                ~not_above(bench.bits[other], bits) | not_above(numbers, bench.rows[other])
            )
            ranks = choose(is_after, ranks, ranks + 1)
        store(bench.ranks, 0, ranks)
        for lane in range(min(count - first, LANES)):
            rank = np.uint64(bench.ranks[lane])
            if rank < len(rows):
                distances[rank], rows[rank] = (
                    bench.distances[first + lane],
                    bench.rows[first + lane],
                )


@inlined
def settle(
    judge: Any,
    positions: NDArray[np.int32],
    point: NDArray[np.float64],
    bench: Bench,
    lists: Lists,
    query: int,
    n_listed: int,
) -> int:
    """Merge some rows into a list that holds `n_listed`, and return how many it then holds."""
    _measure(judge, positions, point, bench)
    count, k = len(positions), lists.rows.shape[1]
    if n_listed == 0 and (count < k or k > LONGEST_RANKED):
        clear(lists, query)
    if k > LONGEST_RANKED:
        for at in range(count):
            offer(lists, query, bench.distances[at], bench.rows[at])
    else:
        for slot in range(n_listed):
            bench.distances[count + slot] = lists.distances[query, slot]
            bench.rows[count + slot] = lists.rows[query, slot]
        _rank(bench, count + n_listed, lists, query)
    return min(count + n_listed, k)


@inlined
def finish_long(lists: Lists, query: int) -> None:
    """Put a list in order once every row is settled. Only the heaps need it."""
    if lists.rows.shape[1] > LONGEST_RANKED:
        finish(lists, query)
