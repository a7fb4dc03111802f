"""What every index does, and how a search is shared between threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

from mrknn.jit.arrays import all_frozen
from mrknn.jit.workers import Workers
from mrknn.search.topk.lists import Lists, merge_lists

# A 2-D NumPy array, or a SciPy CSR matrix.
Rows: TypeAlias = Any

# With fewer queries than this for each thread, threads share out the rows instead.
FEW_QUERIES = 4
# Each block of queries reads all the rows, which takes as long as searching them for a few.
BLOCK_QUERIES = 48


class Index(ABC):
    """A checked copy of some training rows, arranged for exact search.

    An index is never changed once built, so threads can share it. It pickles as plain arrays, and
    works when they come back as read-only memory maps.
    """

    n_rows: int

    @abstractmethod
    def search(self, queries: Rows, k: int, workers: Workers) -> Lists:
        """Return each checked query's `k` nearest rows, in order, for `1 <= k <= n_rows`."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> Rows:
        """Return a run of the rows that the index was built from."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: all_frozen(value) for name, value in state.items()})


def search_exhaustively(
    search: Callable[[slice, slice, Lists], None],
    shape: tuple[int, int, int],
    pair_ns: float,
    workers: Workers,
    most_queries: int = 2**62,
) -> Lists:
    """Run `search(queries, rows, lists)` over tasks that cover every (query, row) pair once.

    `shape` is (n_queries, n_rows, k). Each call must fill in its queries' own `lists`.
    """
    n_queries, n_rows, k = shape
    runs = workers.split(n_rows, n_queries * pair_ns)
    if len(runs) > 1 and n_queries < FEW_QUERIES * workers.count:

        def search_run(run: slice) -> Lists:
            lists = Lists.allocate(n_queries, k)
            search(slice(0, n_queries), run, lists)
            return lists

        parts = workers.map(search_run, runs, report=True)
        return reduce(lambda left, right: merge_lists(left, right, k), parts)
    lists = Lists.allocate(n_queries, k)
    fewest = min(BLOCK_QUERIES, n_queries // workers.count) if len(runs) > 1 else n_queries
    blocks = workers.split(n_queries, n_rows * pair_ns, fewest=max(fewest, 1), most=most_queries)
    workers.map(lambda block: search(block, slice(0, n_rows), lists), blocks, report=True)
    return lists
