"""An index for rows with many copies: search the distinct rows for the distinct queries.

The k nearest rows are all copies of the k nearest distinct rows, ranked by their first copies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import frozen, inlined, kernel
from mrknn.search.copies import END, Chains, find_copies
from mrknn.search.index import Index
from mrknn.search.nearest import Lists, precedes
from mrknn.search.values import as_floats, as_queries
from mrknn.search.workers import Workers

SLOT_NS = 3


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
def _unfold(found: Lists, number: int, rows: Chains, lists: Lists, query: int) -> None:
    """Fill a query's list from that of its nearest distinct rows, which is used up."""
    distances, heads = found.distances[number], found.rows[number]
    for at in range(len(heads)):
        heads[at] = rows.firsts[heads[at]]
    front = 0
    for slot in range(lists.rows.shape[1]):
        distance = lists.distances[query, slot] = distances[front]
        lists.rows[query, slot] = heads[front]
        copy = np.int64(rows.following[heads[front]])
        if copy == END:
            front += 1
            continue
        # The next copy goes behind any rows at this distance that come before it.
        at = front
        while at + 1 < len(heads) and precedes(distances[at + 1], heads[at + 1], distance, copy):
            heads[at] = heads[at + 1]
            at += 1
        heads[at] = copy


@kernel
def _expand(found: Lists, rows: Chains, queries: Chains, lists: Lists) -> None:
    for number in range(len(queries.firsts)):
        first = np.int64(queries.firsts[number])
        _unfold(found, number, rows, lists, first)
        query = queries.following[first]
        while query != END:
            for slot in range(lists.rows.shape[1]):
                lists.distances[query, slot] = lists.distances[first, slot]
                lists.rows[query, slot] = lists.rows[first, slot]
            query = queries.following[query]


@kernel
def _number(rows: Chains, numbers: NDArray[np.int32]) -> None:
    for number in range(len(rows.firsts)):
        numbers[rows.firsts[number]] = number
    for row in range(len(numbers)):
        if rows.following[row] != END:
            numbers[rows.following[row]] = numbers[row]


class DistinctIndex(Index):
    """Another index over the distinct rows, and the chains of their copies."""

    def __init__(self, rows: NDArray[Any], build: Callable[[Any], Index], workers: Workers) -> None:
        rows = as_floats(rows)
        self.n_rows = len(rows)
        self._chains = find_copies(rows, workers)
        self.inner = build(_Subset(rows, self._chains.firsts))

    def search(self, queries: NDArray[Any], k: int, workers: Workers) -> Lists:
        queries = as_queries(queries)
        firsts, following = find_copies(queries, workers)
        distinct = queries if len(firsts) == len(queries) else queries.take(firsts, axis=0)
        found = self.inner.search(distinct, min(k, self.inner.n_rows), workers)
        lists, rows = Lists.allocate(len(queries), k), Chains(*map(frozen, self._chains))
        workers.map(
            lambda block: _expand(found.of(block), rows, Chains(firsts[block], following), lists),
            workers.split(len(firsts), len(queries) / len(firsts) * k * SLOT_NS),
        )
        return lists

    @cached_property
    def _numbers(self) -> NDArray[np.int32]:
        """Which distinct row each row is."""
        numbers = np.empty(self.n_rows, np.int32)
        _number(Chains(*map(frozen, self._chains)), numbers)
        return numbers

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        numbers = self._numbers[start:stop]
        return self.inner.rows(0, numbers.max() + 1).take(numbers, axis=0)
