"""Rows that may be among a query's nearest, kept until the last moment before they are measured.

An index knows each row's *key* to within a range, from `least` to `most`; keys grow with distance.
The k-th smallest `most` bounds the search, so most rows that are added early are overtaken and
never measured. Rows come and go a vector at a time, with no branch on any one of them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import inlined, method, subroutine
from mrknn.search.measuring import Bench, finish_long, settle
from mrknn.search.nearest import Lists, bound_of
from mrknn.search.simd import (
    LANES,
    choose,
    copies,
    count_bits,
    counting_from,
    first_lanes,
    lane_min,
    load,
    minimum,
    not_above,
    squeeze,
    store,
)

# No row whose key is above `reach` can be a neighbour. A shortlist is reviewed once `count` rows
# reach `due`. The query's list holds `n_listed` measured rows.
STATE = np.dtype(
    [("reach", "f8"), *((name, "i8") for name in ("count", "due", "query", "n_listed"))]
)
# These cover the rounding of keys to float32, and its underflow.
KEY_SLACK = 1 + 1e-6
TINY_KEY = 1e-37


class Shortlists(NamedTuple):
    """A shortlist in each slot, and the queries and neighbour lists that they belong to."""

    least: NDArray[np.float32]
    most: NDArray[np.float32]
    positions: NDArray[np.int32]
    states: NDArray[Any]
    spare: NDArray[np.float32]
    bench: Bench
    queries: NDArray[np.float64]
    lists: Lists
    k: int
    # How far a key can be from that of the row's distance.
    margin: float

    @classmethod
    def empty(
        cls, n_slots: int, queries: NDArray[np.float64], lists: Lists, margin: float = 0.0
    ) -> "Shortlists":
        """Return shortlists that are yet to begin."""
        k = lists.rows.shape[1]
        shape = n_slots, room_for(k)
        return cls(
            np.empty(shape, np.float32),
            np.empty(shape, np.float32),
            np.empty(shape, np.int32),
            np.empty(n_slots, STATE),
            np.empty(LANES, np.float32),
            Bench.empty(shape[1] + k),
            queries,
            lists,
            k,
            margin,
        )


def room_for(k: int) -> int:
    """Return how many rows a shortlist has room for: a whole number of vectors."""
    return (4 * k + 96) // LANES * LANES + LANES


@method
def key_of(judge: Any, distance: float) -> Any:
    """Return a key above which a row is farther than `distance`. NaN rules nothing out."""


@inlined
def begin(shortlists: Shortlists, slot: int, query: int) -> None:
    """Give a slot to a query."""
    state = shortlists.states[slot]
    state.reach, state.query, state.due = np.inf, query, shortlists.k
    state.count = state.n_listed = 0


@inlined
def _put(shortlists: Shortlists, at: int, kept: int, positions: Any, least: Any, most: Any) -> int:
    store(shortlists.least, at, squeeze(kept, least))
    store(shortlists.most, at, squeeze(kept, most))
    store(shortlists.positions, at, squeeze(kept, positions))
    return count_bits(kept)


@inlined
def add(shortlists: Shortlists, slot: int, lanes: int, first: int, least: Any, most: Any) -> bool:
    """Add some lanes of the rows from position `first` on. Return whether a review cannot wait."""
    state, room = shortlists.states[slot], shortlists.least.shape[1]
    count = state.count
    count += _put(shortlists, slot * room + count, lanes, counting_from(first), least, most)
    state.count = count
    return count > room - LANES


@inlined
def bound_kth(keys: NDArray[np.float32], count: int, k: int) -> float:
    """Return a key that at least `k` of the first `count` do not exceed, or infinity.

    It is the best of two vectors of candidates, so it is exact for few keys, and close for many.
    Lanes past `count` may hold anything: a candidate need not be a key.
    """
    head, tail = load(keys, 0), load(keys, max(count - LANES, 0))
    under_head = under_tail = copies(np.int32(0))
    for at in range(count):
        key = keys[np.uint64(at)]
        under_head = choose(not_above(key, head), under_head + 1, under_head)
        under_tail = choose(not_above(key, tail), under_tail + 1, under_tail)
    best = copies(np.float32(np.inf))
    best = choose(not_above(k, under_head), minimum(head, best), best)
    return lane_min(choose(not_above(k, under_tail), minimum(tail, best), best))


@inlined
def tighten(shortlists: Shortlists, slot: int, key: float) -> None:
    """Note that `k` rows have keys no higher than this."""
    state = shortlists.states[slot]
    state.reach = minimum(key * KEY_SLACK + TINY_KEY + 2 * shortlists.margin, state.reach)


@subroutine
def _prune(shortlists: Shortlists, slot: int) -> None:
    state, start = shortlists.states[slot], slot * shortlists.least.shape[1]
    count, n_kept = state.count, 0
    tighten(shortlists, slot, bound_kth(shortlists.most[slot], count, shortlists.k))
    reach = state.reach
    for first in range(0, count, LANES):
        least, most = load(shortlists.least, start + first), load(shortlists.most, start + first)
        kept = not_above(least, reach) & first_lanes(count - first)
        positions = load(shortlists.positions, start + first)
        n_kept += _put(shortlists, start + n_kept, kept, positions, least, most)
    state.count = n_kept


@subroutine
def _measure(shortlists: Shortlists, slot: int, judge: Any) -> None:
    state, lists = shortlists.states[slot], shortlists.lists
    positions, point = shortlists.positions[slot, : state.count], shortlists.queries[state.query]
    state.n_listed = settle(
        judge, positions, point, shortlists.bench, lists, state.query, state.n_listed
    )
    state.count = 0


@inlined
def review(shortlists: Shortlists, slot: int, judge: Any) -> None:
    """Tighten a query's reach and drop the rows beyond it. If too many remain, measure them."""
    state, k = shortlists.states[slot], shortlists.k
    _prune(shortlists, slot)
    if state.count > 3 * k + 48:
        _measure(shortlists, slot, judge)
        tighten(shortlists, slot, key_of(judge, bound_of(shortlists.lists, state.query)))
    state.due = state.count + state.count // 4 + 4


@inlined
def conclude(shortlists: Shortlists, slot: int, judge: Any) -> None:
    """Complete a query's neighbour list."""
    state = shortlists.states[slot]
    if state.count > shortlists.k + 2:
        _prune(shortlists, slot)
    _measure(shortlists, slot, judge)
    finish_long(shortlists.lists, state.query)
