"""Rows that passed the scan's filter, kept until the last moment before they are measured.

A row's score gives a range for its distance. The k-th smallest upper end bounds the search without
any row being read, so most rows that pass early are overtaken and never measured. All distances
here are between embedded points.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.cells import aligned, prefetch_row
from mrknn.search.compiling import inlined, subroutine
from mrknn.search.distances import SLACK, chord, measure
from mrknn.search.nearest import Lists, bound_of, offer
from mrknn.search.simd import LANES, load, maximum, minimum, store

CANDIDATE = np.dtype([("least", "f8"), ("most", "f8"), ("row", "i8")])
# Keeping upper ends in order costs k for each row, so longer lists use measured distances alone.
LONGEST_RANKED = 4096


class Shortlists(NamedTuple):
    """The state of a block of queries."""

    # Each query's smallest upper ends, ascending, after one vector of minus infinity.
    uppers: NDArray[np.float64]
    candidates: NDArray[Any]
    counts: NDArray[np.int64]
    # No row whose point is farther than this can be a neighbour.
    reaches: NDArray[np.float64]
    k: int
    margin: float

    @classmethod
    def empty(cls, n_queries: int, k: int, margin: float) -> "Shortlists":
        """Return shortlists with nothing on them."""
        n_ranked = -(-k // LANES) * LANES if k <= LONGEST_RANKED else 0
        uppers = aligned((n_queries, LANES + n_ranked), np.float64)
        uppers[:, :LANES], uppers[:, LANES:] = -np.inf, np.inf
        candidates = np.empty((n_queries, room_for(k)), CANDIDATE)
        counts, reaches = np.zeros(n_queries, np.int64), np.full(n_queries, np.inf)
        return cls(uppers, candidates, counts, reaches, k, margin)


class Judge(NamedTuple):
    """What measuring needs: `numbers` says which of `queries` each list belongs to."""

    formula: Any
    rows: NDArray[Any]
    queries: NDArray[np.float64]
    numbers: NDArray[np.int64]
    lists: Lists


def room_for(k: int) -> int:
    """Return how many candidates a shortlist holds."""
    return 4 * min(k, LONGEST_RANKED) + 32


@inlined
def _tighten(shortlists: Shortlists, query: int, bound: float) -> None:
    reach = bound * SLACK + 2 * shortlists.margin
    shortlists.reaches[query] = minimum(reach, shortlists.reaches[query])


@inlined
def add(shortlists: Shortlists, query: int, row: int, least: float, most: float) -> bool:
    """Put a row on a query's shortlist, and return whether that is now full."""
    candidate = shortlists.candidates[query, shortlists.counts[query]]
    candidate.least, candidate.most, candidate.row = least, most, row
    shortlists.counts[query] += 1
    uppers = shortlists.uppers[query]
    for first in range(len(uppers) - LANES, 0, -LANES):
        is_last = uppers[first - 1] <= most
        store(uppers, first, minimum(maximum(load(uppers, first - 1), most), load(uppers, first)))
        if is_last:
            break
    if len(uppers) > LANES:
        _tighten(shortlists, query, uppers[LANES + shortlists.k - 1])
    return shortlists.counts[query] == shortlists.candidates.shape[1]


@subroutine
def settle(shortlists: Shortlists, query: int, judge: Judge, room_left: int) -> None:
    """Drop the candidates that are out of reach. If more than `room_left` remain, measure them."""
    candidates, reach = shortlists.candidates[query], shortlists.reaches[query]
    count = 0
    for at in range(shortlists.counts[query]):
        candidates[count] = candidates[at]
        count += not candidates[at].least > reach
    shortlists.counts[query] = count
    if count <= room_left:
        return
    shortlists.counts[query] = 0
    for at in range(min(count, 32)):
        prefetch_row(judge.rows, candidates[at].row)
    point = judge.queries[judge.numbers[query]]
    # The likeliest go first, and their true distances rule out many of the rest.
    for turn in range(2 * count):
        candidate = candidates[turn if turn < count else turn - count]
        is_due = (candidate.most <= reach) == (turn < count)
        if is_due and not candidate.least > shortlists.reaches[query]:
            found = measure(judge.formula, judge.rows[candidate.row], point)
            if offer(judge.lists, query, found, candidate.row):
                _tighten(shortlists, query, chord(judge.formula, bound_of(judge.lists, query)))
