"""Search where each query is its distances to the training rows: all of them, or a sparse graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.workers import Workers
from mrknn.search.index import Index, Rows
from mrknn.search.rows.csr import Compressed, own_csr
from mrknn.search.rows.dense import as_queries
from mrknn.search.topk.results import Results
from mrknn.search.topk.select import select_edges, select_nearest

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

    def fill(self, queries: Rows, results: Results, workers: Workers) -> None:
        n_queries, k = results.lists.ids.shape
        graph = None if isinstance(queries, np.ndarray) else Compressed.of(own_csr(queries))
        if graph and not len(results.bounds) and (fewest := np.diff(graph.starts).min()) < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest} "
                "neighbors in precomputed graph matrix. Decrease number of neighbors used or "
                "recompute the graph with more neighbors."
            )

        def select(block: slice) -> None:
            if graph is None:
                select_nearest(as_queries(queries[block]), 0, results.of(block), True, True)
            else:
                select_edges(*graph[:2], graph.starts[block.start :], results.of(block))

        query_ns = len(graph.values) / n_queries * EDGE_NS if graph else self.n_rows * DISTANCE_NS
        workers.map(select, workers.split(n_queries, query_ns), report=1)
