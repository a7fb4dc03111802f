"""A vantage-point tree, for a user's function when `algorithm` asks for a tree.

It calls the function as seldom as it can, trusting the triangle inequality: a row is no nearer to a
query than the difference of their distances to a third row. Growing the tree tests that on many
triangles, and a function that fails is searched pair by pair.
"""

from heapq import heappush, heappushpop
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.workers import Workers
from mrknn.search.metrics.named import Metric
from mrknn.search.special.pairwise import PairwiseIndex, measure_pairs
from mrknn.search.topk.results import Results
from mrknn.search.topk.select import select_edges

# Smaller leaves cost more calls in growing the tree than they save some hundreds of queries.
LEAF_ROWS = 64
# Fewer rows than this hold too few triangles to test the function.
FEWEST_ROWS = 100
# A function may round by these shares of a distance, as float32 does, and of a typical distance.
ROUNDING = 1e-6
TYPICAL_ROUNDING = 1e-7
QUERY_NS = 200_000
MOST_BLOCK_QUERIES = 64


class _VantageTree(NamedTuple):
    """A node is a span of `order`: a leaf, or its vantage row, the farther half and the nearer."""

    order: NDArray[np.int64]
    # From each position's row to the vantage row above it.
    reaches: NDArray[np.float64]
    # For the node that starts at a position, its rows' least and most distance to that row.
    shells: NDArray[np.float64]
    margin: float


def _halves(start: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
    middle = (start + 1 + end) // 2
    return (start + 1, middle), (middle, end)


def _grow(rows: NDArray[np.float64], metric: Metric) -> _VantageTree | None:
    """Return a tree, or None if the function is seen to be no metric."""
    order, spans, margin = np.arange(len(rows)), [(0, len(rows))], 0.0
    reaches, shells = np.full(len(rows), np.nan), np.full((len(rows), 2), np.nan)
    for start, end in spans:
        rest = slice(start + 1, end)
        found = measure_pairs(metric, rows[order[start : start + 1]], rows[order[rest]])[0]
        if not 0 <= found.min() <= found.max() < np.inf:
            return None
        margin = margin if start else float(np.median(found)) * TYPICAL_ROUNDING
        around = reaches[rest] + reaches[start]
        excess = np.maximum(found - around, np.abs(reaches[rest] - reaches[start]) - found)
        if (excess > ROUNDING * around + margin).any():
            return None
        ranks = np.argsort(-found)
        order[rest], reaches[rest] = order[rest][ranks], found[ranks]
        for first, last in _halves(start, end):
            shells[first] = reaches[last - 1], reaches[first]
            if last - first > LEAF_ROWS:
                spans.append((first, last))
    return _VantageTree(order, reaches, shells, margin)


class VantageIndex(PairwiseIndex):
    """Dense rows in their own order, and a tree of them if the function allows one."""

    def __init__(self, rows: NDArray[Any], metric: Metric) -> None:
        super().__init__(rows, metric)
        self._tree = _grow(self._rows, metric) if self.n_rows >= FEWEST_ROWS else None

    def _walk(
        self, tree: _VantageTree, point: Any, k: int, bound: float, stop: NDArray[np.uint8]
    ) -> dict[int, float]:
        """Return the distances of some rows, among them all within the k-th and the bound."""
        function, params, rows = self._metric.name, self._metric.params, self._rows
        measured: dict[int, float] = {}
        nearest: list[float] = []
        stack = [(0, self.n_rows, np.nan)]
        while stack and not stop[0]:
            start, end, above = stack.pop()
            low, high = tree.shells[start].tolist()
            slack = ROUNDING * (above + high) + tree.margin
            if max(low - above, above - high) > bound + slack:
                continue
            is_leaf = end - start <= LEAF_ROWS
            for at in range(start, end if is_leaf else start + 1):
                if is_leaf and abs(tree.reaches.item(at) - above) > bound + slack:
                    continue
                row = tree.order.item(at)
                found = measured[row] = np.asarray(function(point, rows[row], **params)).item()
                if found < bound:
                    (heappush if len(nearest) < k else heappushpop)(nearest, -found)
                    bound = -nearest[0] if len(nearest) == k else bound
            if not is_leaf:
                far, near = _halves(start, end)
                later, sooner = (far, near) if found < tree.shells.item(far[0], 0) else (near, far)
                stack += (*later, found), (*sooner, found)
        return measured

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        if (tree := self._tree) is None:
            return super().fill(queries, results, workers)
        queries, turn = self._own(queries), Lock()
        k = self.n_rows if results.tally.is_radius else results.lists.ids.shape[1]
        bounds = np.fmin(results.bounds if len(results.bounds) else [np.inf] * len(queries), np.inf)

        def search(block: slice) -> None:
            # The user's function may not be thread-safe.
            with turn:
                asked = zip(queries[block], bounds[block].tolist(), strict=True)
                found = [self._walk(tree, point, k, bound, workers.stop) for point, bound in asked]
            select_edges(
                frozen(np.array([each for own in found for each in own.values()], np.float64)),
                frozen(np.array([row for own in found for row in own], np.int64)),
                frozen(np.cumsum([0, *map(len, found)])),
                results.of(block),
            )

        blocks = workers.split(len(queries), QUERY_NS, most=MOST_BLOCK_QUERIES)
        workers.map(search, blocks, report=1)
