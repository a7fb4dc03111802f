"""Rows stored feature by feature within short runs, so that one vector measures many rows exactly.

The run of rows at positions `start` to `end` fills `values[start * n_features : end * n_features]`
with the run's first feature, then its second, and so on. The tree's runs are its leaves.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import frozen, inlined, kernel
from mrknn.search.distances import accumulate, distance, limit
from mrknn.search.nearest import Lists, bound_of, offer
from mrknn.search.simd import LANES, copies, load, lowest_bit, not_above, prefetch, store
from mrknn.search.workers import Workers

PACK_VALUE_NS = 2.0
PREFETCH_ROWS = 16


class Columns(NamedTuple):
    """Rows in runs. `order` gives the row at each position, and `edges` where the runs start."""

    values: NDArray[np.float64]
    order: NDArray[np.int32]
    edges: NDArray[np.int32]
    n_features: int


@kernel
def _pack(
    rows: NDArray[np.floating],
    order: NDArray[np.int32],
    edges: NDArray[np.int32],
    values: NDArray[np.float64],
) -> None:
    n_features = rows.shape[1]
    for run in range(len(edges) - 1):
        start, size = edges[run], edges[run + 1] - edges[run]
        for member in range(size):
            prefetch(rows, order[min(start + member + PREFETCH_ROWS, len(order) - 1)] * n_features)
            row = rows[order[start + member]]
            for feature in range(n_features):
                values[start * n_features + feature * size + member] = row[feature]


def pack_columns(
    rows: NDArray[np.floating], order: NDArray[np.int32], edges: NDArray[np.int32], workers: Workers
) -> Columns:
    """Copy `rows[order]` into runs."""
    order, edges = frozen(order), frozen(edges)
    # The last vector of the last run reads past its end.
    values = np.empty(rows.size + LANES)
    values[rows.size :] = 0
    n_runs = len(edges) - 1
    workers.map(
        lambda runs: _pack(rows, order, edges[runs.start : runs.stop + 1], values),
        workers.split(n_runs, rows.size / n_runs * PACK_VALUE_NS),
    )
    return Columns(frozen(values), order, edges, rows.shape[1])


@kernel
def _unpack(columns: Columns, first_row: int, rows: NDArray[np.float64]) -> None:
    values, order, edges, n_features = columns
    for run in range(len(edges) - 1):
        start, size = edges[run], edges[run + 1] - edges[run]
        for member in range(size):
            row = order[start + member] - first_row
            if 0 <= row < len(rows):
                for feature in range(n_features):
                    rows[row, feature] = values[start * n_features + feature * size + member]


def unpack_columns(columns: Columns, start: int, stop: int) -> NDArray[np.float64]:
    """Return the original rows from `start` to `stop`."""
    rows = np.empty((stop - start, columns.n_features))
    _unpack(columns, start, rows)
    return rows


@inlined
def search_run(
    formula: Any,
    columns: Columns,
    run: tuple[int, int, int],
    point: NDArray[np.float64],
    lists: Lists,
    query: int,
    totals: NDArray[np.float64],
) -> float:
    """Offer a query the first `count` rows of the run (start, size, count); return its new limit.

    `totals` is scratch space for one vector.
    """
    start, size, count = run
    values, n_features = columns.values, columns.n_features
    most = limit(formula, bound_of(lists, query))
    for first in range(0, count, LANES):
        offset = start * n_features + first
        total = copies(0.0)
        for feature in range(n_features):
            difference = load(values, offset + feature * size) - point[feature]
            total = accumulate(formula, total, difference)
        near = not_above(total, most) & ((1 << min(count - first, LANES)) - 1)
        if near:
            store(totals, 0, total)
        while near:
            lane = lowest_bit(near)
            near &= near - 1
            row = values[offset + lane : (start + size) * n_features : size]
            found = distance(formula, totals[lane], row, point)
            if offer(lists, query, found, columns.order[start + first + lane]):
                most = limit(formula, bound_of(lists, query))
                near &= not_above(total, most)
    return most
