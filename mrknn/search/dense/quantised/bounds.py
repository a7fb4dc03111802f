"""What the scan asks of a *norm*: to round points to bytes, and to bound what that can hide.

A norm is a named tuple with the methods below, and a `scorer` for the tile. Those in `squares`
and `gaps` prove their bounds. Within a cell, a point's *residual* is measured from the cell's
centre, in its unit.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned
from mrknn.jit.compiling import inlined, method
from mrknn.jit.references import by_reference
from mrknn.jit.simd import (
    LANES,
    broadcast,
    convert,
    load,
    load_padded,
    maximum,
    prefetch,
    store,
    transpose,
)

# Above this, sums of bytes could overflow 32 bits.
MOST_FEATURES = 100_000
# Between these, in a cell's unit, float32 squares neither vanish nor overflow.
SMALLEST = 1e-13
LARGEST = 1e14
N_FACTS = 5
PREFETCH_ROWS = 2 * LANES
ONE_PER_BYTE = 0x01010101


class Frame(NamedTuple):
    """A cell's origin and unit. Its rows lie within `reach` of `centre`, feature by feature."""

    centre: NDArray[np.float64]
    reach: NDArray[np.float64]
    unit: float


@by_reference
class QuantiseScratch(NamedTuple):
    """Room to quantise `LANES` points, with a vector for each feature and for each quad of them.

    A word is the sum of a quad's signed codes, each shifted to its place.
    """

    residuals: NDArray[np.float32]
    words: NDArray[np.int32]

    @classmethod
    def empty(cls, width: int) -> "QuantiseScratch":
        """Return room for points that are padded to `width`."""
        return cls(aligned((width, LANES), np.float32), aligned((width // 2, LANES), np.int32))


@method
def needs_box(norm: Any) -> bool:
    """Return whether `place_frame` needs a cell's whole box. A sample's saves a pass over it."""
    return False


@method
def place_frame(norm: Any, sampled: float, extent: float, box: Any, centre: Any) -> float:
    """Return a cell's unit, from the extents of a sample and of its box. It may move the centre."""
    return 1 / extent


@method
def round_rows(norm: Any, sizes: Any, n_quads: int, scratch: QuantiseScratch) -> Any:
    """Turn rows' residuals into a panel's words. Return their terms, bases, errors and lengths."""


@method
def round_queries(
    norm: Any, sizes: Any, frame: Frame, scratch: QuantiseScratch, tile: Any, slot: int
) -> Any:
    """Turn queries' residuals into a tile's slots. Return `N_FACTS` vectors of facts about them."""


@method
def threshold(norm: Any, facts: Any, bound: float, length: float) -> Any:
    """Return (slope, floor): a row within `bound` of a query has `score + slope * error >= floor`.

    `length` is the largest among the cell's rows.
    """


@method
def distance_range(norm: Any, facts: Any, scores: Any, errors: Any) -> Any:
    """Return the least and the most that a vector of rows' distances can be, in float64."""


@method
def add_gaps(norm: Any, totals: Any, gaps: Any) -> Any:
    """Return running totals, with a vector of features' differences in them."""


@method
def is_within(norm: Any, totals: Any, bound: float) -> Any:
    """Return False only if the differences in `totals` surely add up to more than `bound`."""


@inlined
def find_residuals(
    points: NDArray[Any], members: NDArray[np.int32], frame: Frame, residuals: NDArray[np.float32]
) -> Any:
    """Write the first `LANES` members' residuals feature by feature. Return the largest of each.

    Later members are fetched a little at a time, so that memory works while the arithmetic does.
    """
    sizes = broadcast(np.float32(SMALLEST))
    for first in range(0, len(frame.centre), LANES):
        middle = load(frame.centre, first)
        last = min(first + LANES, points.shape[1]) - 1
        for lane in range(min(len(members), LANES)):
            later = members[np.uint64(min(lane + PREFETCH_ROWS, len(members) - 1))]
            for feature in first, (first + last) >> 1, last:
                prefetch(points, later * points.shape[1] + feature)
            residual = (load_padded(points, members[lane], first) - middle) * frame.unit
            store(residuals, (first + lane) * LANES, convert(residual, np.float32))
        for lane in range(len(members), LANES):
            store(residuals, (first + lane) * LANES, broadcast(np.float32(0)))
        transpose(residuals, first * LANES)
        for step in range(LANES):
            sizes = maximum(abs(load(residuals, (first + step) * LANES)), sizes)
    return sizes
