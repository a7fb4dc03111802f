"""One search of a source for a batch of queries, and its map step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mrknn.errors import CoverageError
from mrknn.mapreduce.neighbors import Neighbors, check_coverage, merge
from mrknn.search import Rows, Workers
from mrknn.search.topk.lists import Lists
from mrknn.sources import IndexedBlock, Source


def map_partition(
    partition: int,
    blocks: Iterable[IndexedBlock],
    query_blocks: Sequence[Rows],
    k: int,
    workers: Workers,
) -> list[Neighbors]:
    """Search the blocks of one partition, which may be none. Return a record per query block."""
    found = [
        Neighbors(Lists.allocate(queries.shape[0], 0), k, frozenset([partition]), 0)
        for queries in query_blocks
    ]
    for index, ids in blocks:
        for number, queries in enumerate(query_blocks):
            distances, rows = index.search(queries, min(k, index.n_rows), workers)
            if isinstance(ids, np.ndarray):
                rows = ids[rows]
            elif ids:
                rows += ids
            record = Neighbors(Lists(distances, rows), k, frozenset(), index.n_rows)
            found[number] = merge(found[number], record)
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
        return map_partition(partition, blocks, [self.queries[block]], self.k, workers)[0]

    def check(self, result: Neighbors) -> Neighbors:
        """Return a result, having proved that it counts each training row once for each query."""
        check_coverage(result, self.source.n_partitions, self.source.n_rows)
        if (n_answered := len(result.lists.ids)) != (n_queries := self.queries.shape[0]):
            raise CoverageError(f"{n_answered} queries were answered, but there are {n_queries}.")
        return result
