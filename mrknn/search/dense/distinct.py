"""An index for rows with many copies: search the distinct rows for the distinct queries.

The k nearest rows are all copies of the k nearest distinct rows, ranked by their first copies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import prefetch
from mrknn.jit.workers import Workers, even_slices
from mrknn.search.dense.duplicates import END, Chains, find_copies, number_chains
from mrknn.search.dense.repeats import fill_distinct
from mrknn.search.index import Index
from mrknn.search.rows.dense import float_rows
from mrknn.search.topk.lists import NO_ROW, Lists, not_after, precedes
from mrknn.search.topk.results import Results, bound_of
from mrknn.search.topk.ties import (
    LONGEST_SIZE,
    MIXED,
    Copies,
    Leeway,
    Tally,
    forget,
    slot_of,
    tally_row,
)
from mrknn.search.topk.totals import Terms, add_row, add_signed
from mrknn.search.topk.verdict import is_landslide

BATCH_QUERIES = 32
# The cost of one neighbour.
UNFOLD_NS = 25
# A chain is summed once, not walked for each query, from this many rows on. Its totals must also
# take no more than a few words for each of them.
LONG_CHAIN = 4
MOST_ROW_WORDS = 4
# Each thread that sums chains needs totals of its own.
MOST_SHARES = 4
SHARE_ROWS = 100_000

# The terms that each index was last searched with, and its chains under them.
_summed: WeakKeyDictionary[Index, tuple[Any, Terms, Copies]] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Subset:
    """Some rows of an array, gathered only as they are read, so that no copy is made twice."""

    rows: NDArray[Any]
    kept: NDArray[np.int32]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.kept), self.rows.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.dtype

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, part: Any) -> NDArray[Any]:
        return self.rows.take(self.kept[part], axis=0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self[:]


@inlined
def _advance(distances: NDArray[np.float64], heads: NDArray[np.int64], at: Any, copy: int) -> None:
    """Replace a chain's head with its next copy, behind any earlier rows at the same distance."""
    while at + 1 < len(heads) and precedes(distances[at + 1], heads[at + 1], distances[at], copy):
        heads[at] = heads[at + 1]
        at += 1
    heads[at] = copy


@kernel
def _unfold(found: Lists, chains: Chains, lists: Lists, fronts: NDArray[np.uint64]) -> None:
    """Fill each query's list from that of its nearest distinct rows, which is used up.

    Each front is left at the first of `found` that has rows with no place.
    Queries take turns in batches, so that their walks along the chains wait for memory together.
    """
    for first in range(0, len(found.ids), BATCH_QUERIES):
        size = min(BATCH_QUERIES, len(found.ids) - first)
        for member in range(size):
            fronts[first + member], heads = 0, found.ids[first + member]
            for at in range(len(heads)):
                if heads[at] != NO_ROW:
                    heads[at] = chains.firsts[np.uint64(heads[at])]
        for slot in range(lists.ids.shape[1]):
            for member in range(size):
                query = np.uint64(first + member)
                front = fronts[query]
                lists.distances[query, slot] = found.distances[query, front]
                row = lists.ids[query, slot] = found.ids[query, front]
                copy = END if row == NO_ROW else chains.following[np.uint64(row)]
                prefetch(chains.following, copy)
                if copy == END:
                    fronts[query] = front + np.uint64(1)
                else:
                    _advance(found.distances[query], found.ids[query], np.int64(front), copy)


@kernel
def _tally_unplaced(found: Lists, fronts: NDArray[np.uint64], results: Results) -> None:
    """Bring totals of the distinct rows beyond `found` to those of the rows beyond `results`."""
    lists, tally, k = results.lists, results.tally, found.ids.shape[1]
    for query in range(len(fronts)):
        bound, front = bound_of(results, query), np.int64(fronts[query])
        if is_landslide(found, query):
            continue
        if not not_after(found.distances[query, -1], bound):
            forget(tally, query)
        if front == k or found.ids[query, front] == NO_ROW:
            continue
        nearest = found.distances[query, front]
        if not not_after(nearest, bound):
            continue
        # Whole chains go in, and then those of their rows that have a place come out.
        for at in range(k):
            distance, row = found.distances[query, at], found.ids[query, at]
            if row != NO_ROW and not_after(nearest, distance) & not_after(distance, bound):
                tally_row(tally, query, row)
        for at in range(k):
            if not_after(nearest, lists.distances[query, at]):
                add_signed(
                    tally.terms, lists.ids[query, at], tally.totals[slot_of(tally, query)], -1
                )


@kernel
def _find_long(
    numbers: NDArray[np.int32],
    firsts: NDArray[np.int32],
    size: int,
    heads: NDArray[np.int32],
    sizes: NDArray[np.uint8],
) -> int:
    """Fill in the zeroed `heads` and the `sizes` of `Copies`, and count the long chains."""
    for number in numbers:
        heads[np.uint32(number)] += 1
    n_long = 0
    for number in range(len(heads)):
        is_long, sizes[number] = heads[number] >= size, min(heads[number], LONGEST_SIZE)
        heads[number], n_long = ~n_long if is_long else firsts[number], n_long + is_long
    return n_long


@kernel
def _sum_long(
    numbers: NDArray[np.int32],
    first: int,
    heads: NDArray[np.int32],
    terms: Terms,
    totals: NDArray[np.int64],
) -> None:
    for row in range(len(numbers)):
        head = heads[np.uint32(numbers[row])]
        if head < 0:
            add_row(terms, first + row, totals[np.uint32(~head)])


@kernel
def _mark_mixed(
    numbers: NDArray[np.int32], codes: NDArray[np.uint8], shared: NDArray[np.uint8]
) -> None:
    """Given the class of each chain's first row, mark the chains that have others."""
    for row in range(len(numbers)):
        number = np.uint32(numbers[row])
        shared[number] |= MIXED * (shared[number] != codes[row, 0, 0])


class DistinctIndex(Index):
    """Another index over the distinct rows, and the chains of their copies."""

    _known_numbers: NDArray[np.int32] | None = None

    def __init__(self, rows: NDArray[Any], build: Callable[[Any], Index], workers: Workers) -> None:
        rows = float_rows(rows, workers)
        self.n_rows = len(rows)
        self._chains = find_copies(rows, workers)
        self.inner = build(_Subset(rows, self._chains.firsts))

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        fill_distinct(self._fill_each, queries, results, workers)

    def _fill_each(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        lists, found, tally = results.lists, Lists.allocate(*results.lists.ids.shape), results.tally
        if len(tally.slots):
            # The order of the chains says which of their rows are neighbours.
            copies, leeway = self._copies(tally, workers), Leeway(tally.leeway.most_dissent)
            results = results._replace(tally=tally._replace(copies=copies, leeway=leeway))
        self.inner.fill(queries, results._replace(lists=found), workers)

        def unfold(block: slice) -> None:
            own, fronts = found.of(block), np.empty(block.stop - block.start, np.uint64)
            _unfold(own._replace(ids=own.ids.copy()), self._chains, lists.of(block), fronts)
            if len(tally.slots):
                _tally_unplaced(own, fronts, results.of(block))

        workers.map(unfold, workers.split(len(queries), lists.ids.shape[1] * UNFOLD_NS))

    def _copies(self, tally: Tally, workers: Workers) -> Copies:
        """Return the chains, with the long ones summed. Views of the same terms are summed once."""
        terms = tally.terms
        key = [part.__array_interface__ for part in terms[:2] if part.size], terms[2:]
        known, _, copies = _summed.get(self, (None, None, Copies()))
        if known != key:
            firsts, following = self._chains
            heads, size = np.zeros_like(firsts), max(LONG_CHAIN, terms.width // MOST_ROW_WORDS)
            sizes = np.empty(len(firsts), np.uint8)
            n_long = _find_long(self._numbers, firsts, size, heads, sizes)

            def add_up(run: slice) -> NDArray[np.int64]:
                totals = np.zeros((n_long, terms.width), np.int64)
                _sum_long(self._numbers[run], run.start, heads, terms, totals)
                return totals

            n_shares = min(workers.count, MOST_SHARES, self.n_rows // SHARE_ROWS + 1)
            totals = reduce(iadd, workers.map(add_up, even_slices(self.n_rows, n_shares)))
            copies = Copies(frozen(heads), following, frozen(totals), frozen(sizes))
        if tally.leeway.most_dissent >= 0 and not len(copies.codes):
            shared = terms.codes[self._chains.firsts, 0, 0]
            _mark_mixed(self._numbers, terms.codes, shared)
            copies = copies._replace(codes=frozen(shared))
        # Keeping the terms keeps their addresses from being used again.
        _summed[self] = key, terms, copies
        return copies

    @property
    def _numbers(self) -> NDArray[np.int32]:
        if self._known_numbers is None:
            self._known_numbers = frozen(number_chains(self._chains))
        return self._known_numbers

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self.inner.take(self._numbers[start:stop])
