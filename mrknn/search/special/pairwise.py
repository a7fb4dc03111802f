"""Metrics with no index: a block of pairs is measured at a time, mostly by SciPy or the user."""

from contextlib import nullcontext
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.workers import Workers
from mrknn.search.index import Index, Rows, search_exhaustively
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.csr import own_csr
from mrknn.search.topk.results import Results
from mrknn.search.topk.select import select_nearest

# A run of rows and its distances to a block of queries stay in the second-level cache.
RUN_VALUES = 32768
RUN_ROWS = 1024
BLOCK_QUERIES = 192
# Ctrl-C waits for a run, and each pair is a call.
PYTHON_RUN_ROWS = 32
VALUE_NS = 1


def measure_pairs(metric: Metric, queries: Rows, rows: Rows) -> NDArray[np.float64]:
    """Return the matrix of distances. Each depends on its own pair alone."""
    from scipy.spatial.distance import cdist

    name, params = metric.name, metric.params
    if hasattr(name, "pairwise"):
        return name.pairwise(queries, rows)
    if callable(name):
        if not isinstance(rows, np.ndarray):
            queries, rows = ([part[[i]] for i in range(part.shape[0])] for part in (queries, rows))
        found = [[name(query, row, **params) for row in rows] for query in queries]
        return np.array(found, np.float64).reshape(len(queries), len(rows))
    if metric.reads_flags:
        queries, rows = queries != 0, rows != 0
    return cdist(queries, rows, metric.definition.scipy_name, **params)


class PairwiseIndex(Index):
    """Rows in their own order: dense, or sparse if the metric is the user's own."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self.n_rows, self._metric = rows.shape[0], metric
        self._is_dense = isinstance(rows, np.ndarray)
        self._rows = self._own(rows)
        if isinstance(metric.name, str):
            # Parameters of the wrong shape should fail now, not in the first search.
            measure_pairs(metric, self._rows[:1], self._rows[:1])

    def _own(self, rows: Rows) -> Rows:
        return np.array(rows, np.float64, order="C") if self._is_dense else own_csr(rows)

    def fill(self, queries: Rows, results: Results, workers: Workers) -> None:
        queries, n_features = self._own(queries), queries.shape[1]
        is_python = callable(self._metric.name)
        run_rows = PYTHON_RUN_ROWS if is_python else min(RUN_VALUES // n_features + 1, RUN_ROWS)
        # The user's function may not be thread-safe.
        turn = Lock() if is_python else nullcontext()

        def search(block: slice, part: slice, results: Results) -> None:
            for start in range(part.start, part.stop, run_rows):
                stop = min(start + run_rows, part.stop)
                with turn:
                    if workers.stop[0]:
                        return
                    found = measure_pairs(self._metric, queries[block], self._rows[start:stop])
                found = frozen(np.asarray(found, np.float64))
                select_nearest(
                    found, start, results.of(block), start == part.start, stop == part.stop
                )

        pair_ns = n_features * VALUE_NS
        search_exhaustively(search, self.n_rows, results, pair_ns, workers, BLOCK_QUERIES)
