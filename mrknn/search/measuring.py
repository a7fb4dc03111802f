"""Measure shortlisted rows exactly, and rank them into a neighbour list.

A *judge* is a named tuple with a `formula`, which knows where an index keeps its rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search.abreast import ABREAST, STRIDE, feature_of, features_of, zeros
from mrknn.search.compiling import inlined, method
from mrknn.search.distances import Sums, add_feature, distance
from mrknn.search.nearest import Lists
from mrknn.search.ranking import Bench, rank
from mrknn.search.simd import lane_of

PREFETCH_ROWS = 16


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
    count = len(positions)
    for slot in range(n_listed):
        bench.distances[count + slot] = lists.distances[query, slot]
        bench.rows[count + slot] = lists.rows[query, slot]
    rank(bench, count + n_listed, lists, query)
    return min(count + n_listed, lists.rows.shape[1])
