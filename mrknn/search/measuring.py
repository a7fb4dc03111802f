"""Measure shortlisted rows exactly, and rank them into a neighbour list.

A *judge* is a named tuple with a `formula`, which knows where an index keeps its rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.abreast import ABREAST, STRIDE, feature_of, features_of, lane_of, zeros
from mrknn.search.compiling import inlined, method
from mrknn.search.distances import Sums, add_feature, distance
from mrknn.search.nearest import Lists, clear, finish, offer
from mrknn.search.simd import LANES, choose, copies, load, not_above

PREFETCH_ROWS = 16
# Ranking compares every pair of rows, which beats a heap up to about this k.
LONGEST_RANKED = 768


class Bench(NamedTuple):
    """Measured rows. Distances are never negative, so their `bits` order them, with NaN last."""

    distances: NDArray[np.float64]
    bits: NDArray[np.int64]
    rows: NDArray[np.int32]
    ranked: NDArray[np.int32]

    @classmethod
    def empty(cls, n_rows: int) -> "Bench":
        """Return room for some rows, and for a vector to overhang."""
        distances = np.empty(n_rows + LANES)
        rows, ranked = np.empty((2, n_rows + LANES), np.int32)
        return cls(distances, distances.view(np.int64), rows, ranked)


@method
def row_at(judge: Any, position: int) -> Any:
    """Return the row at a position of the index, and its number."""


@method
def fetch(judge: Any, position: int) -> None:
    """Start to bring a row into the cache, if it may be far away."""


@inlined
def _row(judge: Any, positions: NDArray[np.int32], at: int) -> Any:
    """Return `row_at` for a lane. Spare lanes repeat the last."""
    return row_at(judge, positions[np.uint64(min(at, len(positions) - 1))])


@inlined
def _sum_abreast(formula: Any, rows: Any, point: NDArray[np.float64]) -> Sums:
    sums, n_strided = Sums(zeros(), zeros(), zeros(), 0.0), len(point) // STRIDE * STRIDE
    for first in range(0, n_strided, STRIDE):
        features = features_of(rows, first)
        for step in range(STRIDE):
            sums = add_feature(formula, sums, features[step], point[np.uint64(first + step)])
    for feature in range(n_strided, len(point)):
        sums = add_feature(formula, sums, feature_of(rows, feature), point[np.uint64(feature)])
    return sums


@inlined
def _measure(
    judge: Any, positions: NDArray[np.int32], point: NDArray[np.float64], bench: Bench
) -> None:
    n_fetched = 0
    for first in range(0, len(positions), ABREAST):
        while n_fetched < min(first + PREFETCH_ROWS, len(positions)):
            fetch(judge, positions[n_fetched])
            n_fetched += 1
        rows = (
            _row(judge, positions, first)[0],
            _row(judge, positions, first + 1)[0],
            _row(judge, positions, first + 2)[0],
            _row(judge, positions, first + 3)[0],
            _row(judge, positions, first + 4)[0],
            _row(judge, positions, first + 5)[0],
            _row(judge, positions, first + 6)[0],
            _row(judge, positions, first + 7)[0],
        )
        totals, dots, squares, query_square = _sum_abreast(judge.formula, rows, point)
        for lane in range(min(len(positions) - first, ABREAST)):
            at = np.uint64(first + lane)
            row, bench.rows[at] = row_at(judge, positions[at])
            sums = Sums(
                lane_of(totals, lane), lane_of(dots, lane), lane_of(squares, lane), query_square
            )
            bench.distances[at] = distance(judge.formula, sums, row, point)


@inlined
def _rank(bench: Bench, count: int, lists: Lists, query: int) -> None:
    """Fill a list in order. A row's rank is the number of rows before it."""
    distances, rows = lists.distances[query], lists.rows[query]
    for first in range(0, count, LANES):
        bits, numbers = load(bench.bits, first), load(bench.rows, first)
        ranks = copies(np.int32(0))
        for other in range(count):
            is_after = not_above(bits, bench.bits[other]) & (
                ~not_above(bench.bits[other], bits) | not_above(numbers, bench.rows[other])
            )
            ranks = choose(is_after, ranks, ranks + 1)
        for lane in range(min(count - first, LANES)):
            bench.ranked[np.uint32(lane_of(ranks, lane))] = first + lane
    for slot in range(min(count, len(rows))):
        at = np.uint32(bench.ranked[slot])
        distances[slot], rows[slot] = bench.distances[at], bench.rows[at]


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
