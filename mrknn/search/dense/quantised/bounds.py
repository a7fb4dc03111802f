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

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned
from mrknn.jit.compiling import inlined
from mrknn.jit.simd import (
    LANES,
    broadcast,
    convert,
    first_lanes,
    load,
    load_padded,
    maximum,
    not_above,
    prefetch,
    rint,
    select,
    sqrt,
    store,
    transpose,
)
from mrknn.search.dense.quantised.tile import CODE_LIMIT, QUAD

# Above this, dot products could overflow 32 bits.
MOST_FEATURES = 100_000
# Between these, in a cell's unit, float32 squares neither vanish nor overflow.
SMALLEST = 1e-13
LARGEST = 1e14
PREFETCH_ROWS = 2 * LANES


class Rounded(NamedTuple):
    """Quantised points x', one to a lane, in their cell's unit.

    A point that is out of range has an infinite `error`, and zeros for the rest.
    """

    scale: Any
    square: Any  # |x'|^2
    true_square: Any  # |x|^2
    error: Any
    code_sum: Any


class QuantiseScratch(NamedTuple):
    """Room to quantise `LANES` points, with a vector for each feature and for each quad of them.

    A word is the sum of four signed codes, each shifted to its byte.
    """

    residuals: NDArray[np.float32]
    words: NDArray[np.int32]

    @classmethod
    def empty(cls, width: int) -> "QuantiseScratch":
        """Return room for points that are padded to `width`."""
        return cls(aligned((width, LANES), np.float32), aligned((width // QUAD, LANES), np.int32))


def rounding_of(n_features: int) -> float:
    """Return four times the relative error of a float32 sum of squares and the steps around it."""
    return (n_features / LANES + LANES + 12) * 2.0**-22


@inlined
def _find_residuals(
    points: NDArray[Any],
    members: NDArray[np.int32],
    centre: NDArray[np.float64],
    unit: float,
    residuals: NDArray[np.float32],
) -> Any:
    """Write some members' residuals feature by feature, and return the largest of each.

    Later members are fetched a little at a time, so that memory works while the arithmetic does.
    """
    sizes = broadcast(np.float32(SMALLEST))
    for first in range(0, len(centre), LANES):
        middle = load(centre, first)
        last = min(first + LANES, points.shape[1]) - 1
        for lane in range(min(len(members), LANES)):
            later = members[np.uint64(min(lane + PREFETCH_ROWS, len(members) - 1))]
            for feature in first, (first + last) >> 1, last:
                prefetch(points, later * points.shape[1] + feature)
            residual = (load_padded(points, members[lane], first) - middle) * unit
            store(residuals, (first + lane) * LANES, convert(residual, np.float32))
        transpose(residuals, first * LANES)
        for step in range(LANES):
            sizes = maximum(abs(load(residuals, (first + step) * LANES)), sizes)
    return sizes


@inlined
def quantise(
    points: NDArray[Any],
    members: NDArray[np.int32],
    centre: NDArray[np.float64],
    unit: float,
    scratch: QuantiseScratch,
) -> Rounded:
    """Put the first `LANES` members' codes in `scratch`. `centre` is padded to whole vectors."""
    sizes = _find_residuals(points, members, centre, unit, scratch.residuals)
    usable, zeros = not_above(sizes, LARGEST) & first_lanes(len(members)), broadcast(np.float32(0))
    scale = select(usable, sizes * np.float32(1 / CODE_LIMIT), zeros)
    inverse = np.float32(CODE_LIMIT) / sizes
    squares = true_squares = errors = sums = zeros
    for first in range(0, points.shape[1], LANES):
        # Summing in two stages keeps the rounding small however many features there are.
        square = true_square = error = zeros
        for quad in range(first, min(first + LANES, points.shape[1]), QUAD):
            word = broadcast(np.int32(0))
            for byte in range(QUAD):
                residual = select(usable, load(scratch.residuals, (quad + byte) * LANES), zeros)
                code = rint(residual * inverse)
                word = word + convert(code, np.int32) * (1 << 8 * byte)
                miss = residual - code * scale
                square = square + code * code
                true_square = true_square + residual * residual
                error = error + miss * miss
                sums = sums + code
            store(scratch.words, quad * (LANES // QUAD), word)
        squares, true_squares, errors = squares + square, true_squares + true_square, errors + error
    step, lengths = convert(scale, np.float64), convert(true_squares, np.float64)
    # The terms cover the rounding of the sum, of the residuals and misses, and underflow.
    misses = sqrt(convert(errors, np.float64) * 1.01 + lengths * 1e-11 + 1e-30)
    return Rounded(
        step,
        convert(squares, np.float64) * step * step,
        lengths,
        select(usable, misses, broadcast(np.inf)),
        sums,
    )


@inlined
def base_of(rows: Rounded, rounding: float) -> Any:
    """Return the term of each row's score that no query changes."""
    return rows.square * (1 - rounding) - rows.error * rows.error * (1 + rounding)


@inlined
def threshold(query: Any, bound: float, radius: float, rounding: float) -> tuple[float, float]:
    """Return (slope, floor): a row within `bound` has `score + slope * error >= floor`."""
    near = bound * (1 + rounding)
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
    doubts = 8 * rounding * (query.square + abs(squares) + errors * errors)
    least = sqrt(maximum(squares - doubts, 0.0)) - (errors + query.error)
    most = sqrt(squares + doubts) + (errors + query.error)
    return (
        convert(convert(least, np.float64) * size, np.float32),
        convert(convert(most, np.float64) * size, np.float32),
    )
