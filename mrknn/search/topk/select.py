"""Pick the nearest rows from distances that have already been worked out."""

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import LANES, first_lanes, load_first, lowest_bit, not_above
from mrknn.search.topk.lists import NO_ROW, Lists, clear, finish
from mrknn.search.topk.results import Results, bound_of, collect


@inlined
def lanes_within(values: NDArray[np.float64], first: int, bound: float) -> int:
    """Return a bit for each of the `LANES` values from `first` on that is not above `bound`."""
    count = len(values) - first
    return not_above(load_first(values, first, count), bound) & first_lanes(count)


@inlined
def offer_each(
    results: Results, query: int, distances: NDArray[np.float64], first_row: int
) -> None:
    """Offer a query consecutive rows, at these distances."""
    for first in range(0, len(distances), LANES):
        near = lanes_within(distances, first, bound_of(results, query))
        while near:
            at = first + lowest_bit(near)
            near &= near - 1
            collect(results, query, distances[at], first_row + at)


@kernel
def select_nearest(
    distances: NDArray[np.float64], first_row: int, results: Results, is_first: bool, is_last: bool
) -> None:
    """Offer each query its row of a distance matrix, which is one of a series of such blocks."""
    for query in range(len(distances)):
        if is_first:
            clear(results.lists, query)
        offer_each(results, query, distances[query], first_row)
        if is_last:
            finish(results.lists, query)


@kernel
def select_edges(
    distances: NDArray[np.float64],
    ids: NDArray[np.integer],
    starts: NDArray[np.int64],
    results: Results,
) -> None:
    """Offer each query its own run of rows, from `starts[query]` up to the next query's."""
    for query in range(len(results.lists.ids)):
        clear(results.lists, query)
        for edge in range(starts[query], starts[query + 1]):
            if ids[edge] != NO_ROW:
                collect(results, query, distances[edge], ids[edge])
        finish(results.lists, query)


def select_listed(listed: Lists, results: Results) -> None:
    """Offer each query the rows of a list, which may be in any order."""
    starts = np.arange(len(listed.ids) + 1) * listed.ids.shape[1]
    select_edges(
        frozen(listed.distances.ravel()), frozen(listed.ids.ravel()), frozen(starts), results
    )
