"""Spare a query its measuring, when its shortlist leaves the vote in no doubt.

A shortlist holds every row that can have a share in the vote. So there are two such cases:

- It holds just k rows, and the vote ignores their order. They are listed as they come.
- It is a *landslide*: so few rows differ from one class that it wins whichever are nearest. The
  list then repeats one row of that class.

Such a list has the distances 1, 2 and so on. It can be voted on, but not shown or merged. Nor can
one from a slightly longer shortlist, whose rows are `UNMEASURED` if they are sure of a place.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, subroutine
from mrknn.search.topk.lists import NO_ROW, Lists
from mrknn.search.topk.refine import row_at
from mrknn.search.topk.results import Results
from mrknn.search.topk.ties import MIXED, Tally

# A poll that fails takes two fifths of the time that a landslide saves. So polls stop while they
# are in debt, which each query that is not polled reduces by one.
POLL_COST = 16
LANDSLIDE_GAIN = 40
MOST_CREDIT = 256
UNMEASURED = -1.0


@inlined
def _id_at(refiner: Any, position: int) -> np.uint64:
    return np.uint64(row_at(refiner, position)[1])


@inlined
def _class_of(tally: Tally, row: np.uint64) -> np.int64:
    codes = tally.copies.codes
    return np.int64(codes[row] if len(codes) else tally.terms.codes[row, 0, 0])


@inlined
def _poll(tally: Tally, positions: NDArray[np.int32], refiner: Any) -> int:
    """Return a row of the class that wins by a landslide, or `NO_ROW`."""
    # If any class has a majority, Boyer and Moore's count ends on it.
    elected: Any = 0
    winner: Any = 0
    sizes, lead, dissent = tally.copies.sizes, 0, 0
    for position in positions:
        row = _id_at(refiner, position)
        code = _class_of(tally, row)
        elected, winner = np.int64(row) if lead == 0 else elected, code if lead == 0 else winner
        lead += 2 * (code == winner) - 1
    for position in positions:
        row = _id_at(refiner, position)
        dissent += (sizes[row] if len(sizes) else 1) * (_class_of(tally, row) != winner)
    return NO_ROW if dissent > tally.leeway.most_dissent or winner == MIXED else elected


@subroutine
def list_unmeasured(
    results: Results, query: int, positions: NDArray[np.int32], refiner: Any, polls: Any
) -> bool:
    """Fill a query's list from its whole shortlist and return True, if the vote is in no doubt."""
    tally, (distances, ids), elected = results.tally, results.lists, NO_ROW
    k = ids.shape[1]
    if not (tally.leeway.ignores_order and len(positions) == k):
        if tally.leeway.most_dissent < 0 or len(positions) < k:
            return False
        if polls.credit < 0:
            polls.credit += 1
            return False
        elected = _poll(tally, positions, refiner)
        gain = LANDSLIDE_GAIN * (elected != NO_ROW)
        polls.credit = min(polls.credit + gain - POLL_COST, MOST_CREDIT)
        if elected == NO_ROW:
            return False
    for slot in range(k):
        row = np.int64(_id_at(refiner, positions[slot])) if elected == NO_ROW else elected
        distances[query, slot], ids[query, slot] = slot + 1, row
    return True


@inlined
def is_landslide(lists: Lists, query: int) -> bool:
    """Whether a list repeats a row. That cannot be told of a list of one, and need not be."""
    return lists.ids.shape[1] > 1 and lists.ids[query, 0] == lists.ids[query, 1] != NO_ROW
