"""Run a search of any size on a backend, a batch of queries at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.base import Backend
from mrknn.jit.workers import even_slices
from mrknn.mapreduce import Job
from mrknn.mapreduce.neighbors import NEIGHBOR_BYTES
from mrknn.search import Rows
from mrknn.sources import Source

# A query's place in the search order.
QUERY_BYTES = 16


class Batch(NamedTuple):
    """The final neighbours of the consecutive queries in `queries`."""

    queries: slice
    distances: NDArray[np.float64]
    ids: NDArray[np.int64]


@contextmanager
def _progress_bar(n_queries: int, shown: bool) -> Iterator[Callable[[float], object]]:
    """Yield a function that moves the bar to a number of queries."""
    if not shown:
        yield lambda done: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=n_queries, desc="Searching", unit=" queries") as bar:
        yield lambda done: bar.update(max(round(done) - bar.n, 0))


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
        with _progress_bar(n_queries, self.verbose) as move_to:
            for queries in even_slices(n_queries, n_batches) if n_queries else []:
                yield self._run(queries, load(queries), k, move_to)

    def _run(self, queries: slice, rows: Rows, k: int, move_to: Callable[[float], object]) -> Batch:
        done = float(queries.start)

        def advance(share: float) -> None:
            nonlocal done
            done += share * (queries.stop - queries.start)
            move_to(min(done, queries.stop))

        job = Job(self.source, rows, k, self.n_jobs, advance)
        found = job.check(self.backend.run(job))
        move_to(queries.stop)
        return Batch(queries, found.distances, found.ids)
