"""The sweep: measure every row exactly. It serves small data, and metrics with no faster index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search.columns import Columns, pack_columns, search_run, unpack_columns
from mrknn.search.compiling import kernel
from mrknn.search.index import Index, search_exhaustively
from mrknn.search.metrics import Metric
from mrknn.search.nearest import Lists, clear, finish
from mrknn.search.simd import LANES
from mrknn.search.values import as_floats, as_queries, check_values
from mrknn.search.workers import Workers

# A run stays in the first-level cache while a block of queries, in the second, passes over it.
RUN_VALUES = 3072
BLOCK_VALUES = 32768
PAIR_NS = 0.3
VALUE_NS = 0.04


@kernel
def _sweep(
    formula: Any,
    columns: Columns,
    rows: tuple[int, int],
    queries: NDArray[np.float64],
    lists: Lists,
    totals: NDArray[np.float64],
    stop: NDArray[np.uint8],
) -> None:
    """Search the runs that start within a range of rows."""
    for query in range(len(queries)):
        clear(lists, query)
    for run in range(len(columns.edges) - 1):
        start, size = columns.edges[run], columns.edges[run + 1] - columns.edges[run]
        if rows[0] <= start < rows[1] and not stop[0]:
            for query in range(len(queries)):
                search_run(
                    formula, columns, (start, size, size), queries[query], lists, query, totals
                )
    for query in range(len(queries)):
        finish(lists, query)


class SweepIndex(Index):
    """Rows in their own order, in runs of equal length."""

    def __init__(self, rows: NDArray[Any], metric: Metric, workers: Workers) -> None:
        rows = as_floats(rows)
        check_values(rows, workers, allow_nan=metric.allows_nan)
        self.n_rows, n_features = rows.shape
        run_rows = max(RUN_VALUES // n_features // LANES, 1) * LANES
        edges = np.arange(0, self.n_rows + run_rows, run_rows, dtype=np.int32)
        edges[-1] = self.n_rows
        self._columns = pack_columns(rows, np.arange(self.n_rows, dtype=np.int32), edges, workers)
        self._formula = metric.formula

    def search(self, queries: NDArray[Any], k: int, workers: Workers) -> Lists:
        points = as_queries(queries)
        n_queries, n_features = points.shape

        def sweep(block: slice, run: slice, lists: Lists) -> None:
            rows, totals = (run.start, run.stop), np.empty(LANES)
            _sweep(self._formula, self._columns, rows, points[block], lists, totals, workers.stop)

        return search_exhaustively(
            sweep,
            (n_queries, self.n_rows, k),
            PAIR_NS + VALUE_NS * n_features,
            workers,
            most_queries=max(BLOCK_VALUES // (n_features + 2 * k), 16),
        )

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        return unpack_columns(self._columns, start, stop)
