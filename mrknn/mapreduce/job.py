"""One search of a source for a batch of queries, and its map step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mrknn.mapreduce.neighbors import CoverageError, Neighbors, merge
from mrknn.search import Rows, Workers
from mrknn.search.nearest import Lists
from mrknn.sources import IndexedBlock, Source


def map_partition(
    partition: int, blocks: Iterable[IndexedBlock], queries: Rows, k: int, workers: Workers
) -> Neighbors:
    """Search the blocks of one partition, which may be none."""
    found = Neighbors(*Lists.allocate(queries.shape[0], 0), k, frozenset([partition]), 0)
    for index, ids in blocks:
        distances, rows = index.search(queries, min(k, index.n_rows), workers)
        if isinstance(ids, np.ndarray):
            rows = ids[rows]
        elif ids:
            rows += ids
        found = merge(found, Neighbors(distances, rows, k, frozenset(), index.n_rows))
        # Let a streamed block go before the next one is loaded.
        del index, ids
    return found


def _unreported(share: float) -> None:
    """Take a progress report that nobody asked for."""


@dataclass(frozen=True)
class Job:
    """What a backend is asked to do: find the `k` nearest rows of `source` to each query.

    Attributes
    ----------
    source : Source
    queries : array or CSR matrix of shape (n_queries, n_features)
    k : int
    n_jobs : int or None
        The estimator's `n_jobs`.
    progress : callable
        To be called, from any thread of the driver, with each share of the job as it is done.
    """

    source: Source
    queries: Rows
    k: int
    n_jobs: int | None = None
    progress: Callable[[float], object] = _unreported

    def map(
        self, partition: int, block: slice = slice(None), workers: Workers | None = None
    ) -> Neighbors:
        """Search one partition for a block of the queries, by default all, on one thread."""
        if workers is None:
            with Workers() as alone:
                return self.map(partition, block, alone)
        blocks = self.source.indexes(partition, workers)
        return map_partition(partition, blocks, self.queries[block], self.k, workers)

    def check(self, result: Neighbors) -> Neighbors:
        """Return a result, having proved that it counts each training row once for each query."""
        source = self.source
        if missing := set(range(source.n_partitions)) - result.partitions:
            raise CoverageError(f"Training partition {min(missing)} was never searched.")
        if result.n_rows != source.n_rows:
            raise CoverageError(
                f"{result.n_rows} training rows were searched, but there are {source.n_rows}."
            )
        if len(result.ids) != self.queries.shape[0]:
            raise CoverageError(
                f"{len(result.ids)} queries were answered, but there are {self.queries.shape[0]}."
            )
        return result
