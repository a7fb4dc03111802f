"""Metrics whose formula sees each row after a change of its own, such as correlation."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from mrknn.jit.workers import Workers
from mrknn.search.index import Index
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries, own_rows
from mrknn.search.topk.results import Results


class PreparedIndex(Index):
    """Rows in their own order, and an index of what the metric makes of them."""

    def __init__(
        self, rows: NDArray[Any], metric: Metric, build: Callable[[Any], Index], workers: Workers
    ) -> None:
        self.n_rows, self._metric = len(rows), metric
        self._rows = own_rows(rows, workers, metric.allows_nan)
        self.inner = build(self._prepare(self._rows, workers))

    def _prepare(self, rows: NDArray[Any], workers: Workers) -> NDArray[Any]:
        return self._metric.definition.prepare(rows, workers, **self._metric.params)

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        self.inner.fill(self._prepare(as_queries(queries), workers), results, workers)
