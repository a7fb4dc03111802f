"""The distances that the indexes compute, with the one order of operations that decides a result.

A *formula* is a named tuple with four methods, which kernels reach through the functions of the
same names, so that each kernel is compiled for the formula it is given:

- `accumulate` adds one feature's difference to a running total, for scalars and vectors alike.
- `limit` gives a total that no row within a distance can exceed, whatever the rounding.
- `is_ranked` says whether totals, within float32's range, rank rows as their distances do.
- `distance` turns a row's sums into the distance that is returned.

Those that the scan can serve also have `chord` (see `sphere`).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, method, subroutine
from mrknn.jit.simd import maximum, minimum, power

Point = NDArray[np.floating]

# Covers the rounding of roots, and of sums of up to a million terms taken in any order.
SLACK = 1 + 1e-9
# Below this a total may have lost its terms to underflow.
TINY_TOTAL = 1e-280
LARGEST_WHOLE_POWER = 16
# Below this, the roots of different totals can all overflow, and so tie.
SMALLEST_RANKED_POWER = 0.2


class Sums(NamedTuple):
    """Sums over the features of a query and a row, or a vector of rows.

    The compiler drops those that a formula does not read.
    """

    total: Any
    dot: Any
    row_square: Any
    query_square: float


@method
def accumulate(formula: Any, total: Any, difference: Any) -> Any:
    """Return `total` with one more feature's difference in it."""


@method
def limit(formula: Any, bound: float) -> Any:
    """Return a total above which a row is farther than `bound`. NaN rules nothing out."""


@method
def is_ranked(formula: Any) -> Any:
    """Return whether a row with a clearly larger total is always farther."""


@method
def distance(formula: Any, sums: Sums, row: Point, query: Point) -> Any:
    """Return the distance of a row whose features, first to last, add up to `sums`."""


@method
def chord(formula: Any, bound: float) -> Any:
    """Return how far apart the embedded points of two rows at distance `bound` are."""


@inlined
def add_feature(formula: Any, sums: Sums, value: Any, coordinate: float) -> Sums:
    """Return `sums` with one more feature in them: a row's value, and the query's coordinate."""
    return Sums(
        accumulate(formula, sums.total, value - coordinate),
        sums.dot + value * coordinate,
        sums.row_square + value * value,
        sums.query_square + coordinate * coordinate,
    )


@inlined
def _scaled_sums(
    formula: Any, row: Point, query: Point, row_unit: float, query_unit: float
) -> Sums:
    sums = Sums(0.0, 0.0, 0.0, 0.0)
    for feature in range(len(query)):
        sums = add_feature(formula, sums, row[feature] * row_unit, query[feature] * query_unit)
    return sums


@inlined
def measure(formula: Any, row: Point, query: Point) -> float:
    """Return the distance between a row and a query."""
    return distance(formula, _scaled_sums(formula, row, query, 1.0, 1.0), row, query)


@subroutine
def _rescaled(formula: Any, row: Point, query: Point) -> tuple[float, float]:
    """Return the largest difference, and the total in units of it, which cannot vanish."""
    unit = total = 0.0
    for feature in range(len(query)):
        unit = maximum(abs(row[feature] - query[feature]), unit)
    if unit > 0:
        for feature in range(len(query)):
            total = accumulate(formula, total, (row[feature] - query[feature]) / unit)
    return unit, total


@inlined
def _squared_limit(bound: float) -> float:
    return bound * bound * SLACK + 2 * TINY_TOTAL


class Euclidean(NamedTuple):
    """The root of the summed squares."""

    def accumulate(self, total: Any, difference: Any) -> Any:
        return total + difference * difference

    def limit(self, bound: float) -> float:
        return _squared_limit(bound)

    def is_ranked(self) -> bool:
        return True

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        if sums.total > TINY_TOTAL:
            return math.sqrt(sums.total)
        unit, total = _rescaled(self, row, query)
        return unit * math.sqrt(total)

    def chord(self, bound: float) -> float:
        return bound


class Manhattan(NamedTuple):
    """The sum of the differences."""

    def accumulate(self, total: Any, difference: Any) -> Any:
        return total + abs(difference)

    def limit(self, bound: float) -> float:
        return bound

    def is_ranked(self) -> bool:
        return True

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        return sums.total


class Chebyshev(NamedTuple):
    """The largest difference."""

    def accumulate(self, total: Any, difference: Any) -> Any:
        return maximum(total, abs(difference))

    def limit(self, bound: float) -> float:
        return bound

    def is_ranked(self) -> bool:
        return True

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        return sums.total


class Hamming(NamedTuple):
    """The share of the features that differ."""

    def accumulate(self, total: Any, difference: Any) -> Any:
        # Scaled twice, even the smallest difference is above 1.
        return total + minimum(abs(difference) * 1e200 * 1e200, 1.0)

    def limit(self, bound: float) -> float:
        return np.inf

    def is_ranked(self) -> bool:
        return True

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        return sums.total / len(query)


class Minkowski(NamedTuple):
    """The p-th root of the summed p-th powers. Small whole powers are repeated products."""

    p: float

    def accumulate(self, total: Any, difference: Any) -> Any:
        size = term = abs(difference)
        if self.p > LARGEST_WHOLE_POWER or self.p != int(self.p):
            return total + power(size, self.p)
        for _ in range(1, int(self.p)):
            term = term * size
        return total + term

    def limit(self, bound: float) -> float:
        return power(bound * SLACK + TINY_TOTAL, self.p) * SLACK + 2 * TINY_TOTAL

    def is_ranked(self) -> bool:
        return self.p >= SMALLEST_RANKED_POWER

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        unit, total = 1.0, sums.total
        if not TINY_TOTAL < total < np.inf:
            unit, total = _rescaled(self, row, query)
        return unit * power(total, 1 / self.p)


@subroutine
def binary_unit(point: Point) -> float:
    """Return a power of two that scales a point's largest value to about 1, without rounding."""
    largest = 0.0
    for value in point:
        largest = max(largest, abs(value))
    return math.ldexp(1.0, min(-math.frexp(largest)[1], 1000))


@inlined
def cosine_of(dot: float, row_square: float, query_square: float) -> float:
    """Return the cosine distance, from a dot product and the two squared lengths."""
    if row_square == 0 or query_square == 0:
        return 1.0
    return min(max(1 - dot / math.sqrt(row_square * query_square), 0.0), 2.0)


class Cosine(NamedTuple):
    """One minus the cosine of the angle; 1 for a row of zeros. Differences say nothing of it."""

    def accumulate(self, total: Any, difference: Any) -> Any:
        return total

    def limit(self, bound: float) -> float:
        return np.inf

    def is_ranked(self) -> bool:
        return False

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        if not (1e-140 < sums.row_square < 1e140 and 1e-140 < sums.query_square < 1e140):
            sums = _scaled_sums(self, row, query, binary_unit(row), binary_unit(query))
        return cosine_of(sums.dot, sums.row_square, sums.query_square)

    def chord(self, bound: float) -> float:
        return math.sqrt(2 * bound)


class Haversine(NamedTuple):
    """The angle between two (latitude, longitude) points on a sphere, all in radians."""

    def accumulate(self, total: Any, difference: Any) -> Any:
        return total

    def limit(self, bound: float) -> float:
        return np.inf

    def is_ranked(self) -> bool:
        return False

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        north = math.sin(0.5 * (row[0] - query[0]))
        east = math.sin(0.5 * (row[1] - query[1]))
        square = north * north + math.cos(query[0]) * math.cos(np.float64(row[0])) * east * east
        return 2 * math.asin(math.sqrt(min(max(square, 0.0), 1.0)))

    def chord(self, bound: float) -> float:
        return 2 * math.sin(bound / 2)


class NanEuclidean(NamedTuple):
    """Euclidean over the features that both points have, scaled up for the rest; NaN if none."""

    def accumulate(self, total: Any, difference: Any) -> Any:
        return total + maximum(difference * difference, 0.0)

    def limit(self, bound: float) -> float:
        return _squared_limit(bound)

    def is_ranked(self) -> bool:
        return False

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        n_shared = 0
        for feature in range(len(query)):
            n_shared += not math.isnan(row[feature] - query[feature])
        if n_shared == 0:
            return np.nan
        unit, total = 1.0, sums.total
        if total <= TINY_TOTAL:
            unit, total = _rescaled(self, row, query)
        return unit * math.sqrt(total * (len(query) / n_shared))
