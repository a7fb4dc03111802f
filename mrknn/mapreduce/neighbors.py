"""The record that map emits, and the merge that is both combine and reduce."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.errors import CoverageError
from mrknn.mapreduce.hits import Hits, absorb
from mrknn.search import Workers
from mrknn.search.topk.lists import NO_ROW


class Neighbors(NamedTuple):
    """The nearest rows to a block of queries, among some partitions.

    Attributes
    ----------
    hits : Hits
    queries : ndarray or None
        The rising numbers of the queries in `hits`: the others have nothing. None is all of them.
    n_queries : int
    partitions : frozenset of int
        The partitions that were mapped.
    n_pairs : int
        The sum, over the queries, of the rows in the partitions that each one searched.
    is_radius : bool
        Whether totals count all the rows within a radius, not just those that tie.
    """

    hits: Hits
    queries: NDArray[Any] | None
    n_queries: int
    partitions: frozenset[int]
    n_pairs: int
    is_radius: bool = False

    @property
    def numbers(self) -> NDArray[Any]:
        """The number of each query in `hits`."""
        return np.arange(self.n_queries) if self.queries is None else self.queries

    def compact(self) -> "Neighbors":
        """Return the same without the queries that found nothing, to be sent elsewhere."""
        filled = np.flatnonzero(self.hits.lists.ids[:, 0] != NO_ROW)
        if len(filled) == len(self.hits.lists.ids):
            return self._replace(hits=self.hits.compact())
        return self._replace(hits=self.hits.take(filled).compact(), queries=self.numbers[filled])

    def whole(self, has_ties: bool) -> Hits:
        """Return a list for every query."""
        if self.queries is None or len(self.queries) == self.n_queries:
            return self.hits
        hits = Hits.empty(self.n_queries, self.hits.lists.ids.shape[1], self.hits.terms, has_ties)
        with Workers() as alone:
            absorb(hits, self.queries, self.hits, self.is_radius, alone)
        return hits


def union(groups: Sequence[NDArray[Any]], n_queries: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the queries that are in any group, and a table of each one's place among them."""
    is_member = np.zeros(n_queries, bool)
    for group in groups:
        is_member[group] = True
    return np.flatnonzero(is_member), is_member.cumsum() - 1


def merge(first: Neighbors, *others: Neighbors) -> Neighbors:
    """Merge two or more records for the same queries, from different partitions."""
    partitions, k = set(first.partitions), first.hits.lists.ids.shape[1]
    for other in others:
        if repeated := partitions & other.partitions:
            raise CoverageError(f"Training partition {min(repeated)} was searched twice.")
        if (other.n_queries, other.hits.lists.ids.shape[1]) != (first.n_queries, k):
            raise CoverageError("Neighbour lists of different queries cannot be merged.")
        partitions |= other.partitions
    n_pairs = first.n_pairs + sum(other.n_pairs for other in others)
    merged, *rest = [record for record in (first, *others) if len(record.numbers)] or [first]
    if rest:
        queries, places = union([record.numbers for record in (merged, *rest)], first.n_queries)
        hits = Hits.empty(len(queries), k, merged.hits.terms, len(merged.hits.ties.slots) > 0)
        with Workers() as alone:
            for record in merged, *rest:
                absorb(hits, places[record.numbers], record.hits, first.is_radius, alone)
        merged = merged._replace(hits=hits, queries=queries)
    return merged._replace(partitions=frozenset(partitions), n_pairs=n_pairs)


def check_mapped(record: Neighbors, partitions: Any) -> Neighbors:
    """Return a record, having proved that it covers each of some partitions."""
    if missing := set(partitions) - record.partitions:
        raise CoverageError(f"Training partition {min(missing)} was never searched.")
    return record


def stack(blocks: Sequence[Neighbors]) -> Neighbors:
    """Join the records of consecutive query blocks, which must cover the same partitions."""
    if any(block.partitions != blocks[0].partitions for block in blocks):
        raise CoverageError("Some queries were searched over other training rows than others.")
    starts = np.cumsum([0, *(block.n_queries for block in blocks)]).tolist()
    numbers = [block.numbers + start for block, start in zip(blocks, starts, strict=False)]
    return blocks[0]._replace(
        hits=Hits.joined([block.hits for block in blocks]),
        queries=np.concatenate(numbers),
        n_queries=starts[-1],
        n_pairs=sum(block.n_pairs for block in blocks),
    )
