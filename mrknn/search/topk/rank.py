"""Put measured rows in order, with no branch on any one of them.

A row's rank is the number of rows before it, counted a vector at a time. Many rows are first
spread into bins by distance, so that each need only be compared with those in its own bin.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, subroutine
from mrknn.jit.references import by_reference
from mrknn.jit.simd import LANES, broadcast, lane_of, load, maximum, minimum, select
from mrknn.search.topk.lists import Lists, clear, finish, offer, precedes

# Up to this many rows, comparing every pair is quicker than spreading them.
MOST_UNSPREAD = 3 * LANES + 8
# Ties fill one bin. A heap is quicker once a typical row shares its bin with this many.
FULLEST_BIN = 128 * LANES
# Bins reach below the farthest row by this many times the mean row does.
BIN_REACH = 4


@by_reference
class RankScratch(NamedTuple):
    """Measured rows. Their `bits` order them, with NaN last: all negative distances are the same.

    `distances` and `ids` have a second half to spare.
    """

    distances: NDArray[np.float64]
    bits: NDArray[np.int64]
    ids: NDArray[np.int32]
    ranked: NDArray[np.int32]
    starts: NDArray[np.int32]

    @classmethod
    def empty(cls, n_rows: int) -> "RankScratch":
        """Return room for some rows, and for a vector to overhang."""
        room = n_rows + LANES
        distances, ids = np.empty(2 * room), np.empty(2 * room, np.int32)
        return cls(distances, distances.view(np.int64), ids, *np.empty((2, room), np.int32))


class _Bins(NamedTuple):
    """Even bins of distance, from `low` on, and whether each holds few rows."""

    low: float
    scale: float
    last: float
    are_small: bool


@inlined
def _bin_of(bins: _Bins, distance: float) -> np.uint32:
    """Whatever the scale, this never falls as the distance grows. NaN goes to the last bin."""
    return np.uint32(maximum(minimum((distance - bins.low) * bins.scale, bins.last), 0.0))


@subroutine
def _spread(scratch: RankScratch, count: int) -> _Bins:
    """Sort rows into as many bins, leaving in `starts` where each bin begins."""
    distances, ids, starts = scratch.distances, scratch.ids, scratch.starts
    spare_distances, spare_ids = distances[len(starts) :], ids[len(starts) :]
    high = total = 0.0
    for at in range(count):
        spare_distances[at], spare_ids[at], starts[at] = distances[at], ids[at], 0
        high, total = maximum(distances[at], high), total + distances[at]
    span = maximum(minimum(BIN_REACH * (high - total / count), high), 0.0)
    bins = _Bins(high - span, count / span, count - 1.0, True)
    for at in range(count):
        own = scratch.ranked[at] = _bin_of(bins, spare_distances[at])
        starts[own] += 1
    end = n_pairs = 0
    for at in range(count):
        end, n_pairs = end + starts[at], n_pairs + starts[at] * starts[at]
        starts[at] = end
    starts[count] = count
    for at in range(count):
        own = np.uint32(scratch.ranked[at])
        place = starts[own] = np.uint32(starts[own] - 1)
        distances[place], ids[place] = spare_distances[at], spare_ids[at]
    return _Bins(bins.low, bins.scale, bins.last, n_pairs <= count * FULLEST_BIN)


@inlined
def rank(scratch: RankScratch, count: int, lists: Lists, query: int) -> None:
    """Fill a query's list with the nearest of the first `count` rows, in order."""
    distances, ids = lists.distances[query], lists.ids[query]
    bins = _spread(scratch, count) if count > MOST_UNSPREAD else _Bins(0.0, 0.0, 0.0, True)
    if count < len(ids) or not bins.are_small:
        clear(lists, query)
    if not bins.are_small:
        for row in range(count):
            offer(lists, query, scratch.distances[row], scratch.ids[row])
        finish(lists, query)
        return
    for first in range(0, count, LANES):
        n_lanes, start, stop = min(count - first, LANES), 0, count
        if count > MOST_UNSPREAD:
            start = scratch.starts[_bin_of(bins, scratch.distances[first])]
            stop = scratch.starts[_bin_of(bins, scratch.distances[first + n_lanes - 1]) + 1]
        bits, numbers = load(scratch.bits, first), load(scratch.ids, first)
        ranks = broadcast(np.int32(start))
        for other in range(np.uint64(start), np.uint64(stop)):
            other_bits, other_id = broadcast(scratch.bits[other]), broadcast(scratch.ids[other])
            ranks = select(precedes(other_bits, other_id, bits, numbers), ranks + 1, ranks)
        for lane in range(n_lanes):
            scratch.ranked[np.uint32(lane_of(ranks, lane))] = first + lane
    for slot in range(min(count, len(ids))):
        at = np.uint32(scratch.ranked[slot])
        distances[slot], ids[slot] = scratch.distances[at], scratch.ids[at]
