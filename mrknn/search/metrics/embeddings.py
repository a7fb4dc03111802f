"""Place rows so that Euclidean distance ranks them as their metric does, for the scan to filter.

An embedding has `place`, which returns the points of frozen rows, and `margin`: how far two points'
distance can be from the `chord` of their rows' distance. One that `understates` may also put points
nearer than that.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.simd import LANES, broadcast, convert, lane_sum, load_first
from mrknn.jit.workers import Workers
from mrknn.search.metrics.formulas import binary_unit

VALUE_NS = 0.5
ANGLE_NS = 20


@kernel
def _normalise(
    rows: NDArray[Any], of_zeros: tuple[float, float], points: NDArray[np.float32]
) -> None:
    n_features = rows.shape[1]
    for number in range(len(rows)):
        row, point = rows[number], points[number]
        squares = broadcast(0.0)
        for first in range(0, n_features, LANES):
            values = convert(load_first(row, first, n_features - first), np.float64)
            squares = squares + values * values
        unit, square = 1.0, lane_sum(squares)
        if square < 1e-200:
            unit, square = binary_unit(row), 0.0
            for value in row:
                square += (value * unit) * (value * unit)
        inverse = 1 / math.sqrt(square) if square else 0.0
        for feature in range(n_features):
            point[feature] = row[feature] * unit * inverse
        point[n_features], point[n_features + 1] = (0.0, 0.0) if square else of_zeros


def _on_globe(rows: NDArray[Any], points: NDArray[np.float64]) -> None:
    latitude, longitude = rows.astype(np.float64).T
    ring = np.cos(latitude)
    points.T[:] = ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)


class Flat(NamedTuple):
    """Each row is its own point."""

    understates: bool = False

    def place(self, rows: NDArray[Any], workers: Workers, are_queries: bool) -> NDArray[Any]:
        return rows

    def margin(self, n_features: int) -> float:
        return 1e-300


class Sphere(NamedTuple):
    """Rows at unit length. Zeros lie along two more axes, by default square to all else."""

    zero_row: tuple[float, float] = 1.0, 0.0
    zero_query: tuple[float, float] = 0.0, 1.0
    understates: bool = False

    def place(self, rows: NDArray[Any], workers: Workers, are_queries: bool) -> NDArray[Any]:
        points = np.empty((len(rows), rows.shape[1] + 2), np.float32)
        runs = workers.split(len(rows), rows.shape[1] * VALUE_NS)
        of_zeros = self.zero_query if are_queries else self.zero_row
        workers.map(lambda run: _normalise(rows[run], of_zeros, points[run]), runs)
        return frozen(points)

    def margin(self, n_features: int) -> float:
        # The root of the error of a float64 sum, and two points' rounding to float32.
        return 4e-8 * math.sqrt(n_features + 4) + 2e-7


class Globe(NamedTuple):
    """Latitudes and longitudes, on the unit sphere."""

    understates: bool = False

    def place(self, rows: NDArray[Any], workers: Workers, are_queries: bool) -> NDArray[Any]:
        points, runs = np.empty((len(rows), 3)), workers.split(len(rows), ANGLE_NS, most=2**18)
        workers.map(lambda run: _on_globe(rows[run], points[run]), runs)
        return frozen(points)

    def margin(self, n_features: int) -> float:
        return Sphere().margin(n_features)


@kernel
def _centre(rows: NDArray[Any], points: NDArray[np.float64]) -> None:
    for number in range(len(rows)):
        row, total, varies = rows[number], 0.0, False
        for value in row:
            total += value
            varies |= value != row[0]
        # Halving keeps the values within range.
        mean, factor = total / len(row), 0.5 * varies
        for feature in range(len(row)):
            points[number, feature] = (row[feature] - mean) * factor


def centre(rows: NDArray[Any], workers: Workers) -> NDArray[np.float64]:
    """Return frozen rows less their own means. A constant row gives zeros, however that rounds."""
    points, runs = np.empty(rows.shape), workers.split(len(rows), 2 * rows.shape[1] * VALUE_NS)
    workers.map(lambda run: _centre(rows[run], points[run]), runs)
    return points
