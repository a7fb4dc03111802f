"""What a search collects: each query's nearest rows, within its starting bound."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined
from mrknn.jit.references import by_reference
from mrknn.search.topk.lists import Lists, not_after, offer

NO_BOUNDS = frozen(np.empty(0))


@by_reference
class Results(NamedTuple):
    """The lists that a search fills. `bounds` is empty, or has one for each query."""

    lists: Lists
    bounds: NDArray[np.float64] = NO_BOUNDS

    def of(self, block: slice) -> "Results":
        """Return a view of some queries' results."""
        return Results(self.lists.of(block), self.bounds[block])

    def blank(self, queries: NDArray[np.integer]) -> "Results":
        """Return new results, for a search of some of the same queries."""
        bounds = frozen(self.bounds[queries]) if len(self.bounds) else self.bounds
        return Results(Lists.allocate(len(queries), self.lists.ids.shape[1]), bounds)


@inlined
def starting_bound(results: Results, query: int) -> float:
    """Return the distance past which a query wants no row, or NaN."""
    return results.bounds[query] if len(results.bounds) else np.nan


@inlined
def bound_of(results: Results, query: int) -> float:
    """Return the distance past which no row can now be collected, or NaN."""
    last, start = results.lists.distances[query, -1], starting_bound(results, query)
    return last if not_after(last, start) else start


@inlined
def collect(results: Results, query: int, distance: float, row: int) -> None:
    """Take a row that has been measured."""
    if not_after(distance, starting_bound(results, query)):
        offer(results.lists, query, distance, row)
