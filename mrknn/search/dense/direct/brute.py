"""Brute force: measure every row exactly. It serves small data and metrics with no faster index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import LANES, lane_of, lowest_bit, not_above
from mrknn.jit.workers import Workers
from mrknn.search.dense.direct.blocks import (
    BlockIndex,
    BlockRefiner,
    lanes_between,
    search_run,
    sum_vector,
)
from mrknn.search.index import search_exhaustively
from mrknn.search.metrics.formulas import Sums, distance, distances
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries, check_values, float_rows
from mrknn.search.topk.lists import clear, finish
from mrknn.search.topk.refine import row_at
from mrknn.search.topk.results import Results, bound_of, collect
from mrknn.search.topk.shortlist import Shortlists, begin, conclude, room_for

# A run stays in the first-level cache while a block of queries, in the second, passes over it.
RUN_VALUES = 3072
BLOCK_VALUES = 32768
PAIR_NS = 0.3
VALUE_NS = 0.04


@inlined
def _run_rows(n_features: int) -> int:
    return max(RUN_VALUES // n_features // LANES, 1) * LANES


@kernel
def _measure_all(
    refiner: BlockRefiner,
    span: tuple[int, int],
    points: NDArray[np.float64],
    results: Results,
    stop: NDArray[np.uint8],
) -> None:
    """Search a range of rows under a formula that gives a vector's distances, with no shortlist."""
    run_rows = _run_rows(points.shape[1])
    for query in range(len(points)):
        clear(results.lists, query)
    for start in range(span[0] - span[0] % LANES, span[1], run_rows):
        for query in range(0 if stop[0] else len(points)):
            for first in range(start, min(start + run_rows, span[1]), LANES):
                sums = sum_vector(refiner.formula, refiner.columns, first, points[query])
                found = distances(refiner.formula, sums)
                near = not_above(found, bound_of(results, query))
                near &= lanes_between(first, span[0], span[1])
                while near:
                    lane = lowest_bit(near)
                    near &= near - 1
                    measured = lane_of(found, lane)
                    if measured != measured:
                        own = Sums(lane_of(sums.total, lane), lane_of(sums.size, lane), sums[2])
                        row = row_at(refiner, first + lane)[0]
                        measured = distance(refiner.formula, own, row, points[query])
                    collect(results, query, measured, first + lane)
    for query in range(len(points)):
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
    run_rows = _run_rows(shortlists.queries.shape[1])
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
                return _measure_all(refiner, span, points[block], results.of(block), workers.stop)
            shortlists = Shortlists.empty(block.stop - block.start, points, results)
            _search_all(refiner, span, block.start, shortlists, workers.stop)

        most = max(BLOCK_VALUES // (n_features + room_for(k, n_features)), 16)
        pair_ns = PAIR_NS + VALUE_NS * n_features
        search_exhaustively(search, self.n_rows, results, pair_ns, workers, most)
