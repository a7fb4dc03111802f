"""A kd-tree's nodes, and sending rows or queries down to its leaves."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import CACHE_LINE, frozen
from mrknn.jit.compiling import inlined, kernel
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

# Points descend eight abreast, so that their chains of loads overlap.
ABREAST = 8
PREFETCH_POINTS = 32
# For longer points, it is quicker to wait for just the values that a path reads.
MOST_FETCHED_BYTES = 2048
ROUTE_NS = 10


@inlined
def _step(points: NDArray[Any], point: int, nodes: Nodes, at: int) -> Any:
    """Return the node below `at` on a point's path, or `at` itself if it is a leaf."""
    node = nodes[np.uint64(at)]
    below = points[np.uint64(min(point, len(points) - 1)), node.feature] < node.plane
    return max(np.int64(node.child) + 1 - below, at)


@inlined
def _child(nodes: Nodes, at: int) -> Any:
    return nodes[np.uint64(at)].child


@kernel
def _descend(points: NDArray[Any], nodes: Nodes, homes: NDArray[np.uint32]) -> None:
    width = points.shape[1]
    n_fetched = ABREAST * width if width * points.itemsize <= MOST_FETCHED_BYTES else 0
    for first in range(0, len(points), ABREAST):
        for offset in range(0, n_fetched, CACHE_LINE // points.itemsize):
            prefetch(points, (first + PREFETCH_POINTS) * width + offset)
        a = b = c = d = e = f = g = h = 0
        inner = _child(nodes, 0)
        while inner:
            a, b = _step(points, first, nodes, a), _step(points, first + 1, nodes, b)
            c, d = _step(points, first + 2, nodes, c), _step(points, first + 3, nodes, d)
            e, f = _step(points, first + 4, nodes, e), _step(points, first + 5, nodes, f)
            g, h = _step(points, first + 6, nodes, g), _step(points, first + 7, nodes, h)
            inner = _child(nodes, a) | _child(nodes, b) | _child(nodes, c) | _child(nodes, d)
            inner |= _child(nodes, e) | _child(nodes, f) | _child(nodes, g) | _child(nodes, h)
        found = a, b, c, d, e, f, g, h
        for lane in range(min(len(points) - first, ABREAST)):
            homes[first + lane] = found[lane]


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
        _descend(rows[runs[task]], nodes, homes[runs[task]])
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
        _descend(points, nodes, homes)
        return frozen(keys), frozen(homes)

    def route(run: slice) -> None:
        _descend(points[run], nodes, homes[run])
        keys[run] |= nodes["start"][homes[run]].astype(np.int64) << 32

    workers.map(route, workers.split(len(points), 2 * ROUTE_NS))
    keys.sort()
    keys &= 2**32 - 1
    return frozen(keys), frozen(homes)
