"""Place rows so that Euclidean distance ranks them as their metric does, for the scan to filter.

Cosine and haversine both measure an angle, so their points lie on a unit sphere.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.simd import LANES, broadcast, convert, lane_sum, load_first
from mrknn.jit.workers import Workers
from mrknn.search.metrics.formulas import binary_unit

EMBEDDED_METRICS = ("euclidean", "cosine", "haversine")
NORMALISE_VALUE_NS = 0.5
ANGLE_NS = 20
# Past this many radians, subtracting two angles loses more than `margin_of` allows.
LARGEST_ANGLE = 1e6


@kernel
def _normalise(rows: NDArray[Any], zero_axis: int, points: NDArray[np.float32]) -> None:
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
        point[n_features] = point[n_features + 1] = 0
        point[n_features + zero_axis] = square == 0


def _on_globe(rows: NDArray[Any], points: NDArray[np.float64]) -> None:
    latitude, longitude = rows.astype(np.float64).T
    if np.abs(rows).max() > LARGEST_ANGLE:
        raise ValueError(
            f"The haversine metric takes radians, but X has a value beyond ±{LARGEST_ANGLE:g}."
        )
    ring = np.cos(latitude)
    points.T[:] = ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)


def embed(metric: str, rows: NDArray[Any], workers: Workers, *, are_queries: bool) -> NDArray[Any]:
    """Return the points of some frozen rows."""
    if metric == "euclidean":
        return rows
    points: NDArray[Any]
    if metric == "haversine":
        points = np.empty((len(rows), 3))
        runs = workers.split(len(rows), ANGLE_NS, most=2**18)
        workers.map(lambda run: _on_globe(rows[run], points[run]), runs)
    else:
        # Zeros are at a right angle to everything: such rows get one more axis, queries another.
        points = np.empty((len(rows), rows.shape[1] + 2), np.float32)
        runs = workers.split(len(rows), rows.shape[1] * NORMALISE_VALUE_NS)
        workers.map(lambda run: _normalise(rows[run], int(are_queries), points[run]), runs)
    return frozen(points)


def margin_of(metric: str, n_features: int) -> float:
    """Return how far two points' distance can be from the `chord` of their rows' distance."""
    if metric == "euclidean":
        return 1e-300
    # The root of the error of a float64 sum, and two points' rounding to float32.
    return 4e-8 * math.sqrt(n_features + 4) + 2e-7
