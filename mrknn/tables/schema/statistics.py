"""Statistics of a numeric column that do not depend on how its rows are divided or ordered."""

import math
from bisect import bisect_left
from copy import copy
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel

MANTISSA_BITS = 52
N_EXPONENTS = 2048
# A mantissa is cut into three limbs, so that this many products of limbs fit in an int64.
LIMB_BITS = 18
MOST_SUMMED = 2**24
# A float is its mantissa, as a whole number, times 2 ** (exponent field - UNIT_BITS).
UNIT_BITS = 1075
# Distinct values kept for a median: by one column, and by all together. With every mantissa bit
# dropped, no more than the fewest remain.
MOST_VALUES = 2**17
FEWEST_VALUES = 2 * N_EXPONENTS
MOST_VALUES_IN_ALL = 2**22


@kernel
def _add_limbs(floats: NDArray[np.int64], totals: NDArray[np.int64]) -> None:
    """Add each mantissa's 3 limbs, and its square's 5, to the row of `totals` for its exponent."""
    mask = (1 << LIMB_BITS) - 1
    for bits in floats:
        exponent = (bits >> MANTISSA_BITS) & (N_EXPONENTS - 1)
        mantissa = bits & ((1 << MANTISSA_BITS) - 1) | (min(exponent, 1) << MANTISSA_BITS)
        low, middle, high = mantissa & mask, mantissa >> LIMB_BITS & mask, mantissa >> 2 * LIMB_BITS
        sign, row = -1 if bits < 0 else 1, max(exponent, 1)
        totals[row, 0] += sign * low
        totals[row, 1] += sign * middle
        totals[row, 2] += sign * high
        totals[row, 3] += low * low
        totals[row, 4] += 2 * low * middle
        totals[row, 5] += 2 * low * high + middle * middle
        totals[row, 6] += 2 * middle * high
        totals[row, 7] += high * high


def exact_sums(values: NDArray[np.float64]) -> tuple[Fraction, Fraction]:
    """Return the sum of finite values and the sum of their squares, without rounding."""
    total = squares = 0
    for start in range(0, len(values), MOST_SUMMED):
        totals = np.zeros((N_EXPONENTS, 8), np.int64)
        _add_limbs(frozen(values[start : start + MOST_SUMMED]).view(np.int64), totals)
        for exponent in np.flatnonzero(totals.any(axis=1)).tolist():
            limbs = totals[exponent].tolist()
            total += _whole(limbs[:3]) << exponent
            squares += _whole(limbs[3:]) << 2 * exponent
    return Fraction(total, 1 << UNIT_BITS), Fraction(squares, 1 << 2 * UNIT_BITS)


def _whole(limbs: list[int]) -> int:
    return sum(limb << place * LIMB_BITS for place, limb in enumerate(limbs))


def _truncated(values: NDArray[np.float64], n_bits: int) -> NDArray[np.float64]:
    """Round towards zero by dropping the last bits, which keeps sorted values sorted."""
    return (values.view(np.int64) & -(1 << n_bits)).view(np.float64) + 0.0


def _starts(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return where each run of equal values starts."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))


class Statistics:
    """The range, median, mean and deviation of the values added so far.

    The median comes from a count of each distinct value. If there are too many of those, all lose
    the fewest last bits that make them few enough. That number depends on the values alone, and a
    part of the rows never needs more than the whole, so parts merge to the same result.

    Only a gap needs the median. Without `with_median` nothing is counted, and the lowest value
    stands in for it.
    """

    def __init__(self, n_columns: int, with_sums: bool, with_median: bool = True) -> None:
        self.n_values = self.n_gaps = 0
        self.lowest, self.highest = math.inf, -math.inf
        self._with_sums, self._with_median = with_sums, with_median
        self._sum = self._squares = Fraction(0)
        self._most_values = min(max(MOST_VALUES_IN_ALL // n_columns, FEWEST_VALUES), MOST_VALUES)
        self._n_dropped_bits = 0
        self._values = np.empty(0)
        self._counts = np.empty(0, np.int64)

    def add(self, column: NDArray[np.float64]) -> None:
        """Take in values, of which NaN are gaps."""
        values = np.sort(column)
        values = values[: np.searchsorted(values, np.nan)]
        self.n_gaps += len(column) - len(values)
        if not len(values):
            return
        self._widen(len(values), float(values[0]) + 0.0, float(values[-1]) + 0.0)
        if self._with_sums:
            self._add_sums(*exact_sums(values))
        if self._with_median:
            values = _truncated(values, self._n_dropped_bits)
            starts = _starts(values)
            self._count(values[starts], np.diff(starts, append=len(values)))

    def merge(self, other: "Statistics") -> None:
        """Take in the values of other rows."""
        self.n_gaps += other.n_gaps
        if other.n_values:
            self._widen(other.n_values, other.lowest, other.highest)
            self._add_sums(other._sum, other._squares)
        if other.n_values and self._with_median:
            self._n_dropped_bits = max(self._n_dropped_bits, other._n_dropped_bits)
            self._count(other._values, other._counts)

    def _widen(self, n_values: int, lowest: float, highest: float) -> None:
        self.n_values += n_values
        self.lowest, self.highest = min(self.lowest, lowest), max(self.highest, highest)

    def _add_sums(self, total: Fraction, squares: Fraction) -> None:
        self._sum += total
        self._squares += squares

    def _count(self, values: NDArray[np.float64], counts: NDArray[np.int64]) -> None:
        values = np.concatenate([self._values, values])
        order = np.argsort(values, kind="stable")
        values, counts = values[order], np.concatenate([self._counts, counts])[order]

        def are_few(n_bits: int) -> bool:
            kept = _truncated(values, n_bits)
            return int(np.count_nonzero(kept[1:] != kept[:-1])) < self._most_values

        if not are_few(self._n_dropped_bits):
            choices = range(MANTISSA_BITS + 1)
            self._n_dropped_bits = bisect_left(choices, True, self._n_dropped_bits, key=are_few)
        values = _truncated(values, self._n_dropped_bits)
        starts = _starts(values)
        self._values, self._counts = values[starts], np.add.reduceat(counts, starts)

    def settled(self) -> "Statistics":
        """Return the same in a few bytes, once there are no more values to take in."""
        settled = copy(self)
        if len(self._values):
            settled._values, settled._counts = np.array([self.median]), np.array([self.n_values])
        return settled

    @property
    def median(self) -> float:
        if not self._with_median:
            return self.lowest
        ranks = [(self.n_values - 1) // 2, self.n_values // 2]
        middle = self._values[np.searchsorted(np.cumsum(self._counts), ranks, side="right")]
        return min(max(float(middle.mean()), self.lowest), self.highest)

    def mean_and_deviation(self) -> tuple[float, float]:
        """Return them for the column with its gaps filled by the median."""
        n_rows, fill = self.n_values + self.n_gaps, Fraction(self.median)
        mean = (self._sum + self.n_gaps * fill) / n_rows
        variance = (self._squares + self.n_gaps * fill**2) / n_rows - mean**2
        # The variance of tiny values is too small for a float, though its root is not.
        root = math.isqrt(math.floor(variance * 4**UNIT_BITS))
        return float(mean), root / 2**UNIT_BITS
