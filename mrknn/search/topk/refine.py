"""Measure shortlisted rows exactly, and rank them into a neighbour list.

A *refiner* is a named tuple with a `formula`, which knows where an index keeps its rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, method
from mrknn.jit.simd import lane_of
from mrknn.search.metrics.formulas import Sums, add_feature, distance
from mrknn.search.topk.gather import ABREAST, STRIDE, feature_of, features_of, zeros
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.rank import RankScratch, rank

PREFETCH_ROWS = 16


@method
def row_at(refiner: Any, position: int) -> Any:
    """Return the row at a position of the index, and its number."""


@method
def fetch(refiner: Any, position: int) -> None:
    """Start to bring a row into the cache, if it may be far away."""


@inlined
def _row(refiner: Any, positions: NDArray[np.int32], at: int) -> Any:
    """Return `row_at` for a lane. Spare lanes repeat the last."""
    return row_at(refiner, positions[np.uint64(min(at, len(positions) - 1))])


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
    refiner: Any, positions: NDArray[np.int32], point: NDArray[np.float64], scratch: RankScratch
) -> None:
    n_fetched = 0
    for first in range(0, len(positions), ABREAST):
        while n_fetched < min(first + PREFETCH_ROWS, len(positions)):
            fetch(refiner, positions[n_fetched])
            n_fetched += 1
        rows = (
            _row(refiner, positions, first)[0],
            _row(refiner, positions, first + 1)[0],
            _row(refiner, positions, first + 2)[0],
            _row(refiner, positions, first + 3)[0],
            _row(refiner, positions, first + 4)[0],
            _row(refiner, positions, first + 5)[0],
            _row(refiner, positions, first + 6)[0],
            _row(refiner, positions, first + 7)[0],
        )
        totals, dots, squares, query_square = _sum_abreast(refiner.formula, rows, point)
        for lane in range(min(len(positions) - first, ABREAST)):
            at = np.uint64(first + lane)
            row, scratch.ids[at] = row_at(refiner, positions[at])
            sums = Sums(
                lane_of(totals, lane), lane_of(dots, lane), lane_of(squares, lane), query_square
            )
            scratch.distances[at] = distance(refiner.formula, sums, row, point)


@inlined
def refine(
    refiner: Any,
    positions: NDArray[np.int32],
    point: NDArray[np.float64],
    scratch: RankScratch,
    lists: Lists,
    query: int,
    n_listed: int,
) -> int:
    """Merge some rows into a list that holds `n_listed`, and return how many it then holds."""
    _measure(refiner, positions, point, scratch)
    count = len(positions)
    for slot in range(n_listed):
        scratch.distances[count + slot] = lists.distances[query, slot]
        scratch.ids[count + slot] = lists.ids[query, slot]
    rank(scratch, count + n_listed, lists, query)
    return min(count + n_listed, lists.ids.shape[1])
