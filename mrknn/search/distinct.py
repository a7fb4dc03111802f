"""An index for rows with many copies: search the distinct rows for the distinct queries.

The k nearest rows are all copies of the k nearest distinct rows, ranked by their first copies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import kernel
from mrknn.search.copies import END, Chains, find_copies, number_chains
from mrknn.search.index import Index
from mrknn.search.nearest import Lists, precedes
from mrknn.search.simd import prefetch
from mrknn.search.values import as_floats, as_queries
from mrknn.search.workers import Workers

# Too few to be worth checking for repeats.
FEW_QUERIES = 32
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


@kernel
def _unfold(found: Lists, chains: Chains, lists: Lists) -> None:
    """Fill each query's list from that of its nearest distinct rows, which is used up."""
    for query in range(len(found.rows)):
        distances, heads = found.distances[query], found.rows[query]
        for at in range(len(heads)):
            heads[at] = chains.firsts[heads[at]]
            prefetch(chains.following, heads[at])
        front = 0
        for slot in range(lists.rows.shape[1]):
            distance = lists.distances[query, slot] = distances[front]
            lists.rows[query, slot] = heads[front]
            copy = chains.following[heads[front]]
            if copy == END:
                front += 1
                continue
            # The next copy goes behind any rows at this distance that come before it.
            at = front
            while at + 1 < len(heads) and precedes(
                distances[at + 1], heads[at + 1], distance, copy
            ):
                heads[at] = heads[at + 1]
                at += 1
            heads[at] = copy


class DistinctIndex(Index):
    """Another index over the distinct rows, and the chains of their copies."""

    def __init__(self, rows: NDArray[Any], build: Callable[[Any], Index], workers: Workers) -> None:
        rows = as_floats(rows)
        self.n_rows = len(rows)
        self._chains = find_copies(rows, workers)
        self.inner = build(_Subset(rows, self._chains.firsts))

    def search(self, queries: NDArray[Any], k: int, workers: Workers) -> Lists:
        if len(queries) < FEW_QUERIES:
            return self._search_each(queries, k, workers)
        queries = as_queries(queries)
        repeats = find_copies(queries, workers)
        found = self._search_each(queries.take(repeats.firsts, axis=0), k, workers)
        numbers, lists = number_chains(repeats), Lists.allocate(len(queries), k)

        def repeat(block: slice) -> None:
            for source, target in zip(found, lists.of(block), strict=True):
                source.take(numbers[block], axis=0, out=target, mode="clip")

        workers.map(repeat, workers.split(len(queries), k * REPEAT_NS))
        return lists

    def _search_each(self, queries: NDArray[Any], k: int, workers: Workers) -> Lists:
        found = self.inner.search(queries, min(k, self.inner.n_rows), workers)
        lists = Lists.allocate(len(queries), k)
        workers.map(
            lambda block: _unfold(found.of(block), self._chains, lists.of(block)),
            workers.split(len(queries), k * UNFOLD_NS),
        )
        return lists

    @cached_property
    def _numbers(self) -> NDArray[np.int32]:
        return number_chains(self._chains)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        numbers = self._numbers[start:stop]
        return self.inner.rows(0, numbers.max() + 1).take(numbers, axis=0)
