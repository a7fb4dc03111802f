"""Round points to 8-bit codes, and bound what that can hide. The filter's exactness is here.

Within a cell, points are measured from its centre, in its unit. A row x is rounded to x' and a
query q to q', each with a scale of its own, and their errors e_x >= |x - x'| and e_q >= |q - q'|
are measured. The tile computes

    score = 2 x'.q' - base,  where  base = |x'|^2 - e_x^2.

If x is within r of q, the triangle inequality gives |x' - q'| <= R + e_x with R = r + e_q, so

    score + 2 R e_x >= |q'|^2 - R^2.

A query far from the cell has a large e_q, but that moves all the cell's distances alike. Starting
from |x' - q| <= r + e_x instead, with `radius` the cell's largest |x'|,

    score + 2 R e_x >= |q|^2 - r^2 - 2 e_q radius.

A row is discarded only if it strictly fails one of these. Each square is moved the safe way by
`rounding`, a bound on float32's relative error, which also covers the error of the score itself.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import inlined
from mrknn.search.simd import (
    LANES,
    convert,
    copies,
    lane_max,
    lane_sum,
    load,
    load_first,
    magnitude,
    maximum,
    root,
    rounded,
    store,
)
from mrknn.search.tile import CODE_LIMIT

# Above this, dot products could overflow 32 bits.
MOST_FEATURES = 100_000
# Between these, in a cell's unit, float32 squares neither vanish nor overflow.
SMALLEST = 1e-13
LARGEST = 1e14


class Rounded(NamedTuple):
    """A quantised point x', in its cell's unit. `error` is infinite if it is out of range."""

    scale: float
    square: float  # |x'|^2
    true_square: float  # |x|^2
    error: float
    code_sum: float


def rounding_of(n_features: int) -> float:
    """Return four times the relative error of a float32 sum of squares and the steps around it."""
    return (n_features / LANES + 16) * 2.0**-22


@inlined
def quantise(
    point: NDArray[Any],
    centre: NDArray[np.float64],
    unit: float,
    codes: NDArray[np.int8],
    residuals: NDArray[np.float32],
) -> Rounded:
    """Write a point's codes. The other three arrays are padded to whole vectors."""
    sizes = copies(np.float32(SMALLEST))
    for first in range(0, len(centre), LANES):
        values = convert(load_first(point, first, len(point) - first), np.float64)
        residual = convert((values - load(centre, first)) * unit, np.float32)
        store(residuals, first, residual)
        sizes = maximum(magnitude(residual), sizes)
    size = lane_max(sizes)
    if size > LARGEST:
        return Rounded(0.0, 0.0, 0.0, np.inf, 0.0)
    scale, inverse = size * np.float32(1 / CODE_LIMIT), np.float32(CODE_LIMIT) / size
    squares = true_squares = errors = sums = copies(np.float32(0))
    for first in range(0, len(centre), LANES):
        residual = load(residuals, first)
        code = rounded(residual * inverse)
        store(codes, first, convert(code, np.int8))
        miss = residual - code * scale
        squares = squares + code * code
        true_squares = true_squares + residual * residual
        errors = errors + miss * miss
        sums = sums + code
    true_square, step = np.float64(lane_sum(true_squares)), np.float64(scale)
    # The terms cover the rounding of the sum, of the residuals and misses, and underflow.
    error = math.sqrt(np.float64(lane_sum(errors)) * 1.01 + true_square * 1e-11 + 1e-30)
    square = lane_sum(squares) * step * step
    return Rounded(step, square, true_square, error, np.float64(lane_sum(sums)))


@inlined
def base_of(row: Rounded, rounding: float) -> float:
    """Return the term of a row's score that no query changes."""
    return row.square * (1 - rounding) - row.error * row.error * (1 + rounding)


@inlined
def threshold(query: Any, reach: float, radius: float, rounding: float) -> tuple[float, float]:
    """Return (slope, floor): a row within `reach` has `score + slope * error >= floor`."""
    near = reach * (1 + rounding)
    widened = near + query.error * (1 + rounding)
    floor = maximum(
        query.square * (1 - rounding) - widened * widened,
        query.true_square * (1 - rounding) - near * near - 2 * query.error * radius,
    )
    return 2 * widened, floor


@inlined
def distance_range(query: Any, scores: Any, errors: Any, size: float, rounding: float) -> Any:
    """Return the least and the most that a vector of rows' distances can be, times `size`."""
    squares = query.square - scores + errors * errors
    # A score's error is relative to |x'|^2 + |q'|^2, and |x'|^2 <= 2 |q'|^2 + 2 |x' - q'|^2.
    doubts = 8 * rounding * (query.square + magnitude(squares) + errors * errors)
    least = root(maximum(squares - doubts, 0.0)) - (errors + query.error)
    most = root(squares + doubts) + (errors + query.error)
    return (
        convert(convert(least, np.float64) * size, np.float32),
        convert(convert(most, np.float64) * size, np.float32),
    )
