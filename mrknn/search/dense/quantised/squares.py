"""The Euclidean norm, from dot products of bytes. The filter's exactness is here.

A row x is rounded to x' and a query q to q', each with a scale of its own, and their errors
e_x >= |x - x'| and e_q >= |q - q'| are measured. The tile computes

    score = 2 x'.q' - base,  where  base = |x'|^2 - e_x^2.

If x is within r of q, the triangle inequality gives |x' - q'| <= R + e_x with R = r + e_q, so

    score + 2 R e_x >= |q'|^2 - R^2.

A query far from the cell has a large e_q, but that moves all the cell's distances alike. Starting
from |x' - q| <= r + e_x instead, with `length` the cell's largest |x'|,

    score + 2 R e_x >= |q|^2 - r^2 - 2 e_q length.

A row is discarded only if it strictly fails one of these. Each square is moved the safe way by
`rounding`, a bound on float32's relative error, which also covers the error of the score itself.

A query may be far out along a feature in which the cell is thin, with every |x_f| <= h. That would
coarsen its scale for nothing, so q_f is set to zero. This takes q_f^2 - 2 q_f x_f from each squared
distance, which is known to within 2 |q_f| h.

Where products are summed in 16 bits, each sum covers half a chunk's features. Scales are such that
those codes have a length of at most 181, so by Cauchy-Schwarz the sum is within 181^2 < 2^15. Any
wrapping on the way there cancels.

The errors grow with the root of the number of features, but the spread of the distances need not.
For the widest rows, 16-bit codes take twice as long to multiply and leave far fewer to measure.
Each point's codes are then shorter than 2^15, so a dot product is within 2^30.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, method
from mrknn.jit.simd import (
    LANES,
    broadcast,
    convert,
    lane_sum,
    load,
    maximum,
    not_above,
    rint,
    select,
    sqrt,
    store,
)
from mrknn.jit.targets import QUAD, TARGET
from mrknn.search.dense.quantised.bounds import (
    LARGEST,
    ONE_PER_BYTE,
    SMALLEST,
    Frame,
    QuantiseScratch,
)
from mrknn.search.dense.quantised.tile import (
    CHUNK_QUADS,
    FINE_PRODUCTS,
    HAS_SHORT_SUMS,
    PRODUCTS,
    Tile,
    add_products,
)
from mrknn.search.metrics.formulas import SLACK, TINY_TOTAL

CODE_LIMIT = TARGET.code_limit
# Rounding adds at most a half to each code of half a chunk.
CHUNK_LENGTH = 180.9 - math.sqrt(2 * CHUNK_QUADS) / 2
# The same rounding adds at most 159 to a whole point of 16-bit codes.
FINE_LENGTH = 32_000
# They repay their cost on rows this wide and this few. Tuned on Gaussian rows.
FEWEST_FINE_FEATURES = 512
FINE_ROWS_A_FEATURE = 3
# Squares are summed in float32 this many at a time, and then in float64.
STAGE_FEATURES = 32
# In a cell's unit, which is about its largest extent.
FAR = 2.0
THIN = 1 / 128
# Twice the error of a square that was rounded to float32 before it was squared.
FAR_ROUNDING = 2.0**-22


@method
def count_codes(norm: Any) -> int:
    """Return how many codes share a word."""
    return QUAD


@method
def find_scales(norm: Any, sizes: Any, n_quads: int, residuals: NDArray[np.float32]) -> Any:
    """Return the step between each point's codes, given its largest residual."""
    if HAS_SHORT_SUMS:
        sizes = _fit_chunks(sizes, n_quads, residuals)
    return sizes * np.float32(1 / CODE_LIMIT)


@inlined
def _signed(norm: Any, word: Any) -> Any:
    # Biased, no code borrows from the next.
    return (word + norm.sign_bits) ^ norm.sign_bits


@inlined
def _fit_chunks(sizes: Any, n_quads: int, residuals: NDArray[np.float32]) -> Any:
    """Return sizes that are raised until each half of each chunk has short enough codes."""
    longest = broadcast(np.float32(0))
    for start in range(0, n_quads, CHUNK_QUADS):
        low = high = broadcast(np.float32(0))
        for quad in range(start, min(start + CHUNK_QUADS, n_quads)):
            at = quad * QUAD * LANES
            a, b = load(residuals, at), load(residuals, at + LANES)
            c, d = load(residuals, at + 2 * LANES), load(residuals, at + 3 * LANES)
            low, high = low + (a * a + b * b), high + (c * c + d * d)
        longest = maximum(maximum(low, high), longest)
    return maximum(sqrt(longest) * (CODE_LIMIT / CHUNK_LENGTH), sizes)


@inlined
def _round(norm: Any, sizes: Any, n_quads: int, scratch: QuantiseScratch) -> Any:
    """Make words, and return the scales, |x'|^2, |x|^2 and errors.

    A point that is out of range has an infinite error, and zeros for the rest.
    """
    usable, zeros = not_above(sizes, LARGEST), broadcast(np.float32(0))
    scale, n_codes = find_scales(norm, sizes, n_quads, scratch.residuals), count_codes(norm)
    scale, inverse = select(usable, scale, zeros), select(usable, np.float32(1) / scale, zeros)
    squares, lengths, errors = broadcast(0.0), broadcast(0.0), zeros
    for first in range(0, n_quads, STAGE_FEATURES // n_codes):
        square = true_square = error = zeros
        for quad in range(first, min(first + STAGE_FEATURES // n_codes, n_quads)):
            word = broadcast(np.int32(0))
            for at in range(n_codes):
                residual = load(scratch.residuals, (quad * n_codes + at) * LANES)
                residual = select(usable, residual, zeros)
                code = rint(residual * inverse)
                word = word + convert(code, np.int32) * (1 << 32 // n_codes * at)
                miss = residual - code * scale
                square = square + code * code
                true_square = true_square + residual * residual
                error = error + miss * miss
            store(scratch.words, quad * LANES, word)
        squares, errors = squares + convert(square, np.float64), errors + error
        lengths = lengths + convert(true_square, np.float64)
    step = convert(scale, np.float64)
    # The terms cover the rounding of the sum, of the residuals and misses, and underflow.
    misses = sqrt(convert(errors, np.float64) * 1.01 + lengths * 1e-11 + 1e-30)
    return step, squares * step * step, lengths, select(usable, misses, broadcast(np.inf))


@inlined
def _drop_far(frame: Frame, residuals: NDArray[np.float32]) -> Any:
    """Zero far residuals in thin features. Return the new sizes, and the range of what was lost."""
    sizes, squares, doubts = broadcast(np.float32(SMALLEST)), broadcast(0.0), broadcast(0.0)
    for feature in range(len(frame.reach)):
        values, reach = load(residuals, feature * LANES), frame.reach[feature] * frame.unit
        if reach < THIN:
            are_far = ~not_above(abs(values), FAR) & not_above(abs(values), LARGEST)
            far = select(are_far, convert(abs(values), np.float64), broadcast(0.0))
            squares, doubts = squares + far * far, doubts + far * (2 * reach)
            values = select(are_far, broadcast(np.float32(0)), values)
            store(residuals, feature * LANES, values)
        sizes = maximum(abs(values), sizes)
    doubts = doubts + squares * FAR_ROUNDING
    return sizes, squares - doubts, squares + doubts


class _Codes(NamedTuple):
    """`rounding` is four times the error of a float32 sum of squares and the steps around it."""

    rounding: float
    sign_bits: int = 0x80 * ONE_PER_BYTE
    bias: int = TARGET.bias * ONE_PER_BYTE


class L2Norm(_Codes):
    """A query's facts are |q'|^2, |q|^2, e_q, and the least and most that far features add."""

    scorer = PRODUCTS

    @classmethod
    def of(cls, n_rows: int, n_features: int) -> "L2Norm":
        """Return the norm for points of some shape."""
        rounding = (min(n_features, STAGE_FEATURES) + 13) * 2.0**-22
        is_fine = n_features >= max(n_rows / FINE_ROWS_A_FEATURE, FEWEST_FINE_FEATURES)
        return FineL2Norm(rounding, 0x80008000, 0) if is_fine else cls(rounding)

    def round_rows(self, sizes: Any, n_quads: int, scratch: QuantiseScratch) -> Any:
        scales, squares, _, errors = _round(self, sizes, n_quads, scratch)
        for at in range(0, n_quads * LANES, LANES):
            word = load(scratch.words, at)
            store(scratch.words, at, word + self.bias if self.bias else _signed(self, word))
        bases = squares * (1 - self.rounding) - errors * errors * (1 + self.rounding)
        return scales, bases, errors, sqrt(squares) * (1 + self.rounding)

    def round_queries(
        self, sizes: Any, frame: Frame, scratch: QuantiseScratch, tile: Tile, slot: int
    ) -> Any:
        least = most = broadcast(0.0)
        if not_above(2 * FAR, sizes):
            sizes, least, most = _drop_far(frame, scratch.residuals)
        quads, offsets = tile.quads[slot // LANES], tile.offsets[slot // LANES]
        scales, squares, true_squares, errors = _round(self, sizes, len(quads), scratch)
        bias = broadcast(np.int32(self.bias))
        for chunk in range(len(offsets)):
            offset = broadcast(np.int32(0))
            for quad in range(chunk * CHUNK_QUADS, min((chunk + 1) * CHUNK_QUADS, len(quads))):
                word = load(scratch.words, quad * LANES)
                store(quads, quad * LANES, _signed(self, word))
                offset = add_products(offset, bias, _signed(self, 0 - word))
            store(offsets, chunk * LANES, offset)
        store(tile.terms, slot, convert(2 * scales, np.float32))
        return squares, true_squares, errors, least, most

    def threshold(self, facts: Any, bound: float, length: float) -> tuple[float, float]:
        square, true_square, error, least, _ = facts
        near = bound * (1 + self.rounding)
        if least:
            near = math.sqrt(maximum(bound * bound * SLACK - least, 0.0)) * (1 + self.rounding)
        widened = near + error * (1 + self.rounding)
        floor = maximum(
            square * (1 - self.rounding) - widened * widened,
            true_square * (1 - self.rounding) - near * near - 2 * error * length,
        )
        return 2 * widened, floor

    def reaches(self, facts: Any, scores: Any, errors: Any, bounds: Any) -> int:
        """Make `threshold`'s first test with a bound for each row, for a query in the cell."""
        square, _, error, _, _ = facts
        widened = (bounds + error) * (1 + self.rounding)
        return not_above(square * (1 - self.rounding), scores + widened * (errors * 2 + widened))

    def distance_range(self, facts: Any, scores: Any, errors: Any) -> Any:
        square, _, error, least_far, most_far = facts
        squares = square - scores + errors * errors
        # A score's error is relative to |x'|^2 + |q'|^2, and |x'|^2 <= 2 |q'|^2 + 2 |x' - q'|^2.
        doubts = 8 * self.rounding * (square + abs(squares) + errors * errors)
        least = convert(sqrt(maximum(squares - doubts, 0.0)) - (errors + error), np.float64)
        most = convert(sqrt(squares + doubts) + (errors + error), np.float64)
        if most_far:
            least = sqrt(least * maximum(least, 0.0) + least_far)
            most = sqrt(most * most + most_far)
        return least, most

    def add_gaps(self, totals: Any, gaps: Any) -> Any:
        return totals + gaps * gaps

    def is_within(self, totals: Any, bound: float) -> bool:
        return lane_sum(totals) <= bound * bound * SLACK + TINY_TOTAL


class FineL2Norm(L2Norm):
    """The same, with 16-bit codes."""

    scorer = FINE_PRODUCTS

    def count_codes(self) -> int:
        return 2

    def find_scales(self, sizes: Any, n_quads: int, residuals: NDArray[np.float32]) -> Any:
        squares = broadcast(np.float32(0))
        for at in range(0, 2 * n_quads * LANES, LANES):
            squares = squares + load(residuals, at) * load(residuals, at)
        return maximum(sqrt(squares), sizes) * np.float32(1 / FINE_LENGTH)
