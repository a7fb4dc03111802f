"""One pass over a source for a batch of queries: what a backend is given to run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from mrknn.errors import CoverageError
from mrknn.mapreduce.neighbors import Neighbors, check_mapped
from mrknn.mapreduce.request import Request
from mrknn.search import Rows, Workers
from mrknn.sources import Source


def _unreported(share: float) -> None:
    """Take a progress report that nobody asked for."""


class Job(NamedTuple):
    """A request to be mapped over every partition of a source.

    Attributes
    ----------
    source : Source
    request : Request
    n_jobs : int or None
        The estimator's `n_jobs`.
    progress : callable
        To be called, from any thread of the driver, with each share of the job as it is done.
    """

    source: Source
    request: Request
    n_jobs: int | None = None
    progress: Callable[[float], object] = _unreported

    @property
    def queries(self) -> Rows:
        return self.request.queries

    @property
    def k(self) -> int:
        return self.request.k

    @property
    def partitions(self) -> Iterable[int]:
        """The partitions that some query searches. Mapping any other does nothing."""
        visits = self.request.visits
        return range(self.source.n_partitions) if visits is None else visits.keys()

    @property
    def n_pairs(self) -> int:
        """The number of (query, row) pairs that the job must cover."""
        sizes, count = self.source.sizes, self.request.count_visitors
        return sum(sizes[partition] * count(partition) for partition in self.partitions)

    def map(
        self, partition: int, block: slice = slice(None), workers: Workers | None = None
    ) -> Neighbors:
        """Search one partition for a block of the queries, by default all, on one thread."""
        if workers is None:
            with Workers() as alone:
                return self.map(partition, block, alone)
        request = self.request.of(block)
        return request.map([partition], lambda _: self.source.indexes(partition, workers), workers)

    def check(self, result: Neighbors) -> Neighbors:
        """Return a result, having proved that each query searched each of its partitions once."""
        check_mapped(result, self.partitions)
        if result.n_queries != (n_queries := self.queries.shape[0]):
            raise CoverageError(
                f"{result.n_queries} queries were answered, but there are {n_queries}."
            )
        if result.n_pairs != self.n_pairs:
            raise CoverageError(
                f"{result.n_pairs / n_queries:.15g} training rows were searched for each query, "
                f"but there are {self.n_pairs / n_queries:.15g} to search."
            )
        return result
