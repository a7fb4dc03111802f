"""Place raw rows under per-feature scales, so that a plain norm filters them.

A number is measured from the middle of its range, and multiplied by its scale. A category is a
corner of a simplex whose edges are as long as its scale, and a code that no row has is that far
from every corner. Many categories share a few corners, which never overstates a distance.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.simd import maximum, minimum
from mrknn.jit.workers import Workers
from mrknn.search.rows.dense import LARGEST_VALUE

# Tuned on 300,000 rows with columns of 100 to 40,000 categories.
MOST_CORNERS = 32
# Points are clipped to `LARGEST_VALUE`. A query that is moved by that is still, as a float32 key
# says, infinitely far from rows within this. Rows beyond it are not filtered.
LARGEST_EXTENT = 1e30
# A tree cuts a range of codes about this many times as finely as a number's range of equal weight.
CODE_CUTS = 8
VALUE_NS = 0.4
CATEGORY = np.dtype(
    [
        *((name, "i8") for name in ("feature", "first_axis", "n_corners")),
        *((name, "f8") for name in ("low", "high", "height", "unseen")),
    ]
)


@kernel
def _widen(rows: NDArray[Any], low: NDArray[np.float64], high: NDArray[np.float64]) -> None:
    for number in range(len(rows)):
        for feature in range(len(low)):
            value = np.float64(rows[number, feature])
            low[feature], high[feature] = (
                minimum(value, low[feature]),
                maximum(value, high[feature]),
            )


def _box_of(rows: NDArray[Any], workers: Workers) -> tuple[NDArray[Any], NDArray[Any]]:
    def box(run: slice) -> NDArray[np.float64]:
        # Padded, so that two threads' boxes cannot share a cache line.
        ends = np.repeat([[np.inf], [-np.inf]], rows.shape[1] + 8, axis=1)[:, : rows.shape[1]]
        _widen(rows[run], ends[0], ends[1])
        return ends

    boxes = np.array(workers.map(box, workers.split(len(rows), rows.shape[1] * VALUE_NS)))
    return boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)


def split_scales(rows: NDArray[Any], scales: NDArray[np.float64] | None) -> Any:
    """Return what a tree should multiply each feature by to compare their spreads, or None."""
    if scales is None:
        return None
    sample = rows[:: len(rows) // 64 + 1].astype(np.float64)
    cuts = np.maximum(np.ptp(sample, axis=0) / CODE_CUTS, 1)
    return frozen(scales[:, 0] / np.where(scales[:, 1] == 1, cuts, 1))


@kernel
def _place(
    rows: NDArray[Any],
    centre: NDArray[np.float64],
    factors: NDArray[np.float64],
    categories: NDArray[Any],
    points: NDArray[Any],
) -> None:
    for number in range(len(rows)):
        row, point = rows[number], points[number]
        for feature in range(len(row)):
            value = (row[feature] - centre[feature]) * factors[feature]
            point[feature] = minimum(maximum(value, -LARGEST_VALUE), LARGEST_VALUE)
        for axis in range(len(row), len(point)):
            point[np.uint64(axis)] = 0
        # The first corner's axis is the feature's own.
        for category in categories:
            code, first = row[category.feature], category.first_axis - 1
            if category.low <= code <= category.high:
                corner = np.int64(
                    np.uint32(min(code - category.low, 4e9)) % np.uint32(category.n_corners)
                )
                point[first + corner if corner else category.feature] = category.height
            else:
                for each in range(category.n_corners):
                    point[first + each if each else category.feature] = category.unseen


class Scaled(NamedTuple):
    """The embedding of some rows under scales."""

    centre: NDArray[np.float64]
    factors: NDArray[np.float64]
    categories: NDArray[Any]
    n_axes: int
    # The sum of a row's point's sizes is at most this.
    extent: float
    understates: bool

    @classmethod
    def of(
        cls, rows: NDArray[Any], scales: NDArray[Any], norm: float, workers: Workers
    ) -> "Scaled":
        """Fit frozen rows, given a formula's `scales`, for a `norm` of 1, 2 or infinity."""
        (low, high), factors, is_code = _box_of(rows, workers), scales[:, 0], scales[:, 1] == 1
        features = np.flatnonzero(is_code & (factors > 0))
        with np.errstate(all="ignore"):
            n_codes = np.fmax(high[features] - low[features] + 1, 1)
            extent = float((np.where(is_code, 1, (high - low) / 2) * factors).sum())
            centre = (low + high) / 2
        sizes = np.minimum(n_codes, MOST_CORNERS).astype(np.int64)
        heights = np.minimum(factors[features], LARGEST_EXTENT) / 2 ** (1 / norm)
        # A point with this value on each of a category's axes is an edge's length from each corner.
        unseen = heights * {1: -1, 2: 1 - np.sqrt(1 + sizes), np.inf: 0}[norm] / sizes
        ends = len(factors) + np.r_[0, sizes - 1].cumsum()
        columns = features, ends[:-1], sizes, low[features], high[features], heights, unseen
        categories = frozen(np.array(list(zip(*columns, strict=True)), CATEGORY))
        numeric, understates = frozen(np.where(is_code, 0, factors)), bool((n_codes > sizes).any())
        return cls(frozen(centre), numeric, categories, int(ends[-1]), extent, understates)

    @property
    def _row_type(self) -> type[np.floating]:
        """Shared corners make points wide, and filter too roughly to need float64."""
        return np.float32 if self.understates and self.extent < LARGEST_EXTENT else np.float64

    def place(self, rows: NDArray[Any], workers: Workers, are_queries: bool) -> NDArray[Any]:
        points = np.empty((len(rows), self.n_axes), np.float64 if are_queries else self._row_type)
        runs = workers.split(len(rows), self.n_axes * VALUE_NS)
        workers.map(lambda run: _place(rows[run], *self[:3], points[run]), runs)
        return frozen(points)

    def margin(self, n_features: int) -> float:
        # Each value is rounded up to three times. A query is within the extent plus its distance,
        # and a shortlist's slack covers the part that grows with the distance.
        if not self.extent < LARGEST_EXTENT:
            return np.inf
        limits = np.finfo(self._row_type)
        return 8 * float(limits.eps) * self.extent + max(float(limits.tiny), 1e-300) * self.n_axes
