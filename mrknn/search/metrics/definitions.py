"""Every named metric, each defined once. To add one, `define` it over its formula."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mrknn.jit.compiling import inlined
from mrknn.jit.simd import maximum, minimum, not_above, power, select, sqrt
from mrknn.search.metrics import embeddings
from mrknn.search.metrics.formulas import (
    SLACK,
    TINY_TOTAL,
    Point,
    Sums,
    binary_unit,
    gap_of,
    rescaled,
    sum_pair,
)
from mrknn.search.metrics.powers import LARGEST_ROUGH_POWER, RoughMinkowski

LARGEST_WHOLE_POWER = 16
# Below this, the roots of different totals can all overflow, and so tie.
SMALLEST_RANKED_POWER = 0.2
# Outside these, squared lengths cannot be multiplied.
SAFE_SQUARES = (1e-140, 1e140)
# Past this many radians, subtracting two angles loses more than the globe's margin allows.
LARGEST_ANGLE = 1e6


class Ratio(NamedTuple):
    """A distance, as weights on the numbers of flags that both rows have, that differ, and in all.

    Yule's is the exception: its terms are products of counts.
    """

    above: tuple[int, int, int] = (0, 0, 0)
    below: tuple[int, int, int] = (0, 0, 0)
    zero_by_zero: float = 0.0
    is_yule: bool = False


class Definition(NamedTuple):
    """What is known of a metric. SciPy measures it if no formula takes its parameters."""

    scipy_name: str = ""
    parameters: tuple[str, ...] = ("w",)
    # Given rows or queries and the parameters, it raises ValueError if they do not suit.
    check: Callable[[Any, Mapping[str, Any]], None] = lambda *_: None
    allows_nan: bool = False
    formula: Any = None
    # The formula sees what this makes of each row.
    prepare: Any = None
    # Places rows for the scan. The formula's `chord` then gives their points' distance.
    embedding: Any = None
    # The norm in which that is measured: 1, 2 or infinity.
    embedded_norm: float = 2
    # Whether its key is its total, which only grows as a value moves away from the coordinate.
    prunes_boxes: bool = False
    # What sparse rows add up over the features that they share: "gaps" or "products".
    sparse_form: str | None = None
    # Its `Ratio` for rows of flags. With no formula, any rows are read as flags.
    ratio: Any = None
    # It is this norm of a linear map of the differences, or the square of that.
    norm: float | None = None
    is_squared: bool = False


DEFINITIONS: dict[str, Definition] = {}
ALIASES: dict[str, str] = {}


def define(name: str, *aliases: str, **traits: Any) -> Callable[[Any], Any]:
    """Define a metric. The result may decorate its formula, whose fields are parameters."""
    ALIASES.update(dict.fromkeys(aliases, name))
    DEFINITIONS[name] = Definition(**{"scipy_name": name, **traits})

    def decorate(formula: Any) -> Any:
        DEFINITIONS[name] = DEFINITIONS[name]._replace(formula=formula)
        return formula

    return decorate


@define(
    "euclidean", "l2", embedding=embeddings.Flat(), prunes_boxes=True, sparse_form="gaps", norm=2
)
class Euclidean(NamedTuple):
    """The root of the summed squares."""

    scales: Any = None

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        gap = gap_of(self.scales, value, coordinate, feature)
        return total + gap * gap

    def limit(self, bound: float) -> float:
        return bound * bound * SLACK + 2 * TINY_TOTAL

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        unit, total = 1.0, sums.total
        if not TINY_TOTAL < total < np.inf:
            unit, total = rescaled(Euclidean(None), self.scales, row, query)
        return unit * math.sqrt(total)


@define(
    "manhattan",
    "l1",
    "cityblock",
    scipy_name="cityblock",
    embedding=embeddings.Flat(),
    embedded_norm=1,
    prunes_boxes=True,
    sparse_form="gaps",
    norm=1,
)
class Manhattan(NamedTuple):
    """The sum of the differences."""

    scales: Any = None

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        return total + gap_of(self.scales, value, coordinate, feature)


@define(
    "chebyshev", "infinity", embedding=embeddings.Flat(), embedded_norm=np.inf, prunes_boxes=True
)
class Chebyshev(NamedTuple):
    """The largest difference."""

    scales: Any = None

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        return maximum(total, gap_of(self.scales, value, coordinate, feature))


@define("minkowski", "p", prunes_boxes=True, sparse_form="gaps", norm=2)
class Minkowski(NamedTuple):
    """The p-th root of the summed p-th powers. Small whole powers are repeated products."""

    p: float
    scales: Any = None

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        size = term = gap_of(self.scales, value, coordinate, feature)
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
            unit, total = rescaled(Minkowski(self.p, None), self.scales, row, query)
        return unit * power(total, 1 / self.p)

    def for_filtering(self) -> Any:
        """Return a stand-in, if this formula calls `pow` for every value."""
        is_slow = self.p > LARGEST_WHOLE_POWER or self.p != int(self.p)
        return RoughMinkowski(*self) if is_slow and self.p <= LARGEST_ROUGH_POWER else self


@define("hamming", ratio=Ratio((0, 1, 0), (0, 0, 1)))
class Hamming(NamedTuple):
    """The share of the features that differ."""

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        # Scaled twice, even the smallest difference is above 1.
        return total + minimum(abs(value - coordinate) * 1e200 * 1e200, 1.0)

    def accumulate_size(self, size: Any, value: Any, coordinate: float, feature: int) -> Any:
        return size + 1.0

    def key(self, sums: Sums) -> Any:
        return sums.total / sums.size


@define("canberra", prunes_boxes=True)
class Canberra(NamedTuple):
    """The sum of the differences, each over its two values' sizes. `maximum` makes 0 / 0 zero."""

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        return total + maximum(abs(value - coordinate) / (abs(value) + abs(coordinate)), 0.0)


@define("braycurtis")
class BrayCurtis(NamedTuple):
    """The summed differences over the summed sizes: |x| + |q| as in scikit-learn, not |x + q|."""

    w: Any = None

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        return total + gap_of(self.w, value, coordinate, feature)

    def accumulate_size(self, size: Any, value: Any, coordinate: float, feature: int) -> Any:
        return size + gap_of(self.w, abs(value), -abs(coordinate), feature)

    def key(self, sums: Sums) -> Any:
        return maximum(sums.total / sums.size, 0.0)


def _mark_gaps(rows: Any, _: Any, missing_values: float, **__: Any) -> Any:
    return np.where(rows == np.float64(missing_values), np.nan, rows)


@define(
    "nan_euclidean",
    parameters=("missing_values", "squared", "copy"),
    allows_nan=True,
    prepare=_mark_gaps,
)
class NanEuclidean(NamedTuple):
    """Euclidean over the features that both points have, scaled up for the rest; NaN if none."""

    squared: bool = False

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        return total + maximum((value - coordinate) * (value - coordinate), 0.0)

    def accumulate_size(self, size: Any, value: Any, coordinate: float, feature: int) -> Any:
        return size + maximum((value - coordinate) * 0.0 + 1.0, 0.0)

    def limit(self, bound: float) -> float:
        return (bound if self.squared else bound * bound) * SLACK + 2 * TINY_TOTAL

    def is_ranked(self) -> bool:
        return False

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        is_safe = self.squared or sums.total > TINY_TOTAL
        unit, total = (1.0, sums.total) if is_safe else rescaled(self, None, row, query)
        total *= len(query) / sums.size
        return np.nan if sums.size == 0 else total if self.squared else unit * math.sqrt(total)


@inlined
def cosine_of(sums: Sums, of_zeros: float) -> float:
    """Return the cosine distance, from a dot product and the two squared lengths."""
    if sums.size == 0 or sums.query_square == 0:
        return of_zeros
    return min(max(1 - sums.total / math.sqrt(sums.size * sums.query_square), 0.0), 2.0)


@define("cosine", embedding=embeddings.Sphere(), sparse_form="products")
class Cosine(NamedTuple):
    """One minus the cosine of the angle, or `of_zeros` if either point is all zeros."""

    of_zeros: float = 1.0

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        return total + value * coordinate

    def accumulate_size(self, size: Any, value: Any, coordinate: float, feature: int) -> Any:
        return size + value * value

    def limit(self, bound: float) -> float:
        return np.inf

    def is_ranked(self) -> bool:
        return False

    def distance(self, sums: Sums, row: Point, query: Point) -> float:
        low, high = SAFE_SQUARES
        if not (low < sums.size < high and low < sums.query_square < high):
            sums = sum_pair(self, row, query, binary_unit(row), binary_unit(query))
        return cosine_of(sums, self.of_zeros)

    def distances(self, sums: Sums) -> Any:
        (low, high), square = SAFE_SQUARES, sums.query_square
        are_unsafe = not_above(sums.size, low) | not_above(high, sums.size)
        found = minimum(maximum(1.0 - sums.total / sqrt(sums.size * square), 0.0), 2.0)
        return select(are_unsafe if low < square < high else -1, found * np.nan, found)

    def chord(self, bound: float) -> float:
        return math.sqrt(2 * bound)


# A constant row's distance is NaN, as in SciPy. So its point is farther from the sphere than the
# sphere is wide, and a constant query's is as far from it as from every point on the sphere.
define(
    "correlation",
    formula=lambda: Cosine(np.nan),
    prepare=embeddings.centre,
    embedding=embeddings.Sphere(zero_row=(3.0, 0.0), zero_query=(4 / 3, 0.0)),
)


def _check_angles(rows: Any, _: Any) -> None:
    if rows.shape[1] != 2:
        raise ValueError(
            "Haversine distance only valid in 2 dimensions: latitude and longitude, in "
            f"radians. X has {rows.shape[1]} features."
        )
    if rows.shape[0] and max(float(rows.max()), -float(rows.min())) > LARGEST_ANGLE:
        raise ValueError(
            f"The haversine metric takes radians, but X has a value beyond ±{LARGEST_ANGLE:g}."
        )


@define("haversine", parameters=(), check=_check_angles, embedding=embeddings.Globe())
class Haversine(NamedTuple):
    """The angle between two (latitude, longitude) points on a sphere, all in radians."""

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
        return 2 * math.sin(minimum(math.pi, bound) / 2)


def _check_variances(_: Any, params: Mapping[str, Any]) -> None:
    if not np.min(params["V"]) > 0:
        raise ValueError(
            "The seuclidean metric needs every variance in V to be above 0. Drop constant "
            "features, or pass metric_params={'V': ...}."
        )


def check_square(rows: Any, params: Mapping[str, Any]) -> None:
    """Check the size of a Mahalanobis matrix. SciPy does not, and would read past its end."""
    name, square = "VI" if "VI" in params else "V", (rows.shape[1], rows.shape[1])
    if (shape := np.atleast_2d(params[name]).shape) != square:
        raise ValueError(
            f"X has {square[0]} features, so the mahalanobis metric needs {name} to have shape "
            f"{square}. Got {shape}."
        )


define("seuclidean", parameters=("V",), check=_check_variances, norm=2)
define("mahalanobis", parameters=("V", "VI"), check=check_square, norm=2)
define("sqeuclidean", norm=2, is_squared=True)
define("dice", ratio=Ratio((0, 1, 0), (2, 1, 0), np.nan))
define("jaccard", ratio=Ratio((0, 1, 0), (1, 1, 0)))
define("rogerstanimoto", "sokalmichener", ratio=Ratio((0, 2, 0), (0, 1, 1)))
define("russellrao", ratio=Ratio((-1, 0, 1), (0, 0, 1)))
define("sokalsneath", ratio=Ratio((0, 2, 0), (1, 2, 0), np.nan))
define("yule", ratio=Ratio(is_yule=True))
define("precomputed", parameters=())
define("pyfunc", parameters=("func",))
