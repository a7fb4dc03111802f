"""The Manhattan and Chebyshev norms, from gaps between bytes. The filter's exactness is here.

All the points of a cell share one grid. A residual x is clipped to the grid's window, giving c(x)
and an *overshoot* o_x = |x - c(x)|, and then rounded to x' with a measured error e_x. Clipping
moves no two values apart, and an overshoot differs between two points by no more than they do. So
with D = |x' - q'| from the bytes, and e = e_x + e_q,

    Manhattan:  G = D + |o_x - o_q|,       G - e <= |x - q| <= G + e + 2 o_x
    Chebyshev:  G = max(D, |o_x - o_q|),   G - e <= |x - q| <= G + e + o_x + o_q

For Manhattan's first bound, note that each feature's gap is at least its clipped gap plus the
difference of its overshoots. The tile computes -G less a row's base, which is half of what its
overshoot adds above. Its error is widened by as much, so the range is centred on the score.

Errors also take in `rounding` of each sum, and `VALUE_ROUNDING` for each feature that is summed.
Those cover float32's error in the residuals, in the sums and in the score.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined
from mrknn.jit.simd import (
    LANES,
    broadcast,
    convert,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    not_above,
    rint,
    select,
    store,
)
from mrknn.jit.targets import QUAD
from mrknn.search.dense.quantised.bounds import (
    LARGEST,
    ONE_PER_BYTE,
    Frame,
    QuantiseScratch,
    add_gaps,
)
from mrknn.search.dense.quantised.tile import LARGEST_GAP, SUMMED_GAPS, Tile, pair_quads
from mrknn.search.metrics.formulas import SLACK

# A window is at most this much wider than a sample of its cell, so that outliers cannot coarsen
# the grid. It is never so narrow that a row is out of range.
WIDEST_WINDOW = 1.5
NARROWEST_WINDOW = 1e-9
# Over three times float32's error in a gap of 255.
VALUE_ROUNDING = 1e-4
FLOOR_ROUNDING = 1e-6


def _place_frame(norm: Any, sampled: float, extent: float, box: Any, centre: Any) -> float:
    window = min(max(WIDEST_WINDOW * sampled, NARROWEST_WINDOW * extent), extent)
    for feature in range(len(centre)):
        # The window covers the box, or else lies inside it.
        low, high = box[0, feature] + window / 2, box[1, feature] - window / 2
        centre[feature] = min(max(centre[feature], min(low, high)), max(low, high))
    return 2 * norm.limit / window


@inlined
def _round(norm: Any, sizes: Any, words: NDArray[np.int32], scratch: QuantiseScratch) -> Any:
    """Fill `words`, and return the overshoots and errors. Out of range, an error is infinite."""
    usable, zeros = not_above(sizes, LARGEST), broadcast(np.float32(0))
    overshoots = misses = zeros
    for quad in range(len(words)):
        word = broadcast(np.int32(0)) + 0x80 * ONE_PER_BYTE
        for byte in range(QUAD):
            residual = select(usable, load(scratch.residuals, (quad * QUAD + byte) * LANES), zeros)
            clipped = minimum(maximum(residual, zeros - norm.limit), zeros + norm.limit)
            code = rint(clipped)
            word = word + convert(code, np.int32) * (1 << 8 * byte)
            overshoots = add_gaps(norm, overshoots, residual - clipped)
            misses = add_gaps(norm, misses, clipped - code)
        store(words, quad * LANES, word)
    for at in range(0, words.size * norm.is_summed, 2 * LANES):
        evens, odds = pair_quads(load(words, at), load(words, at + LANES))
        store(words, at, evens)
        store(words, at + LANES, odds)
    errors = misses + (misses + overshoots) * norm.rounding + norm.doubt
    errors = select(usable, convert(errors, np.float64), broadcast(np.inf))
    return convert(overshoots, np.float64), errors


def _round_rows(norm: Any, sizes: Any, n_quads: int, scratch: QuantiseScratch) -> Any:
    overshoots, errors = _round(norm, sizes, scratch.words[:n_quads], scratch)
    bases = overshoots * (1.0 if norm.is_summed else 0.5)
    return overshoots, bases, errors + bases, overshoots


def _round_queries(
    norm: Any, sizes: Any, frame: Frame, scratch: QuantiseScratch, tile: Tile, slot: int
) -> Any:
    overshoots, errors = _round(norm, sizes, tile.quads[slot // LANES], scratch)
    store(tile.terms, slot, convert(overshoots, np.float32))
    return errors, errors if norm.is_summed else errors + overshoots, errors, errors, errors


def _threshold(norm: Any, facts: Any, bound: float, length: float) -> tuple[float, float]:
    return 1.0, -(bound + facts[0]) * (1 + FLOOR_ROUNDING)


def _distance_range(norm: Any, facts: Any, scores: Any, errors: Any) -> Any:
    middles, errors = 0.0 - convert(scores, np.float64), convert(errors, np.float64)
    return middles - errors - facts[0], middles + errors + facts[1]


class _Grid(NamedTuple):
    """Codes are within `limit`. A query's facts are how much it widens a range: below, above."""

    rounding: float
    doubt: float
    limit: float
    is_summed: bool


class _GapNorm(_Grid):
    place_frame = _place_frame
    round_rows = _round_rows
    round_queries = _round_queries
    threshold = _threshold
    distance_range = _distance_range

    def needs_box(self) -> bool:
        return True


class L1Norm(_GapNorm):
    """The sum of the gaps."""

    scorer = SUMMED_GAPS

    @classmethod
    def of(cls, n_rows: int, n_features: int) -> "L1Norm":
        """Return the norm for points of some shape."""
        return cls((n_features + 16) * 2.0**-22, n_features * VALUE_ROUNDING, 127.0, True)

    def add_gaps(self, totals: Any, gaps: Any) -> Any:
        return totals + abs(gaps)

    def is_within(self, totals: Any, bound: float) -> bool:
        return lane_sum(totals) <= bound * SLACK


class MaxNorm(_GapNorm):
    """The largest gap."""

    scorer = LARGEST_GAP

    @classmethod
    def of(cls, n_rows: int, n_features: int) -> "MaxNorm":
        """Return the norm for points of some shape."""
        return cls(16 * 2.0**-22, VALUE_ROUNDING, 63.0, False)

    def add_gaps(self, totals: Any, gaps: Any) -> Any:
        return maximum(totals, abs(gaps))

    def is_within(self, totals: Any, bound: float) -> bool:
        return lane_max(totals) <= bound * SLACK
