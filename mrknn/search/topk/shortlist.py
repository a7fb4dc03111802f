"""Rows that may be among a query's nearest, kept until the last moment before they are measured.

An index knows each row's *key* to within a range, from `least` to `most`; keys grow with distance.
The k-th smallest `most` bounds the search, so most rows that are added early are overtaken and
never measured. Rows come and go a vector at a time, with no branch on any one of them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import CACHE_LINE
from mrknn.jit.compiling import inlined, method, subroutine
from mrknn.jit.references import by_reference
from mrknn.jit.simd import (
    LANES,
    broadcast,
    compress,
    count_bits,
    first_lanes,
    lane_min,
    load,
    minimum,
    not_above,
    prefetch,
    select,
    store,
)
from mrknn.search.topk.rank import RankScratch
from mrknn.search.topk.refine import refine, row_at
from mrknn.search.topk.results import Results, bound_of, starting_bound
from mrknn.search.topk.verdict import UNMEASURED, list_unmeasured

# No row whose key is above `bound` can be a neighbour. A shortlist is reviewed once `count` rows
# are `due`. The query's list holds `n_listed` measured rows. The first slot keeps the
# `credit` of all their polls for a landslide.
STATE = np.dtype(
    [("bound", "f8"), *((name, "i8") for name in ("count", "due", "query", "n_listed", "credit"))]
)
# These cover the rounding of keys to float32, and its underflow.
KEY_SLACK = 1 + 1e-6
TINY_KEY = 1e-37
# Two keys and a position.
ENTRY_BYTES = 12
# From this width, it takes longer to measure a row than to see whether it is sure of a place.
FEWEST_COSTLY_FEATURES = 512


@by_reference
class Shortlists(NamedTuple):
    """A shortlist in each slot, and the queries and neighbour lists that they belong to."""

    least: NDArray[np.float32]
    most: NDArray[np.float32]
    positions: NDArray[np.int32]
    states: NDArray[Any]
    spare: NDArray[np.float32]
    chosen: NDArray[np.int32]
    scratch: RankScratch
    queries: NDArray[np.float64]
    results: Results
    k: int
    # How far a key can be from that of the row's distance.
    margin: float = 0.0
    # Whether a key may also be any amount below that, so that only distances can bound a search.
    understates: bool = False

    @classmethod
    def empty(
        cls, n_slots: int, queries: NDArray[np.float64], results: Results, room: int = 0
    ) -> "Shortlists":
        """Return shortlists that are yet to begin."""
        k = results.lists.ids.shape[1]
        shape = n_slots, room or room_for(k, queries.shape[1])
        return cls(
            np.empty(shape, np.float32),
            np.empty(shape, np.float32),
            np.empty(shape, np.int32),
            # The padding keeps other threads' small arrays out of these cache lines.
            np.zeros(n_slots + 4, STATE)[2:-2],
            np.empty(2 * k + LANES, np.float32),
            np.empty(shape[1], np.int32),
            RankScratch.empty(shape[1] + k),
            queries,
            results,
            k,
        )


def room_for(k: int, n_features: int) -> int:
    """Return how many rows a shortlist holds, in whole vectors: more if they are wide."""
    return (4 * k + min(n_features, 512) + 96) // LANES * LANES


@method
def key_of(refiner: Any, distance: float) -> Any:
    """Return a key above which a row is farther than `distance`. NaN rules nothing out."""


@method
def query_at(refiner: Any, queries: NDArray[np.float64], query: int) -> Any:
    """Return a query in float64, inside a tuple, as Numba cannot return a bare view."""
    return (queries[query],)


@inlined
def _widened(shortlists: Shortlists, key: float) -> float:
    return key * KEY_SLACK + 2 * shortlists.margin


@inlined
def begin(shortlists: Shortlists, slot: int, query: int, refiner: Any) -> None:
    """Give a slot to a query."""
    state = shortlists.states[slot]
    key = key_of(refiner, starting_bound(shortlists.results, query))
    state.bound = minimum(_widened(shortlists, key), np.inf)
    state.query, state.due = query, shortlists.k
    state.count = state.n_listed = 0


@inlined
def fetch_shortlist(shortlists: Shortlists, slot: int) -> None:
    """Start to bring the head of a shortlist into the cache."""
    start = slot * shortlists.least.shape[1]
    for at in start, start + CACHE_LINE // 4:
        prefetch(shortlists.least, at)
        prefetch(shortlists.most, at)
        prefetch(shortlists.positions, at)


@inlined
def _put(shortlists: Shortlists, at: int, kept: int, positions: Any, least: Any, most: Any) -> int:
    store(shortlists.least, at, compress(kept, least))
    store(shortlists.most, at, compress(kept, most))
    store(shortlists.positions, at, compress(kept, positions))
    return count_bits(kept)


@inlined
def add(
    shortlists: Shortlists, slot: int, lanes: int, positions: Any, least: Any, most: Any
) -> bool:
    """Add some lanes of a vector of rows. Return whether a review cannot wait."""
    state, room = shortlists.states[slot], shortlists.least.shape[1]
    count = state.count
    count += _put(shortlists, slot * room + count, lanes, positions, least, most)
    state.count = count
    return count > room - LANES


@inlined
def bound_kth(keys: NDArray[np.float32], count: int, k: int) -> float:
    """Return a key that at least `k` of the first `count` do not exceed, or infinity.

    It is the best of two vectors of candidates, so it is exact for few keys, and close for many.
    Lanes past `count` may hold anything: a candidate need not be a key.
    """
    head, tail = load(keys, 0), load(keys, max(count - LANES, 0))
    # The lowest key of each lane is a better candidate when k is a small part of the count.
    for first in range(LANES, count - LANES if count > 3 * k else 0, LANES):
        head = minimum(load(keys, first), head)
    under_head = under_tail = broadcast(np.int32(0))
    for at in range(count):
        key = keys[np.uint64(at)]
        under_head = select(not_above(key, head), under_head + 1, under_head)
        under_tail = select(not_above(key, tail), under_tail + 1, under_tail)
    best = broadcast(np.float32(np.inf))
    best = select(not_above(k, under_head), minimum(head, best), best)
    return lane_min(select(not_above(k, under_tail), minimum(tail, best), best)) + TINY_KEY


@inlined
def tighten(shortlists: Shortlists, slot: int, key: float) -> None:
    """Note that `k` rows have keys no higher than this."""
    state = shortlists.states[slot]
    if not (shortlists.understates or shortlists.results.tally.is_radius):
        state.bound = minimum(_widened(shortlists, key), state.bound)


@inlined
def _keep(shortlists: Shortlists, slot: int, floor: float) -> int:
    """Drop the rows beyond the bound. Choose those with `most` up to `floor`, and count them."""
    state, start = shortlists.states[slot], slot * shortlists.least.shape[1]
    count, bound, n_kept, n_chosen = state.count, state.bound, 0, 0
    for first in range(0, count, LANES):
        least, most = load(shortlists.least, start + first), load(shortlists.most, start + first)
        positions = load(shortlists.positions, start + first)
        near = not_above(least, bound) & first_lanes(count - first)
        chosen = near & not_above(most, floor) if floor >= 0 else 0
        if floor >= 0:
            store(shortlists.chosen, n_chosen, compress(chosen, positions))
            n_chosen += count_bits(chosen)
        n_kept += _put(shortlists, start + n_kept, near ^ chosen, positions, least, most)
    state.count = n_kept
    return n_chosen


@subroutine
def _prune(shortlists: Shortlists, slot: int) -> None:
    count = shortlists.states[slot].count
    tighten(shortlists, slot, bound_kth(shortlists.most[slot], count, shortlists.k))
    _keep(shortlists, slot, -1.0)


@inlined
def _most_measured_at_once(shortlists: Shortlists) -> int:
    return 2 * shortlists.k + 4


@subroutine
def _measure(shortlists: Shortlists, slot: int, refiner: Any, n_allowed: int) -> None:
    """Measure rows until at most `n_allowed` are left.

    If there are many, those surely within the bound go first: their distances rule out most others.
    """
    state, results = shortlists.states[slot], shortlists.results
    (point,) = query_at(refiner, shortlists.queries, state.query)
    floor = state.bound if state.count > _most_measured_at_once(shortlists) else np.inf
    while True:
        positions = shortlists.chosen[: _keep(shortlists, slot, floor)]
        state.n_listed = refine(
            refiner, positions, point, shortlists.scratch, results, state.query, state.n_listed
        )
        key = key_of(refiner, bound_of(results, state.query))
        state.bound = minimum(_widened(shortlists, key), state.bound)
        if state.count:
            _prune(shortlists, slot)
        if state.count <= n_allowed:
            return
        floor = np.inf


@inlined
def review(shortlists: Shortlists, slot: int, refiner: Any) -> None:
    """Tighten a query's bound and drop the rows beyond it. If too many remain, measure some."""
    state, room = shortlists.states[slot], shortlists.least.shape[1] - LANES
    _prune(shortlists, slot)
    if state.count > room * 3 // 4:
        _measure(shortlists, slot, refiner, room // 2)
    state.due = state.count + state.count // 4 + 4


@inlined
def _list_certain(shortlists: Shortlists, slot: int, refiner: Any) -> None:
    """List, as if nearest, each row of a pruned shortlist that fewer than k others may precede.

    Only the positions of the others are closed up, so they must then be measured all at once.
    """
    state, lists = shortlists.states[slot], shortlists.results.lists
    least, positions, n_left = shortlists.least[slot], shortlists.positions[slot], 0
    for at in range(state.count):
        reach, n_rivals = _widened(shortlists, shortlists.most[slot, at] + TINY_KEY), 0
        for first in range(0, state.count, LANES):
            rivals = not_above(load(least, first), reach) & first_lanes(state.count - first)
            n_rivals += count_bits(rivals)
        if n_rivals <= shortlists.k and state.n_listed < shortlists.k - 1:
            lists.distances[state.query, state.n_listed] = UNMEASURED
            lists.ids[state.query, state.n_listed] = row_at(refiner, positions[at])[1]
            state.n_listed += 1
        else:
            positions[n_left], n_left = positions[at], n_left + 1
    state.count = n_left


@inlined
def conclude(shortlists: Shortlists, slot: int, refiner: Any) -> None:
    """Complete a query's neighbour list."""
    state, results = shortlists.states[slot], shortlists.results
    if state.count > shortlists.k + 2 * (not results.tally.leeway.ignores_order):
        _prune(shortlists, slot)
    positions = shortlists.positions[slot, : state.count]
    if not state.n_listed:
        if list_unmeasured(results, state.query, positions, refiner, shortlists.states[0]):
            return
        if (
            shortlists.queries.shape[1] >= FEWEST_COSTLY_FEATURES
            and shortlists.k < state.count <= _most_measured_at_once(shortlists)
            and results.tally.leeway.ignores_order
            and not shortlists.understates
        ):
            _list_certain(shortlists, slot, refiner)
    _measure(shortlists, slot, refiner, 0)
