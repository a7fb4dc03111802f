"""Brute force: measure every row exactly. It serves small data and metrics with no faster index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import kernel
from mrknn.jit.simd import LANES
from mrknn.jit.workers import Workers
from mrknn.search.dense.direct.blocks import BlockRefiner, pack_columns, search_run, unpack_columns
from mrknn.search.index import Index, search_exhaustively
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries, check_values, float_rows
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.shortlist import Shortlists, begin, conclude, room_for

# A run stays in the first-level cache while a block of queries, in the second, passes over it.
RUN_VALUES = 3072
BLOCK_VALUES = 32768
PAIR_NS = 0.3
VALUE_NS = 0.04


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
        begin(shortlists, slot, first_query + slot)
    for start in range(span[0] - span[0] % LANES, span[1], run_rows):
        if stop[0]:
            return
        for slot in range(n_queries):
            search_run(
                refiner, max(start, span[0]), min(start + run_rows, span[1]), shortlists, slot
            )
    for slot in range(n_queries):
        conclude(shortlists, slot, refiner)


class BruteIndex(Index):
    """Rows in their own order."""

    def __init__(self, rows: NDArray[Any], metric: Metric, workers: Workers) -> None:
        rows = float_rows(rows, workers)
        check_values(rows, workers, allow_nan=metric.allows_nan)
        self.n_rows = len(rows)
        columns = pack_columns(rows, np.arange(self.n_rows, dtype=np.int32), workers)
        self._refiner = BlockRefiner(metric.formula, metric.filter_formula, columns)

    def search(self, queries: NDArray[Any], k: int, workers: Workers) -> Lists:
        points = as_queries(queries)
        n_queries, n_features = points.shape

        def search(block: slice, run: slice, lists: Lists) -> None:
            shortlists = Shortlists.empty(block.stop - block.start, points, lists)
            _search_all(self._refiner, (run.start, run.stop), block.start, shortlists, workers.stop)

        return search_exhaustively(
            search,
            (n_queries, self.n_rows, k),
            PAIR_NS + VALUE_NS * n_features,
            workers,
            most_queries=max(BLOCK_VALUES // (n_features + room_for(k, n_features)), 16),
        )

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        return unpack_columns(self._refiner.columns, start, stop)
