"""Run a search of any size on a backend, a batch of queries at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mrknn.backends.base import Backend
from mrknn.jit.workers import even_slices
from mrknn.mapreduce import Job
from mrknn.mapreduce.neighbors import NEIGHBOR_BYTES
from mrknn.progress import progress_bar
from mrknn.search import Rows
from mrknn.search.topk.lists import Lists
from mrknn.sources import Source

# A query's place in the search order.
QUERY_BYTES = 16


class Batch(NamedTuple):
    """The final neighbours of the consecutive queries in `queries`."""

    queries: slice
    lists: Lists


@dataclass(frozen=True)
class Engine:
    """A source, and the backend that searches it."""

    source: Source
    backend: Backend
    n_jobs: int | None = None
    verbose: bool = False

    def search(
        self, load: Callable[[slice], Rows], n_queries: int, k: int, row_bytes: int | None = None
    ) -> Iterator[Batch]:
        """Yield the `k` nearest rows to each query, in query order.

        `load` returns the checked queries of a slice. `row_bytes` is the size of one, if they are
        not dense.
        """
        if row_bytes is None:
            row_bytes = 8 * self.source.n_features
        n_bytes = n_queries * (row_bytes + QUERY_BYTES + k * NEIGHBOR_BYTES)
        n_batches = min(-(-n_bytes // self.backend.batch_bytes), n_queries)
        with progress_bar("Searching", self.verbose, n_queries, "queries", stays=True) as advance:
            for queries in even_slices(n_queries, n_batches) if n_queries else []:
                yield self._run(queries, load(queries), k, advance)

    def _run(self, queries: slice, rows: Rows, k: int, advance: Callable[[float], object]) -> Batch:
        left = float(rows.shape[0])

        def report(share: float) -> None:
            nonlocal left
            advance(count := min(share * rows.shape[0], left))
            left -= count

        job = Job(self.source, rows, k, self.n_jobs, report)
        found = job.check(self.backend.run(job))
        report(1)
        return Batch(queries, found.lists)
