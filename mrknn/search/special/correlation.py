"""Correlation distance: the cosine distance between rows less their own means.

A constant row correlates with nothing, so its distance is NaN, as in SciPy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import kernel
from mrknn.jit.workers import Workers
from mrknn.search.dense.choice import build_dense
from mrknn.search.index import Index
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries, own_rows
from mrknn.search.topk.lists import Lists

VALUE_NS = 1


@kernel
def _centre(rows: NDArray[Any], points: NDArray[np.float64], varies: NDArray[np.bool_]) -> None:
    for number in range(len(rows)):
        row, total, differs = rows[number], 0.0, False
        for value in row:
            total += value
            differs |= value != row[0]
        varies[number], mean = differs, total / len(row)
        for feature in range(len(row)):
            # Halving keeps the values within range.
            points[number, feature] = (row[feature] - mean) * 0.5


def _centred(rows: NDArray[Any], workers: Workers) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Of some frozen rows, return those that vary, centred, and which those are."""
    points, varies = np.empty(rows.shape), np.empty(len(rows), np.bool_)
    workers.map(
        lambda run: _centre(rows[run], points[run], varies[run]),
        workers.split(len(rows), rows.shape[1] * VALUE_NS),
    )
    return points if varies.all() else points[varies], varies


class CorrelationIndex(Index):
    """Rows in their own order, and a cosine index of the centred ones that vary."""

    def __init__(self, rows: NDArray[Any], algorithm: str, workers: Workers) -> None:
        self.n_rows, self._rows = len(rows), own_rows(rows, workers)
        points, varies = _centred(self._rows, workers)
        self._n_varied = len(points)
        self._order = np.argsort(~varies, kind="stable")
        if self._n_varied:
            self._cosine = build_dense(points, Metric("cosine"), algorithm, workers)

    def search(self, queries: NDArray[Any], k: int, workers: Workers) -> Lists:
        points, varies = _centred(as_queries(queries), workers)
        lists = Lists.allocate(len(queries), k)
        lists.distances[:] = np.nan
        lists.ids[:] = np.where(varies[:, None], self._order[:k], np.arange(k))
        if len(points) and (n_found := min(k, self._n_varied)):
            found = self._cosine.search(points, n_found, workers)
            lists.distances[varies, :n_found] = found.distances
            lists.ids[varies, :n_found] = self._order[found.ids]
        return lists

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._rows[start:stop]
