"""A kd-tree's nodes, and sending rows or queries down to its leaves."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import CACHE_LINE, frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.simd import prefetch
from mrknn.jit.workers import Workers

# A node holds the rows at positions `start` to `end`. Its children are `child` and `child + 1`,
# which come after it; a leaf's `child` is 0. Values of `feature` below `plane` are on the left and
# the others on the right, unless `plane` is NaN.
NODE = np.dtype(
    [
        ("plane", np.float64),
        ("feature", np.uint32),
        ("child", np.uint32),
        ("parent", np.uint32),
        ("start", np.int32),
        ("end", np.int32),
        ("depth", np.uint8),
    ],
    align=True,
)
Nodes: TypeAlias = NDArray[Any]

# Points descend a level at a time in batches, so that their chains of loads overlap.
BATCH_BYTES = 32768
MOST_BATCH_POINTS = 512
FEWEST_BATCH_POINTS = 64
# Each step fetches its part of the next batch. If that is more than this, as with long points and
# short paths, it is quicker to wait for just the values that a path reads.
MOST_FETCHED_BYTES = 4 * CACHE_LINE
ROUTE_NS = 12


@kernel
def _descend(
    points: NDArray[Any], nodes: Nodes, homes: NDArray[np.uint32], batch: NDArray[np.uint32]
) -> None:
    width, line, pace = points.shape[1], CACHE_LINE // points.itemsize, np.int64(0)
    for first in range(0, len(points), len(batch)):
        n_moving = np.uint64(min(len(batch), len(points) - first))
        for at in range(n_moving):
            batch[at] = first + np.int64(at)
            homes[batch[at]] = 0
        ahead, n_steps = (first + len(batch)) * width, np.int64(1)
        while n_moving and nodes[0].child:
            n_left = np.uint64(0)
            for at in range(n_moving):
                if width > line:
                    prefetch(points, ahead)
                if pace > line:
                    for extra in range(1, MOST_FETCHED_BYTES // CACHE_LINE):
                        prefetch(points, ahead + extra * line)
                ahead += pace
                point = batch[n_left] = batch[at]
                node = nodes[homes[point]]
                home = np.uint32(node.child + 1 - (points[point, node.feature] < node.plane))
                homes[point] = home
                n_left += np.uint64(nodes[home].child != 0)
            n_moving, n_steps = n_left, n_steps + np.int64(n_moving)
        pace = len(batch) * width // n_steps + 1
        pace *= pace * points.itemsize <= MOST_FETCHED_BYTES


def _route(points: NDArray[Any], nodes: Nodes, homes: NDArray[np.uint32]) -> None:
    size = min(
        max(BATCH_BYTES // (points.shape[1] * points.itemsize), FEWEST_BATCH_POINTS),
        MOST_BATCH_POINTS,
    )
    # Padded, so that two threads' batches cannot share a cache line.
    _descend(points, nodes, homes, np.empty(size + CACHE_LINE, np.uint32)[:size])


@kernel
def _count(homes: NDArray[np.uint32], counts: NDArray[np.int64]) -> None:
    for home in homes:
        counts[home] += 1


@kernel
def _scatter(
    homes: NDArray[np.uint32], first_row: int, places: NDArray[np.int64], order: NDArray[np.int32]
) -> None:
    for row in range(len(homes)):
        place = places[homes[row]]
        order[np.uint64(place)] = first_row + row
        places[homes[row]] = place + 1


def group_by_leaf(
    rows: NDArray[Any], nodes: Nodes, leaves: NDArray[np.int64], workers: Workers
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return row numbers, stably sorted by their place in `leaves`, and where each leaf's begin."""
    runs = workers.split(len(rows), ROUTE_NS)
    homes = np.empty(len(rows), np.uint32)
    counts = np.zeros((len(runs), len(nodes)), np.int64)

    def route(task: int) -> None:
        _route(rows[runs[task]], nodes, homes[runs[task]])
        _count(homes[runs[task]], counts[task])

    workers.map(route, range(len(runs)))
    sizes = counts[:, leaves].T
    ends = sizes.cumsum().reshape(sizes.shape)
    counts[:, leaves] = (ends - sizes).T
    order = np.empty(len(rows), np.int32)
    workers.map(
        lambda task: _scatter(homes[runs[task]], runs[task].start, counts[task], order),
        range(len(runs)),
    )
    return order, np.concatenate(([0], ends[:, -1]))


def sort_by_leaf(
    points: NDArray[Any], nodes: Nodes, workers: Workers
) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
    """Return point numbers in their leaves' order, left to right, and each point's leaf."""
    homes = np.zeros(len(points), np.uint32)
    keys = np.arange(len(points))
    if len(nodes) == 1:
        return frozen(keys), frozen(homes)
    if len(points) == 1:
        _route(points, nodes, homes)
        return frozen(keys), frozen(homes)

    def route(run: slice) -> None:
        _route(points[run], nodes, homes[run])
        keys[run] |= nodes["start"][homes[run]].astype(np.int64) << 32

    workers.map(route, workers.split(len(points), 2 * ROUTE_NS))
    keys.sort()
    keys &= 2**32 - 1
    return frozen(keys), frozen(homes)
