"""What a search collects: each query's nearest rows within its starting bound, and those left over.

An index discards only rows that are strictly beyond `bound_of`, and hands over every other once:
to `collect`, or through `refine`. So no index need know which collector it serves.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel, subroutine
from mrknn.jit.references import by_reference
from mrknn.search.topk.lists import NO_ROW, Lists, not_after, offer
from mrknn.search.topk.ties import (
    COUNTS,
    NO_LEEWAY,
    NO_TALLY,
    Leeway,
    Tally,
    Ties,
    forget,
    slot_of,
    tally_row,
)
from mrknn.search.topk.totals import Terms

NO_BOUNDS = frozen(np.empty(0))


class Collector(NamedTuple):
    """What to keep besides the k nearest rows.

    With `terms`, it is the totals of the rows that are as far as the k-th but have no place. With
    `is_radius` too, it is those of all the rows within the starting bound that have no place.
    With any `leeway`, lists may be fit only for the vote.
    """

    terms: Terms | None = None
    is_radius: bool = False
    leeway: Leeway = NO_LEEWAY


NEAREST = Collector()
WITHIN_RADIUS = Collector(COUNTS, is_radius=True)


class Found(Lists):
    """Neighbour lists, and the `ties` that were left out of them if the collector has terms."""

    ties: Ties | None = None


@by_reference
class Results(NamedTuple):
    """What a search fills. `bounds` is empty, or has one for each query."""

    lists: Lists
    bounds: NDArray[np.float64] = NO_BOUNDS
    tally: Tally = NO_TALLY

    def of(self, block: slice) -> "Results":
        """Return a view of some queries' results."""
        tally = self.tally.with_slots(self.tally.slots[block])
        return Results(self.lists.of(block), self.bounds[block], tally)

    def blank(self, queries: NDArray[np.integer]) -> "Results":
        """Return results in which to search for some queries afresh. They keep their slots."""
        bounds = frozen(self.bounds[queries]) if len(self.bounds) else self.bounds
        slots = self.tally.slots[queries] if len(self.tally.slots) else self.tally.slots
        tally = self.tally.with_slots(np.minimum(slots, -2 - slots))
        return Results(Lists.allocate(len(queries), self.lists.ids.shape[1]), bounds, tally)

    def apart(self) -> "Results":
        """Return results of their own, for the same queries' search of some of the rows."""
        tally = self.tally
        tally = Tally.empty(len(tally.slots), tally.terms, tally.is_radius, tally.copies)
        return Results(Lists.allocate(*self.lists.ids.shape), self.bounds, tally)


@inlined
def starting_bound(results: Results, query: int) -> float:
    """Return the distance past which a query wants no row, or NaN."""
    return results.bounds[query] if len(results.bounds) else np.nan


@inlined
def bound_of(results: Results, query: int) -> float:
    """Return the distance past which no row can now be collected, or NaN."""
    last, start = results.lists.distances[query, -1], starting_bound(results, query)
    return start if results.tally.is_radius or not_after(start, last) else last


@subroutine
def _tally_dropped(results: Results, query: int, distance: float, row: int, before: float) -> None:
    bound = bound_of(results, query)
    if not not_after(before, bound):
        forget(results.tally, query)
    if row != NO_ROW and not_after(distance, bound):
        tally_row(results.tally, query, row)


@inlined
def collect(results: Results, query: int, distance: float, row: int) -> None:
    """Take a row that has been measured."""
    lists, before = results.lists, bound_of(results, query)
    last, last_row = lists.distances[query, -1], lists.ids[query, -1]
    if distance == last and row > last_row:
        if len(results.tally.slots):
            tally_row(results.tally, query, row)
    elif not_after(distance, before):
        if offer(lists, query, distance, row):
            distance, row = last, last_row
        if len(results.tally.slots):
            _tally_dropped(results, query, distance, row, before)


@kernel
def add_ties(results: Results, part: Results) -> None:
    """Add the totals of a part whose lists have been collected, where they are still wanted."""
    for query in range(len(part.tally.slots)):
        slot = part.tally.slots[query]
        if slot >= 0 and not_after(bound_of(part, query), bound_of(results, query)):
            totals = results.tally.totals[slot_of(results.tally, query)]
            for column in range(len(totals)):
                totals[column] += part.tally.totals[slot, column]
