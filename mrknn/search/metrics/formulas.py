"""How kernels compute a distance, in the one order of operations that decides a result.

A *formula* is a named tuple. Kernels call its methods through the functions of the same names here,
whose bodies are the defaults, so each kernel is compiled for the formula that it is given. A row's
`value` is one number, or a vector of several rows' numbers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, method, subroutine
from mrknn.jit.simd import maximum, minimum

Point = NDArray[np.floating]

# Covers the rounding of roots, and of sums of up to a million terms taken in any order.
SLACK = 1 + 1e-9
# Below this a total may have lost its terms to underflow.
TINY_TOTAL = 1e-280


class Sums(NamedTuple):
    """Sums over the features of a query and a row. The compiler drops those that are not read."""

    total: Any
    size: Any
    query_square: float


@method
def accumulate(formula: Any, total: Any, value: Any, coordinate: float, feature: int) -> Any:
    """Return `total` with one more feature in it: a row's value, and the query's coordinate."""
    return total


@method
def accumulate_size(formula: Any, size: Any, value: Any, coordinate: float, feature: int) -> Any:
    """Like `accumulate`, for a second sum that the total is relative to."""
    return size


@method
def key(formula: Any, sums: Sums) -> Any:
    """Return the number by which a row is filtered."""
    return sums.total


@method
def limit(formula: Any, bound: float) -> Any:
    """Return a key above which a row is farther than `bound`. NaN rules nothing out."""
    return bound


@method
def is_ranked(formula: Any) -> Any:
    """Return whether a row with a clearly larger key, in float32's range, is always farther."""
    return True


@method
def distance(formula: Any, sums: Sums, row: Point, query: Point) -> Any:
    """Return the distance of a row whose features, first to last, add up to `sums`."""
    return key(formula, sums)


@method
def distances(formula: Any, sums: Sums) -> Any:
    """Return `distance` for a vector of rows, bit for bit, or NaN where sums are not enough.

    Only a formula with no useful `key` has this. Its `size` must depend on the row alone.
    """


@method
def chord(formula: Any, bound: float) -> Any:
    """Return how far apart the embedded points of two rows at distance `bound` are."""
    return bound


@inlined
def add_feature(formula: Any, sums: Sums, value: Any, coordinate: float, feature: int) -> Sums:
    """Return `sums` with one more feature in them."""
    return Sums(
        accumulate(formula, sums.total, value, coordinate, feature),
        accumulate_size(formula, sums.size, value, coordinate, feature),
        sums.query_square + coordinate * coordinate,
    )


@inlined
def sum_pair(formula: Any, row: Point, query: Point, row_unit: float, query_unit: float) -> Sums:
    """Return the sums of a row and a query, each multiplied by a unit."""
    sums = Sums(0.0, 0.0, 0.0)
    for at in range(len(query)):
        sums = add_feature(formula, sums, row[at] * row_unit, query[at] * query_unit, at)
    return sums


@inlined
def box_total(formula: Any, box: NDArray[np.float64], point: Point) -> float:
    """Return a total that no row in a box is below, for a metric that boxes prune."""
    total = 0.0
    for feature in range(len(point)):
        nearest = minimum(maximum(point[feature], box[0, feature]), box[1, feature])
        total = accumulate(formula, total, nearest, point[feature], feature)
    return total


@inlined
def gap_of(scales: Any, value: Any, coordinate: float, feature: int) -> Any:
    """Return the size of a difference. `scales` is None, or each feature's factor and cap.

    Subtracting comes first, so equal differences stay equal. Codes that differ are capped at 1.
    """
    if scales is None:
        return abs(value - coordinate)
    at = np.uint64(feature)
    return minimum(scales[at, 1], abs(value - coordinate)) * scales[at, 0]


@subroutine
def rescaled(plain: Any, scales: Any, row: Point, query: Point) -> tuple[float, float]:
    """Return the largest gap, and a formula's total in units of it, which stays in range."""
    unit = total = 0.0
    for at in range(len(query)):
        unit = maximum(gap_of(scales, np.float64(row[at]), query[at], at), unit)
    if not 0 < unit < np.inf:
        return unit, 1.0
    for at in range(len(query)):
        gap = gap_of(scales, np.float64(row[at]), query[at], at)
        total = accumulate(plain, total, gap / unit, 0.0, at)
    return unit, total


@subroutine
def binary_unit(point: Point) -> float:
    """Return a power of two that scales a point's largest value to about 1, without rounding."""
    largest = 0.0
    for value in point:
        largest = max(largest, abs(value))
    return math.ldexp(1.0, min(-math.frexp(largest)[1], 1000))
