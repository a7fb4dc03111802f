"""Search where each query is its distances to the training rows: all of them, or a sparse graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import kernel
from mrknn.jit.workers import Workers
from mrknn.search.index import Index, Rows
from mrknn.search.rows.csr import Compressed, own_csr
from mrknn.search.rows.dense import as_queries
from mrknn.search.topk.lists import Lists, clear, finish, offer
from mrknn.search.topk.select import select_nearest

DISTANCE_NS = 1
EDGE_NS = 10


def check_graph_format(graph: Any) -> None:
    """Refuse the sparse formats that cannot tell a distance of zero from a missing one."""
    if hasattr(graph, "tocsr") and graph.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse matrix in {graph.format!r} format is not supported due to its handling of "
            "explicit zeros"
        )


def check_distances(distances: NDArray[Any]) -> None:
    """Raise ValueError unless every value is a distance."""
    lowest, highest = distances.min(initial=0), distances.max(initial=0)
    if np.isnan(lowest):
        raise ValueError("Input X contains NaN.")
    if np.isinf(lowest) or np.isinf(highest):
        raise ValueError("Input X contains infinity.")
    if lowest < 0:
        raise ValueError("Negative values in data passed to X, a precomputed distance matrix.")


@kernel
def _select_edges(graph: Compressed, lists: Lists) -> None:
    for query in range(len(lists.ids)):
        clear(lists, query)
        for edge in range(graph.starts[query], graph.starts[query + 1]):
            offer(lists, query, graph.values[edge], graph.columns[edge])
        finish(lists, query)


def _search_graph(graph: Compressed, lists: Lists, workers: Workers) -> None:
    n_queries, k = lists.ids.shape
    if (fewest := np.diff(graph.starts).min()) < k:
        raise ValueError(
            f"{k} neighbors per samples are required, but some samples have only {fewest} "
            "neighbors in precomputed graph matrix. Decrease number of neighbors used or recompute "
            "the graph with more neighbors."
        )
    workers.map(
        lambda block: _select_edges(
            graph._replace(starts=graph.starts[block.start : block.stop + 1]), lists.of(block)
        ),
        workers.split(n_queries, len(graph.values) / n_queries * EDGE_NS),
        report=True,
    )


class PrecomputedIndex(Index):
    """The distances between all the training rows, which only leave-one-out reads."""

    def __init__(self, rows: Rows) -> None:
        self.n_rows = rows.shape[0]
        if rows.shape[1] != self.n_rows:
            raise ValueError(
                "Precomputed matrix must be square. "
                f"Input is a {rows.shape[0]}x{rows.shape[1]} matrix."
            )
        self._rows = np.array(rows) if isinstance(rows, np.ndarray) else own_csr(rows)

    def search(self, queries: Rows, k: int, workers: Workers) -> Lists:
        lists = Lists.allocate(queries.shape[0], k)
        if isinstance(queries, np.ndarray):
            workers.map(
                lambda block: select_nearest(
                    as_queries(queries[block]), 0, lists.of(block), True, True
                ),
                workers.split(len(queries), self.n_rows * DISTANCE_NS),
                report=True,
            )
        else:
            _search_graph(Compressed.of(own_csr(queries)), lists, workers)
        return lists

    def rows(self, start: int, stop: int) -> Rows:
        return self._rows[start:stop]
