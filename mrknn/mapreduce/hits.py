"""Queries' neighbours with all that a vote needs, and how those from two partitions are merged.

Each neighbour brings its own terms, so whoever merges or votes needs no training rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import prefetch
from mrknn.search import Workers
from mrknn.search.topk.lists import NO_ROW, Lists, not_after, precedes
from mrknn.search.topk.ties import COUNTS, Ties
from mrknn.search.topk.totals import Terms, add_row
from mrknn.sources.base import Ids, join_terms

# A distance and an id.
NEIGHBOR_BYTES = 16
PREFETCH_NEIGHBORS = 32
GATHER_NS = 2
MERGE_NS = 5
NO_TIES = Ties(np.empty(0, np.int32), np.empty((0, 1), np.int64))
_NO_IDS = frozen(np.empty(0, np.int64))


def _room(like: Terms, n_rows: int) -> Terms:
    codes = np.empty((n_rows, like.codes.shape[1]), like.codes.dtype)
    return Terms(codes, np.empty((n_rows, like.amounts.shape[1])), *like[2:])


class Hits(NamedTuple):
    """The nearest rows to some queries.

    Attributes
    ----------
    lists : Lists of shape (n_queries, k)
    terms : Terms
        Those of query q's neighbour j are row `q * k + j`.
    ties : Ties
        The totals of the rows that had no place in the lists. Empty unless they were collected.
    """

    lists: Lists
    terms: Terms = COUNTS
    ties: Ties = NO_TIES

    @classmethod
    def empty(cls, n_queries: int, k: int, like: Terms, has_ties: bool) -> "Hits":
        """Return lists that hold nothing, into which others can be merged."""
        lists, ties = (
            Lists(np.full((n_queries, k), np.nan), np.full((n_queries, k), NO_ROW)),
            NO_TIES,
        )
        if has_ties:
            ties = Ties(
                np.full(n_queries, -1, np.int32), np.empty((n_queries, like.width), np.int64)
            )
        return cls(lists, _room(like, n_queries * k), ties)

    def take(self, queries: slice | NDArray[np.integer]) -> "Hits":
        """Return some queries' neighbours: a view, if they are a run."""
        (n_queries, k), (slots, totals) = self.lists.ids.shape, self.ties

        def part(array: NDArray[Any]) -> NDArray[Any]:
            return array[queries] if isinstance(queries, slice) else array.take(queries, axis=0)

        lists = Lists(part(self.lists.distances), part(self.lists.ids))
        codes, amounts = (
            part(array.reshape(n_queries, k * array.shape[1])).reshape(
                lists.ids.size, array.shape[1]
            )
            for array in (self.terms.codes, self.terms.amounts)
        )
        ties = Ties(part(slots), totals) if len(slots) else self.ties
        return Hits(lists, Terms(codes, amounts, *self.terms[2:]), ties)

    def compact(self) -> "Hits":
        """Return the same with a row of totals for each query that has any, and no others."""
        slots, totals = self.ties
        tied = np.flatnonzero(slots >= 0)
        places = np.full(len(slots), -1, np.int32)
        places[tied] = np.arange(len(tied))
        return self._replace(ties=Ties(places, totals[slots[tied]]))

    def owned(self) -> "Hits":
        """Return the same in a form that can be changed: each query's totals are its own row."""
        slots, totals = self.ties
        tied, ties = np.flatnonzero(slots >= 0), self.ties
        if len(slots) and (len(totals) != len(slots) or (slots[tied] != tied).any()):
            ties = Ties(
                np.full(len(slots), -1, np.int32), np.empty((len(slots), totals.shape[1]), np.int64)
            )
            ties.slots[tied], ties.totals[tied] = tied, totals[slots[tied]]
        return self._replace(ties=ties).writable()

    def writable(self) -> "Hits":
        """Return the same in the one form that kernels take, copying only what a pickle froze."""
        arrays: Any = [*self.lists, *self.terms[:2], *self.ties]
        if all(array.flags.carray for array in arrays):
            return self
        arrays = [np.require(array, requirements=["C", "A", "W"]) for array in arrays]
        terms = self.terms._replace(codes=arrays[2], amounts=arrays[3])
        return Hits(Lists(*arrays[:2]), terms, Ties(*arrays[4:]))

    @classmethod
    def joined(cls, parts: Sequence["Hits"]) -> "Hits":
        """Return the neighbours of some queries after those of others."""
        if len(parts) == 1:
            return parts[0]
        ties = [part.compact().ties for part in parts if len(part.ties.slots)] or [NO_TIES]
        firsts = np.cumsum([0, *(len(part.totals) for part in ties)]).tolist()
        slots = [
            np.where(own < 0, own, own + first)
            for (own, _), first in zip(ties, firsts, strict=False)
        ]
        return cls(
            Lists(*map(np.concatenate, zip(*(part.lists for part in parts), strict=True))),
            join_terms([part.terms for part in parts]),
            Ties(np.concatenate(slots), np.concatenate([part.totals for part in ties])),
        )


@inlined
def copy_terms(source: Terms, row: int, target: Terms, place: int) -> None:
    """Copy one row's terms."""
    for output in range(source.codes.shape[1]):
        target.codes[np.uint64(place), output] = source.codes[np.uint64(row), output]
    for amount in range(source.amounts.shape[1]):
        target.amounts[np.uint64(place), amount] = source.amounts[np.uint64(row), amount]


@kernel
def _gather(
    rows: NDArray[np.int64],
    first_id: int,
    ids: NDArray[np.int64],
    codes: tuple[NDArray[Any], NDArray[Any]],
    amounts: tuple[NDArray[np.float64], NDArray[np.float64]],
) -> None:
    """Copy each row's terms from the first array of each pair, and turn its number into its id."""
    source, target = Terms(codes[0], amounts[0], 0, 0, 0), Terms(codes[1], amounts[1], 0, 0, 0)
    for at in range(len(rows)):
        ahead, row = rows[np.uint64(min(at + PREFETCH_NEIGHBORS, len(rows) - 1))], rows[at]
        prefetch(source.codes, ahead * source.codes.shape[1])
        if source.amounts.shape[1]:
            prefetch(source.amounts, ahead * source.amounts.shape[1])
        if row == NO_ROW:
            continue
        copy_terms(source, row, target, at)
        if len(ids):
            prefetch(ids, ahead)
            rows[at] = ids[np.uint64(row)]
        elif first_id:
            rows[at] = row + first_id


def identify(lists: Lists, ties: Ties, ids: Ids, terms: Terms, workers: Workers) -> Hits:
    """Give the rows that a block's index found their ids, in place, and their terms."""
    rows, room = lists.ids.reshape(-1), _room(terms, lists.ids.size)
    first_id, table = (0, frozen(ids)) if isinstance(ids, np.ndarray) else (ids, _NO_IDS)
    if terms is not COUNTS or first_id or len(table):
        codes, amounts = frozen(terms.codes), frozen(terms.amounts)
        workers.map(
            lambda run: _gather(
                rows[run], first_id, table, (codes, room.codes[run]), (amounts, room.amounts[run])
            ),
            workers.split(len(rows), GATHER_NS),
        )
    return Hits(lists, room, ties)


@inlined
def are_tied(distance: float, other: float) -> bool:
    """Whether two distances are the same. NaN ties with NaN."""
    return (not_after(distance, other) & not_after(other, distance)) != 0


@inlined
def own_slot(ties: Ties, query: int) -> int:
    """Return the number of a query's own row of totals, cleared if it had none."""
    for column in range(ties.totals.shape[1] if ties.slots[query] < 0 else 0):
        ties.totals[query, column] = 0
    ties.slots[query] = query
    return query


@inlined
def _add_dropped(into: Hits, query: int, source: Hits, own: int, first: int, edge: Any) -> None:
    """Total a list's entries from `first` on, as far as they tie with the edge."""
    k, (distance, is_radius) = source.lists.ids.shape[1], edge
    for slot in range(first, k):
        is_wanted = is_radius or are_tied(source.lists.distances[own, slot], distance)
        if source.lists.ids[own, slot] == NO_ROW or not is_wanted:
            return
        add_row(source.terms, own * k + slot, into.ties.totals[own_slot(into.ties, query)])


@kernel
def _absorb(
    into: Hits, places: NDArray[np.int64], part: Hits, run: tuple[int, int], is_radius: bool
) -> None:
    k = into.lists.ids.shape[1]
    for own in range(run[0], run[1]):
        if part.lists.ids[own, 0] == NO_ROW:
            continue
        query = places[own]
        distances, ids = into.lists.distances[query], into.lists.ids[query]
        others, other_ids = part.lists.distances[own], part.lists.ids[own]
        n_kept, n_taken, last = 0, 0, np.nan
        while n_kept + n_taken < k:
            if precedes(others[n_taken], other_ids[n_taken], distances[n_kept], ids[n_kept]):
                last, n_taken = others[n_taken], n_taken + 1
            else:
                last, n_kept = distances[n_kept], n_kept + 1
        if len(into.ties.slots):
            if not (is_radius or are_tied(distances[k - 1], last)):
                into.ties.slots[query] = -1
            _add_dropped(into, query, into, query, n_kept, (last, is_radius))
            _add_dropped(into, query, part, own, n_taken, (last, is_radius))
            if part.ties.slots[own] >= 0 and (is_radius or are_tied(others[k - 1], last)):
                totals, more = (
                    into.ties.totals[own_slot(into.ties, query)],
                    part.ties.totals[part.ties.slots[own]],
                )
                for column in range(len(totals)):
                    totals[column] += more[column]
        while n_taken:
            slot, a, b = n_kept + n_taken - 1, n_kept - 1, n_taken - 1
            if n_kept and precedes(others[b], other_ids[b], distances[a], ids[a]):
                distances[slot], ids[slot], n_kept = distances[a], ids[a], a
                copy_terms(into.terms, query * k + a, into.terms, query * k + slot)
            else:
                distances[slot], ids[slot], n_taken = others[b], other_ids[b], b
                copy_terms(part.terms, own * k + b, into.terms, query * k + slot)


def absorb(into: Hits, places: NDArray[Any], part: Hits, is_radius: bool, workers: Workers) -> None:
    """Merge neighbours among other rows into the `empty` or `owned` lists at some `places`."""
    places, part = frozen(places.astype(np.int64, copy=False)), part.writable()
    workers.map(
        lambda run: _absorb(into, places, part, (run.start, run.stop), is_radius),
        workers.split(len(places), MERGE_NS * into.lists.ids.shape[1]),
    )
