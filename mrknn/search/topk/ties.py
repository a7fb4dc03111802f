"""Totals of the rows that a query wants, but that have no place in its list.

A query takes a *slot*, a row of totals, when it first needs one. Slots are handed out in order, so
the memory of the rest is never touched.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, subroutine
from mrknn.jit.llvm import instruction
from mrknn.jit.references import by_reference
from mrknn.jit.simd import lowest_bit
from mrknn.search.topk.totals import Terms, add_signed

NO_SLOT = -1
# The class of a chain whose rows differ, and the size of any chain this long or longer.
MIXED = LONGEST_SIZE = 255
# Rows add nothing but their count.
COUNTS = Terms.of(np.empty((0, 0), np.uint8), np.empty((0, 0)), 0)


class Ties(NamedTuple):
    """Each query's row of `totals`, or `NO_SLOT`. Queries may share a row, and some go unused."""

    slots: NDArray[np.int32]
    totals: NDArray[np.int64]


class Leeway(NamedTuple):
    """What a vote would not notice, for `verdict`.

    `most_dissent` is how many neighbours can differ from the class of all the rest. It is negative,
    unless the terms are one output's, with at most `MIXED` classes.
    """

    most_dissent: int = -1
    ignores_order: bool = False


NO_LEEWAY = Leeway()


class Copies(NamedTuple):
    """What the rows of an index stand for, if each is a chain of training rows.

    A head is a chain's first row, or `~n` for a long chain whose totals are `totals[n]`. Its size
    stops at `LONGEST_SIZE`. `codes` are the chains' classes, if landslides are looked for.
    """

    heads: NDArray[np.int32] = frozen(np.empty(0, np.int32))
    following: NDArray[np.int32] = frozen(np.empty(0, np.int32))
    totals: NDArray[np.int64] = frozen(np.empty((0, 0), np.int64))
    sizes: NDArray[np.uint8] = frozen(np.empty(0, np.uint8))
    codes: NDArray[np.uint8] = frozen(np.empty(0, np.uint8))


@by_reference
class Tally(NamedTuple):
    """`Ties` as they are found. A query that has a slot `s` with nothing in it holds `-2 - s`."""

    slots: NDArray[np.int32]
    totals: NDArray[np.int64]
    n_taken: NDArray[np.int64]
    terms: Terms
    is_radius: bool
    copies: Copies
    leeway: Leeway = NO_LEEWAY

    @classmethod
    def empty(
        cls,
        n_queries: int,
        terms: Terms,
        is_radius: bool,
        copies: Copies,
        leeway: Leeway = NO_LEEWAY,
    ) -> "Tally":
        """Return a tally with nothing in it, given terms `as_bytes`."""
        slots, totals = np.empty(n_queries, np.int32), np.empty((n_queries, terms.width), np.int64)
        slots.fill(NO_SLOT)
        return cls(slots, totals, np.zeros(1, np.int64), terms, is_radius, copies, leeway)

    def with_slots(self, slots: NDArray[np.int32]) -> "Tally":
        """Return the same tally, for other queries."""
        return Tally(slots, *self[1:])

    def ties(self) -> Ties:
        """Return the outcome."""
        return Ties(np.maximum(self.slots, NO_SLOT), self.totals[: self.n_taken[0]])


# With no slots, nothing is tallied.
NO_TALLY = Tally.empty(0, COUNTS.as_bytes(), False, Copies())


@instruction
def _take_number(_: Any, counter: Any) -> Any:
    """Return a counter's value, and add one to it, whatever other threads do."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", pointer, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), emit


@inlined
def forget(tally: Tally, query: int) -> None:
    """Empty a query's totals."""
    tally.slots[query] = min(tally.slots[query], -2 - tally.slots[query])


@inlined
def slot_of(tally: Tally, query: int) -> np.int64:
    """Return the row of totals that a query adds to."""
    slot = np.int64(tally.slots[query])
    if slot < 0:
        slot = tally.slots[query] = _take_number(tally.n_taken) if slot == NO_SLOT else -2 - slot
        for column in range(tally.totals.shape[1]):
            tally.totals[slot, column] = 0
    return slot


@inlined
def is_crowded_out(tally: Tally, distances: NDArray[np.float64], ids: NDArray[np.int64]) -> bool:
    """Whether copies of a full list's nearer rows will fill it, so that its ties cannot count."""
    sizes, count = tally.copies.sizes, 0
    for slot in range(0 if tally.is_radius or not len(sizes) else len(ids)):
        count += sizes[np.uint64(ids[slot])] * (distances[slot] < distances[-1])
    return count >= len(ids)


@subroutine
def tally_rows(tally: Tally, query: int, first: Any, lanes: Any) -> None:
    """Add rows of an index to a query's totals: from `first` on, those with a bit in `lanes`."""
    totals, (heads, following, sums, _, _) = tally.totals[slot_of(tally, query)], tally.copies
    while lanes:
        row, lanes = first + lowest_bit(lanes), lanes & lanes - 1
        row = heads[row] if len(heads) else row
        for column in range(len(totals) if row < 0 else 0):
            totals[column] += sums[~row, column]
        while row >= 0:
            add_signed(tally.terms, row, totals, 1)
            row = following[row] if len(heads) else -1


@inlined
def tally_row(tally: Tally, query: int, row: int) -> None:
    """Add one of an index's rows to a query's totals."""
    tally_rows(tally, query, np.int64(row), np.int64(1))
