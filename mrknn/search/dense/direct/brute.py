"""Brute force: measure every row exactly. It serves small data and metrics with no faster index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import LANES, broadcast, lane_of, load, lowest_bit, not_above
from mrknn.jit.workers import Workers
from mrknn.search.dense.direct.blocks import (
    BLOCK_ROWS,
    BlockIndex,
    BlockRefiner,
    lanes_between,
    offset_of,
    search_run,
    sum_vector,
)
from mrknn.search.index import search_exhaustively
from mrknn.search.metrics.formulas import Sums, accumulate, distance, distances, sum_pair
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries, check_values, float_rows
from mrknn.search.topk.lists import clear, finish
from mrknn.search.topk.refine import row_at
from mrknn.search.topk.results import Results, bound_of, collect
from mrknn.search.topk.shortlist import Shortlists, begin, conclude, room_for
from mrknn.search.topk.ties import tally_rows

# A run stays in the first-level cache while a block of queries, in the second, passes over it.
RUN_VALUES = 3072
BLOCK_VALUES = 32768
PAIR_NS = 0.3
VALUE_NS = 0.04


@inlined
def _collect_vector(
    refiner: BlockRefiner,
    first: int,
    lanes: int,
    sums: Sums,
    point: Any,
    results: Results,
    query: int,
) -> None:
    """Take some lanes of a vector of rows, which come after every row in the query's list."""
    found, last = distances(refiner.formula, sums), results.lists.distances[query, -1]
    near = not_above(found, bound_of(results, query)) & lanes
    if near and last < np.inf:
        tied = near & not_above(last, found) & not_above(found, last) & ~not_above(np.inf, found)
        if tied and len(results.tally.slots):
            tally_rows(results.tally, query, first, tied)
        near ^= tied
    while near:
        lane = lowest_bit(near)
        near &= near - 1
        measured = lane_of(found, lane)
        if measured != measured:
            own = Sums(lane_of(sums.total, lane), lane_of(sums.size, lane), sums.query_square)
            measured = distance(refiner.formula, own, row_at(refiner, first + lane)[0], point)
        collect(results, query, measured, first + lane)


@kernel
def _measure_all(
    refiner: BlockRefiner,
    span: tuple[int, int],
    points: NDArray[np.float64],
    squares: NDArray[np.float64],
    results: Results,
    stop: NDArray[np.uint8],
) -> None:
    """Search a range of rows under a formula that gives a vector's distances, with no shortlist."""
    formula, columns, n_queries = refiner.formula, refiner.columns, len(points)
    for query in range(n_queries):
        clear(results.lists, query)
        squares[query] = sum_pair(formula, points[query], points[query], 1.0, 1.0).query_square
    for first in range(span[0] - span[0] % LANES, span[1] if n_queries else 0, LANES):
        sizes = sum_vector(formula, columns, first, points[0]).size
        offset, lanes = offset_of(columns, first, 0), lanes_between(first, span[0], span[1])
        # One query's chain of additions would leave the CPU waiting.
        for pair in range(0, 0 if stop[0] else n_queries, 2):
            one, other = points[pair], points[min(pair + 1, n_queries - 1)]
            totals = others = broadcast(0.0)
            for feature in range(len(one)):
                values = load(columns.values, offset + feature * BLOCK_ROWS)
                totals = accumulate(formula, totals, values, one[feature], feature)
                others = accumulate(formula, others, values, other[feature], feature)
            for query in range(pair, min(pair + 2, n_queries)):
                sums, totals = Sums(totals, sizes, squares[query]), others
                _collect_vector(refiner, first, lanes, sums, points[query], results, query)
    for query in range(n_queries):
        finish(results.lists, query)


@kernel
def _search_all(
    refiner: BlockRefiner,
    span: tuple[int, int],
    first_query: int,
    shortlists: Shortlists,
    stop: NDArray[np.uint8],
) -> None:
    """Search a range of rows for consecutive queries, one to a shortlist."""
    n_queries = len(shortlists.states)
    run_rows = max(RUN_VALUES // shortlists.queries.shape[1] // LANES, 1) * LANES
    for slot in range(n_queries):
        begin(shortlists, slot, first_query + slot, refiner)
    for start in range(span[0] - span[0] % LANES, span[1], run_rows):
        if stop[0]:
            return
        for slot in range(n_queries):
            search_run(
                refiner, max(start, span[0]), min(start + run_rows, span[1]), shortlists, slot
            )
    for slot in range(n_queries):
        conclude(shortlists, slot, refiner)


class BruteIndex(BlockIndex):
    """Rows in their own order."""

    def __init__(self, rows: NDArray[Any], metric: Metric, workers: Workers) -> None:
        rows = float_rows(rows, workers)
        check_values(rows, workers, allow_nan=metric.allows_nan)
        super().__init__(rows, np.arange(len(rows), dtype=np.int32), metric, workers)

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        points = as_queries(queries)
        n_features, k = points.shape[1], results.lists.ids.shape[1]

        def search(block: slice, run: slice, results: Results) -> None:
            refiner, span = self._refiner, (run.start, run.stop)
            if hasattr(refiner.formula, "distances"):
                own, squares = points[block], np.empty(block.stop - block.start)
                return _measure_all(refiner, span, own, squares, results.of(block), workers.stop)
            shortlists = Shortlists.empty(block.stop - block.start, points, results)
            _search_all(refiner, span, block.start, shortlists, workers.stop)

        most = max(BLOCK_VALUES // (n_features + room_for(k, n_features)), 16)
        pair_ns = PAIR_NS + VALUE_NS * n_features
        search_exhaustively(search, self.n_rows, results, pair_ns, workers, most)
