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
from mrknn.search.topk.lists import not_after, precedes
from mrknn.search.topk.rank import RankScratch, rank
from mrknn.search.topk.results import Results, bound_of, starting_bound
from mrknn.search.topk.ties import forget, is_crowded_out, tally_row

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
    sums, n_strided = Sums(zeros(), zeros(), 0.0), len(point) // STRIDE * STRIDE
    for first in range(0, n_strided, STRIDE):
        features = features_of(rows, first)
        for step in range(STRIDE):
            feature = first + step
            sums = add_feature(formula, sums, features[step], point[np.uint64(feature)], feature)
    for feature in range(n_strided, len(point)):
        values = feature_of(rows, feature)
        sums = add_feature(formula, sums, values, point[np.uint64(feature)], feature)
    return sums


@inlined
def _measure(
    refiner: Any,
    positions: NDArray[np.int32],
    point: NDArray[np.float64],
    bound: float,
    scratch: RankScratch,
) -> int:
    """Keep the rows that are within `bound`, and count them."""
    count = n_fetched = 0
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
        totals, sizes, query_square = _sum_abreast(refiner.formula, rows, point)
        for lane in range(min(len(positions) - first, ABREAST)):
            at = np.uint64(count)
            row, scratch.ids[at] = row_at(refiner, positions[np.uint64(first + lane)])
            sums = Sums(lane_of(totals, lane), lane_of(sizes, lane), query_square)
            found = scratch.distances[at] = distance(refiner.formula, sums, row, point)
            count += 1 if bound != bound else not_after(found, bound)
    return count


@inlined
def refine(
    refiner: Any,
    positions: NDArray[np.int32],
    point: NDArray[np.float64],
    scratch: RankScratch,
    results: Results,
    query: int,
    n_listed: int,
) -> int:
    """Merge some rows into a list that holds `n_listed`, and return how many it then holds."""
    lists = results.lists
    count = _measure(refiner, positions, point, starting_bound(results, query), scratch)
    for slot in range(n_listed):
        scratch.distances[count + slot] = lists.distances[query, slot]
        scratch.ids[count + slot] = lists.ids[query, slot]
    count, k = count + n_listed, lists.ids.shape[1]
    before = bound_of(results, query) if n_listed == k else np.nan
    rank(scratch, count, lists, query)
    if count > k and len(results.tally.slots):
        bound, last, last_row = (
            bound_of(results, query),
            lists.distances[query, -1],
            lists.ids[query, -1],
        )
        if n_listed == k and not not_after(before, bound):
            forget(results.tally, query)
        if is_crowded_out(results.tally, lists.distances[query], lists.ids[query]):
            return k
        for at in range(count):
            found, row = scratch.distances[at], scratch.ids[at]
            if not_after(found, bound) & precedes(last, last_row, found, row):
                tally_row(results.tally, query, row)
    return min(count, k)
