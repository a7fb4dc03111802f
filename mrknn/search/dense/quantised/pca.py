"""Sketch wide points by their places along a few principal axes, where boxes can prune.

A box around correlated features is mostly empty, but one along their principal axes is tight.
The axes A stretch nothing, so two sketches are never farther apart than their points.

Rounding moves each value of x's sketch by less than g |x|, where g = 2^-52 times the number of
features. A query within r of x has |q| <= |x| + r, so the two sketches are moved by less than
2 g |x| + g r in all. `doubt_of` widens boxes by the first term, and `SHRINK` covers the second.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import LANES, broadcast, load, multiply_add, not_above, store
from mrknn.jit.workers import Workers
from mrknn.search.metrics.formulas import SLACK, TINY_TOTAL
from mrknn.search.rows.sampling import draw_rows

# Whole vectors on every CPU.
N_AXES = 16
SHRINK = 1 - 1e-9
# Narrower rows are scanned about as fast as they are sketched, and fewer rows fill few cells.
# With fewer values, finding the axes takes longer than the rest of building the index.
FEWEST_FEATURES = 36
FEWEST_ROWS = 4096
FEWEST_VALUES = 1_000_000
# From this width, comparing a query's sketch with each of a cell's repays the scans that it spares.
FEWEST_PROBED_FEATURES = 256
SAMPLE_ROWS = 320
ITERATIONS = 2
# A tree splits along about this many axes. Sketches pay if a typical pair's squared distance along
# those is this many times a near pair's whole one, and this many times that along as many features.
SPLIT_AXES = 8
LEAST_CONTRAST = 1.7
LEAST_GAIN = 2.5
# An axis this much weaker than the first is mostly rounding error.
WEAKEST_AXIS = 1e-5
VALUE_NS = 0.25


@kernel
def _multiply(
    points: NDArray[Any], axes: NDArray[np.float64], sketches: NDArray[np.float64]
) -> None:
    last = len(points) - 1
    for first in range(0, len(points), 4):
        at = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for axis in range(0, N_AXES, LANES):
            a = b = c = d = broadcast(0.0)
            for feature in range(len(axes)):
                weights = load(axes, feature * N_AXES + axis)
                a = multiply_add(weights, points[at[0], feature], a)
                b = multiply_add(weights, points[at[1], feature], b)
                c = multiply_add(weights, points[at[2], feature], c)
                d = multiply_add(weights, points[at[3], feature], d)
            store(sketches, at[0] * N_AXES + axis, a)
            store(sketches, at[1] * N_AXES + axis, b)
            store(sketches, at[2] * N_AXES + axis, c)
            store(sketches, at[3] * N_AXES + axis, d)


def _times(points: NDArray[Any], axes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `points @ axes`. Not by BLAS: its threads would spin on while ours need the cores."""
    sketches = np.empty((len(points), N_AXES))
    _multiply(frozen(points), frozen(axes), sketches)
    return sketches


def sketch(points: NDArray[Any], axes: NDArray[np.float64], workers: Workers) -> NDArray[Any]:
    """Return the sketches of frozen, checked points."""
    sketches = np.empty((len(points), N_AXES))
    workers.map(
        lambda run: _multiply(points[run], axes, sketches[run]),
        workers.split(len(points), len(axes) * VALUE_NS),
    )
    return frozen(sketches)


def doubt_of(boxes: NDArray[np.float64], n_features: int) -> NDArray[np.float64]:
    """Return by how much to widen the box of the sketches of the points in each of `boxes`."""
    return np.abs(boxes).max(axis=(1, 2)) * (n_features**1.5 * 2.0**-50)


@inlined
def probe(
    sketches: NDArray[np.float64],
    rows: tuple[int, int, float],
    guides: NDArray[np.float64],
    active: NDArray[np.int32],
    states: NDArray[Any],
) -> int:
    """Keep the active queries whose bound reaches the sketch of one of some rows, and count them.

    `rows` are their first place among the vectors of `sketches`, their number and their doubt.
    """
    first, n_rows, doubt = rows
    count = 0
    for query in active:
        active[count], state = query, states[query]
        limit = (state.bound + doubt) * (state.bound + doubt) * SLACK + TINY_TOTAL
        for place in range(first, first + n_rows, LANES):
            totals = broadcast(0.0)
            for axis in range(N_AXES):
                gaps = load(sketches, place * N_AXES + axis * LANES) - guides[state.query, axis]
                totals = multiply_add(gaps, gaps, totals)
            if not_above(totals, limit):
                count += 1
                break
    return count


def _squares(points: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.einsum("pf,pf->p", points, points)


def _nearness(sample: NDArray[np.float64]) -> float:
    """Return a point's squared distance to its nearest in a sample, over that to a typical one."""
    sample = sample - sample[0]
    lengths = _squares(sample)
    probes, others = slice(N_AXES), slice(N_AXES, None)
    squares = lengths[others, None] - 2 * _times(sample[others], sample[probes].T) + lengths[probes]
    squares.sort(axis=0)
    ratios = np.sort(np.maximum(squares[0], 0) / np.maximum(squares[len(squares) // 2], 1e-300))
    return float(ratios[N_AXES // 2])


def find_axes(points: NDArray[Any]) -> NDArray[np.float64] | None:
    """Return axes of shape (n_features, `N_AXES`) for checked points, if they will repay it."""
    if (
        len(points) < FEWEST_ROWS
        or points.shape[1] < FEWEST_FEATURES
        or points.size < FEWEST_VALUES
    ):
        return None
    sample = points[draw_rows(len(points), SAMPLE_ROWS)].astype(np.float64, copy=False)
    least_share = LEAST_CONTRAST * _nearness(sample)
    if least_share >= 1:
        return None
    # Unit vectors between pairs, so that an outlier spoils only its own.
    directions = sample[::2] - sample[1::2]
    lengths = np.sqrt(_squares(directions))
    directions /= np.where(lengths > 1e-150, lengths, np.inf)[:, None]
    by_feature = frozen(directions.T)
    axes = by_feature[:, :N_AXES]
    for _ in range(ITERATIONS):
        pulled = _times(by_feature, _times(directions, axes))
        squares, turns = np.linalg.eigh(_times(pulled.T, pulled))
        strengths = np.sqrt(np.abs(squares))
        is_clear = strengths > WEAKEST_AXIS * strengths.max()
        axes = _times(pulled, turns / np.where(is_clear, strengths, np.inf))
    spreads = _squares(by_feature)
    held, held_by_features = (np.sort(part)[-SPLIT_AXES:].sum() for part in (strengths, spreads))
    if not held > max(least_share * spreads.sum(), LEAST_GAIN * held_by_features):
        return None
    # By Gershgorin's theorem, no length grows by more than the root of this.
    stretch = np.abs(_times(axes.T, axes)).sum(axis=1).max()
    return frozen(axes * (SHRINK / np.sqrt(stretch)))
