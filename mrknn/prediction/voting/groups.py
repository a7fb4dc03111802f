"""Walk a neighbour list by groups of rows at one distance, which share their places equally.

If a group of n rows holds places whose weights add up to w, each of its rows weighs w / n. That is
the mean of the vote over every order of the training rows. A group's sums are exact, so they
depend neither on that order nor on how much of the group had a place in the list.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined
from mrknn.mapreduce.hits import Hits, are_tied
from mrknn.search.topk.totals import Terms, add_row


class Ballots(NamedTuple):
    """A `Hits` as flat arrays, which kernels take quickly, with each neighbour's weight.

    Empty `weights` are all 1. Empty `slots` mean that ties are not shared.
    """

    distances: NDArray[np.float64]
    weights: NDArray[np.float64]
    codes: NDArray[Any]
    amounts: NDArray[np.float64]
    slots: NDArray[np.int32]
    totals: NDArray[np.int64]
    layout: tuple[int, int, int]

    @classmethod
    def of(cls, hits: Hits, block: slice, weights: NDArray[np.float64]) -> "Ballots":
        """Return the ballots of a run of the queries."""
        (distances, _), terms, (slots, totals) = hits
        rows = slice(block.start * distances.shape[1], block.stop * distances.shape[1])
        arrays: Any = map(frozen, (terms.codes[rows], terms.amounts[rows], slots[block], totals))
        return cls(frozen(distances[block]), weights, *arrays, terms[2:])  # type: ignore[call-arg]


@inlined
def terms_of(ballots: Ballots) -> Terms:
    """Return the neighbours' terms."""
    n_codes, exponent, n_limbs = ballots.layout
    return Terms(ballots.codes, ballots.amounts, n_codes, exponent, n_limbs)


@inlined
def end_of_group(ballots: Ballots, query: int, start: int) -> int:
    """Return the rank after the last one in the list that ties with `start`."""
    distances, end = ballots.distances[query], start + 1
    while (
        len(ballots.slots) and end < len(distances) and are_tied(distances[end], distances[start])
    ):
        end += 1
    return end


@inlined
def slot_of(ballots: Ballots, query: int, end: int) -> Any:
    """Return the row of totals for the rest of the group that ends at a rank, or -1."""
    is_last = len(ballots.slots) > 0 and end == ballots.distances.shape[1]
    return np.int64(ballots.slots[query]) if is_last else -1


@inlined
def add_group(
    ballots: Ballots, query: int, start: int, end: int, totals: NDArray[np.int64]
) -> None:
    """Add the group at some ranks to a row of totals, with its rows that had no place."""
    terms, slot = terms_of(ballots), slot_of(ballots, query, end)
    for column in range(len(totals) if slot >= 0 else 0):
        totals[column] += ballots.totals[slot, column]
    for rank in range(start, end):
        add_row(terms, query * ballots.distances.shape[1] + rank, totals)
