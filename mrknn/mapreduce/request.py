"""What is asked of the partitions, and the map step that answers it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.mapreduce.hits import NO_TIES, Hits, absorb, identify
from mrknn.mapreduce.neighbors import Neighbors, union
from mrknn.search import Rows, Workers
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.results import Collector
from mrknn.search.topk.ties import COUNTS, NO_LEEWAY, Leeway
from mrknn.search.topk.totals import Terms
from mrknn.sources.base import IndexedBlock, take_rows

Collect = Literal["nearest", "ties", "radius"]
# For each partition that has any, the rising numbers of the queries that search it.
Visits = Mapping[int, NDArray[Any]]
_NOBODY = np.empty(0, np.int64)


class Request(NamedTuple):
    """A search for each query's `k` nearest rows.

    Attributes
    ----------
    queries : array or CSR matrix of shape (n_queries, n_features)
    k : int
    terms : Terms
        The source's `blank`, if neighbours are to bring their terms.
    collect : {"nearest", "ties", "radius"}
        "ties" also totals the rows that tie with the k-th. "radius" counts all within `bounds`.
    bounds : ndarray of shape (n_queries,) or None
        No farther row is wanted. NaN is no bound.
    visits : dict or None
        None sends every query to every partition.
    leeway : Leeway
        Only a block of all `n_rows` rows heeds it, as nothing is merged then.
    n_rows : int
    """

    queries: Rows
    k: int
    terms: Terms = COUNTS
    collect: Collect = "nearest"
    bounds: NDArray[np.float64] | None = None
    visits: Visits | None = None
    leeway: Leeway = NO_LEEWAY
    n_rows: int = 0

    def of(self, run: slice) -> "Request":
        """Return the request of a run of the queries."""
        start, stop, _ = run.indices(self.queries.shape[0])
        visits = None
        if self.visits is not None:
            parts = {
                p: own[slice(*own.searchsorted([start, stop]))] for p, own in self.visits.items()
            }
            visits = {partition: own - start for partition, own in parts.items() if len(own)}
        bounds = None if self.bounds is None else self.bounds[run]
        return self._replace(queries=self.queries[run], bounds=bounds, visits=visits)

    def visitors(self, partition: int) -> NDArray[Any] | None:
        """Return the queries that search a partition. None is all of them."""
        return None if self.visits is None else self.visits.get(partition, _NOBODY)

    def count_visitors(self, partition: int) -> int:
        """Return how many queries search a partition."""
        visitors = self.visitors(partition)
        return self.queries.shape[0] if visitors is None else len(visitors)

    def search(self, block: IndexedBlock, queries: Rows, bounds: Any, workers: Workers) -> Hits:
        """Search one block for some of the queries."""
        terms = COUNTS if self.terms.width == 1 else block.terms
        assert terms is not None
        collector = Collector(
            None if self.collect == "nearest" else terms,
            self.collect == "radius",
            self.leeway if block.searcher.n_rows == self.n_rows else NO_LEEWAY,
        )
        found = block.searcher.search(queries, self.k, workers, collector, bounds)
        return identify(Lists(*found), found.ties or NO_TIES, block.ids, terms, workers)

    def map(
        self,
        partitions: Iterable[int],
        load: Callable[[int], Iterable[IndexedBlock]],
        workers: Workers,
    ) -> Neighbors:
        """Search some partitions in turn, each from the best bounds that the earlier ones left."""
        mapped, n_queries = frozenset(partitions), self.queries.shape[0]
        visited = [partition for partition in sorted(mapped) if self.count_visitors(partition)]
        queries = places = hits = first = None
        if self.visits is not None:
            queries, places = union([self.visits[partition] for partition in visited], n_queries)
        n_lists, n_pairs = n_queries if queries is None else len(queries), 0
        is_radius, has_ties = self.collect == "radius", self.collect != "nearest"
        for partition in visited:
            own, rows, given = self.visitors(partition), self.queries, self.bounds
            if own is not None and len(own) < n_queries:
                rows, given = take_rows(rows, own), None if given is None else given[own]
            for block in load(partition):
                n_pairs += block.searcher.n_rows * rows.shape[0]
                # A search of one block, which most are, has nothing to merge.
                if hits is None and first is None and rows.shape[0] == n_lists:
                    first = self.search(block, rows, given, workers)
                    del block
                    continue
                if hits is None:
                    hits = Hits.empty(n_lists, self.k, self.terms, has_ties)
                    if first is not None:
                        absorb(hits, np.arange(n_lists), first, is_radius, workers)
                at = np.arange(n_lists) if places is None else places[own]
                best = hits.lists.distances[at, -1]
                bounds = given if is_radius else best if given is None else np.fmin(best, given)
                absorb(hits, at, self.search(block, rows, bounds, workers), is_radius, workers)
                # Let a streamed block go before the next one is loaded.
                del block
        hits = hits or first or Hits.empty(n_lists, self.k, self.terms, has_ties)
        return Neighbors(hits, queries, n_queries, mapped, n_pairs, is_radius)
