"""Metrics with no index: a block of pairs is measured at a time, mostly by SciPy or the user."""

from contextlib import nullcontext
from functools import partial, reduce
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.workers import Workers, even_slices
from mrknn.search.index import Index, Rows
from mrknn.search.metrics.named import BOOLEAN_METRICS, Metric
from mrknn.search.metrics.ratios import RATIO_METRICS, measure_ratios
from mrknn.search.rows.csr import own_csr
from mrknn.search.topk.lists import Lists, merge_lists
from mrknn.search.topk.select import select_nearest

# A run of rows and its distances to a block of queries stay in the second-level cache.
RUN_VALUES = 32768
RUN_ROWS = 1024
BLOCK_QUERIES = 192
# Ctrl-C waits for a run, and each pair is a call.
PYTHON_RUN_ROWS = 32
# Fewer differences than this are not worth a second thread.
FEW_VALUES = 500_000


def _nan_euclidean(
    queries: NDArray[np.float64],
    rows: NDArray[np.float64],
    missing_values: float = np.nan,
    squared: bool = False,
    copy: bool = True,
) -> NDArray[np.float64]:
    queries, rows = (np.where(part == missing_values, np.nan, part) for part in (queries, rows))
    squares = (queries[:, None] - rows) ** 2
    totals, n_shared = np.nancumsum(squares, axis=2)[..., -1], (squares >= 0).sum(axis=2)
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = totals * (rows.shape[1] / n_shared)
    return totals if squared else np.sqrt(totals)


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
    if name == "nan_euclidean":
        return _nan_euclidean(queries, rows, **params)
    if name in RATIO_METRICS and not params:
        return measure_ratios(name, queries, rows)
    if name in BOOLEAN_METRICS:
        queries, rows = queries != 0, rows != 0
    return cdist(queries, rows, "cityblock" if name == "manhattan" else name, **params)


class PairwiseIndex(Index):
    """Rows in their own order: dense, or sparse if the metric is the user's own."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self.n_rows, self._metric = rows.shape[0], metric
        self._is_dense = isinstance(rows, np.ndarray)
        self._rows = self._own(rows)
        square = rows.shape[1], rows.shape[1]
        # SciPy does not check this one, and would read past its end.
        if metric.name == "mahalanobis" and metric.params["VI"].shape != square:
            raise ValueError(f"The mahalanobis metric needs V or VI to have shape {square}.")
        if isinstance(metric.name, str):
            # Parameters of the wrong shape should fail now, not in the first search.
            measure_pairs(metric, self._rows[:1], self._rows[:1])
        if metric.name == "seuclidean" and not np.min(metric.params["V"]) > 0:
            raise ValueError(
                "The seuclidean metric needs every variance in V to be above 0. Drop constant "
                "features, or pass metric_params={'V': ...}."
            )

    def _own(self, rows: Rows) -> Rows:
        return np.array(rows, np.float64, order="C") if self._is_dense else own_csr(rows)

    def search(self, queries: Rows, k: int, workers: Workers) -> Lists:
        queries, (n_queries, n_features) = self._own(queries), queries.shape
        is_python = callable(self._metric.name)
        run_rows = PYTHON_RUN_ROWS if is_python else min(RUN_VALUES // n_features + 1, RUN_ROWS)
        # The user's function may not be thread-safe.
        turn = Lock() if is_python else nullcontext()

        def search(task: tuple[slice, slice, Lists]) -> None:
            block, part, lists = task
            for start in range(part.start, part.stop, run_rows):
                stop = min(start + run_rows, part.stop)
                with turn:
                    if workers.stop[0]:
                        return
                    found = measure_pairs(self._metric, queries[block], self._rows[start:stop])
                found = frozen(np.asarray(found, np.float64))
                select_nearest(
                    found, start, lists.of(block), start == part.start, stop == part.stop
                )

        # SciPy prepares its rows again in every call, so blocks stay large and rows are shared out.
        blocks = even_slices(n_queries, -(-n_queries // BLOCK_QUERIES))
        parts = [slice(0, self.n_rows)]
        if n_queries * self.n_rows * n_features > FEW_VALUES and len(blocks) < 8 * workers.count:
            parts = even_slices(self.n_rows, min(workers.count, self.n_rows))
        shares = [(part, Lists.allocate(n_queries, k)) for part in parts]
        workers.map(search, [(block, *share) for block in blocks for share in shares], report=True)
        return reduce(partial(merge_lists, k=k), (lists for _, lists in shares))

    def rows(self, start: int, stop: int) -> Rows:
        return self._rows[start:stop]
