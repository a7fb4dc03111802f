"""An index for rows with many copies: search the distinct rows for the distinct queries.

The k nearest rows are all copies of the k nearest distinct rows, ranked by their first copies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import prefetch
from mrknn.jit.workers import Workers
from mrknn.search.dense.duplicates import END, Chains, find_copies, number_chains
from mrknn.search.index import Index
from mrknn.search.rows.dense import as_queries, float_rows
from mrknn.search.topk.lists import NO_ROW, Lists, precedes
from mrknn.search.topk.results import Results

# Too few to be worth checking for repeats.
FEW_QUERIES = 32
BATCH_QUERIES = 32
# The cost of one neighbour.
UNFOLD_NS = 25
REPEAT_NS = 2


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

    Queries take turns in batches, so that their walks along the chains wait for memory together.
    """
    for first in range(0, len(found.ids), len(fronts)):
        size = min(len(fronts), len(found.ids) - first)
        for member in range(size):
            fronts[member], heads = 0, found.ids[first + member]
            for at in range(len(heads)):
                if heads[at] != NO_ROW:
                    heads[at] = chains.firsts[np.uint64(heads[at])]
        for slot in range(lists.ids.shape[1]):
            for member in range(size):
                query, front = np.uint64(first + member), fronts[member]
                lists.distances[query, slot] = found.distances[query, front]
                row = lists.ids[query, slot] = found.ids[query, front]
                copy = END if row == NO_ROW else chains.following[np.uint64(row)]
                prefetch(chains.following, copy)
                if copy == END:
                    fronts[member] = front + np.uint64(1)
                else:
                    _advance(found.distances[query], found.ids[query], np.int64(front), copy)


class DistinctIndex(Index):
    """Another index over the distinct rows, and the chains of their copies."""

    def __init__(self, rows: NDArray[Any], build: Callable[[Any], Index], workers: Workers) -> None:
        rows = float_rows(rows, workers)
        self.n_rows = len(rows)
        self._chains = find_copies(rows, workers)
        self.inner = build(_Subset(rows, self._chains.firsts))

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        if len(queries) < FEW_QUERIES:
            return self._fill_each(queries, results, workers)
        queries, k = as_queries(queries), results.lists.ids.shape[1]
        asked = frozen(np.c_[queries, results.bounds]) if len(results.bounds) else queries
        repeats = find_copies(asked, workers)
        found, numbers = results.blank(repeats.firsts), number_chains(repeats)
        self._fill_each(queries.take(repeats.firsts, axis=0), found, workers)

        def repeat(block: slice) -> None:
            for source, target in zip(found.lists, results.lists.of(block), strict=True):
                source.take(numbers[block], axis=0, out=target, mode="clip")

        workers.map(repeat, workers.split(len(queries), k * REPEAT_NS))

    def _fill_each(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        lists, found = results.lists, Lists.allocate(*results.lists.ids.shape)
        self.inner.fill(queries, results._replace(lists=found), workers)

        def unfold(block: slice) -> None:
            fronts = np.empty(BATCH_QUERIES, np.uint64)
            _unfold(found.of(block), self._chains, lists.of(block), fronts)

        workers.map(unfold, workers.split(len(queries), lists.ids.shape[1] * UNFOLD_NS))

    @cached_property
    def _numbers(self) -> NDArray[np.int32]:
        return number_chains(self._chains)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        numbers = self._numbers[start:stop]
        return self.inner.rows(0, numbers.max() + 1).take(numbers, axis=0)
