"""What every index does, and how a search is shared between threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from mrknn.jit.arrays import all_frozen, frozen
from mrknn.jit.workers import Workers
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.results import NEAREST, NO_BOUNDS, Collector, Found, Results, add_ties
from mrknn.search.topk.select import select_listed
from mrknn.search.topk.ties import NO_TALLY, Tally

# A 2-D NumPy array, or a SciPy CSR matrix.
Rows: TypeAlias = Any

# With fewer queries than this for each thread, threads share out the rows instead.
FEW_QUERIES = 4
# Each block of queries reads all the rows, which takes as long as searching them for a few.
BLOCK_QUERIES = 48


class Index(ABC):
    """A checked copy of some training rows, arranged for exact search.

    An index is never changed once built, so threads can share it. It pickles as plain arrays, and
    works when they come back as read-only memory maps.
    """

    n_rows: int
    _rows: Rows

    def search(
        self,
        queries: Rows,
        k: int,
        workers: Workers,
        collector: Collector = NEAREST,
        bounds: Any = None,
    ) -> Found:
        """Return each checked query's `k` nearest rows, in order. Spare slots hold (NaN, NO_ROW).

        `bounds` leaves out the rows that are farther from each query, unless it is NaN there.
        """
        n_queries, tally = queries.shape[0], NO_TALLY
        bounds = NO_BOUNDS if bounds is None else frozen(np.full(n_queries, bounds, np.float64))
        if collector.terms is not None:
            terms = collector.terms.as_bytes()
            tally = Tally.empty(
                n_queries, terms, collector.is_radius, tally.copies, collector.leeway
            )
        found = Found.allocate(n_queries, k)
        self.fill(queries, Results(Lists(*found), bounds, tally), workers)
        if collector.terms is not None:
            found.ties = tally.ties()
        return found

    @abstractmethod
    def fill(self, queries: Rows, results: Results, workers: Workers) -> None:
        """Collect, once each, all the rows that are not strictly too far from each query."""

    def self_join(self, k: int, workers: Workers) -> "Index | None":
        """Return an index that is quicker for one search of all the rows themselves, if any is."""
        return None

    def rows(self, start: int, stop: int) -> Rows:
        """Return a run of the rows that the index was built from."""
        return self._rows[start:stop]

    def take(self, ids: Any) -> Rows:
        """Return some of those rows, by number."""
        return self._rows[ids]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: all_frozen(value) for name, value in state.items()})


def search_exhaustively(
    search: Callable[[slice, slice, Results], None],
    n_rows: int,
    results: Results,
    pair_ns: float,
    workers: Workers,
    most_queries: int,
) -> None:
    """Run `search(queries, span, results)` over tasks that cover every (query, row) pair once."""
    n_queries = len(results.lists.ids)
    spans = workers.split(n_rows, n_queries * pair_ns)
    if len(spans) > 1 and n_queries < FEW_QUERIES * workers.count:

        def search_span(span: slice) -> Results:
            part = results.apart()
            search(slice(0, n_queries), span, part)
            return part

        parts = workers.map(search_span, spans, report=1)
        listed = zip(*(part.lists for part in parts), strict=True)
        select_listed(Lists(*map(np.hstack, listed)), results)
        for part in parts if len(results.tally.slots) else ():
            add_ties(results, part)
        return
    fewest = min(BLOCK_QUERIES, n_queries // workers.count) if len(spans) > 1 else n_queries
    blocks = workers.split(n_queries, n_rows * pair_ns, fewest=max(fewest, 1), most=most_queries)
    workers.map(lambda block: search(block, slice(0, n_rows), results), blocks, report=1)
