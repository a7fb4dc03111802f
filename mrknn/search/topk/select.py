"""Pick the nearest rows from distances that have already been worked out."""

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import LANES, first_lanes, load_first, lowest_bit, not_above
from mrknn.search.topk.lists import Lists, bound_of, clear, finish, offer


@inlined
def lanes_within(values: NDArray[np.float64], first: int, bound: float) -> int:
    """Return a bit for each of the `LANES` values from `first` on that is not above `bound`."""
    count = len(values) - first
    return not_above(load_first(values, first, count), bound) & first_lanes(count)


@inlined
def offer_each(lists: Lists, query: int, distances: NDArray[np.float64], first_row: int) -> None:
    """Offer a query consecutive rows, at these distances."""
    for first in range(0, len(distances), LANES):
        near = lanes_within(distances, first, bound_of(lists, query))
        while near:
            at = first + lowest_bit(near)
            near &= near - 1
            offer(lists, query, distances[at], first_row + at)


@kernel
def select_nearest(
    distances: NDArray[np.float64], first_row: int, lists: Lists, is_first: bool, is_last: bool
) -> None:
    """Offer each query its row of a distance matrix, which is one of a series of such blocks."""
    for query in range(len(distances)):
        if is_first:
            clear(lists, query)
        offer_each(lists, query, distances[query], first_row)
        if is_last:
            finish(lists, query)
