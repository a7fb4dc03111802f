"""Grow a kd-tree over rows, in parallel. The tree index and the scan index both start from one.

The top of the tree is grown on a sample. Every row is then routed to one of its leaves, a
*bucket*, and the buckets are grown independently. Rows keep their relative order throughout, so
the rows of a leaf are in ascending order.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import prefetch
from mrknn.jit.workers import Workers
from mrknn.search.dense.kdtree.nodes import NODE, Nodes, group_by_leaf

# Rows that choose a split, and that stand for one bucket in the sample.
SPLIT_SAMPLE = 12
BUCKET_SAMPLE = 16
# A node that is small enough is still split, down to this size, if one feature has this share of
# its variance: the split is sure to prune, and that feature would leave the others few of 8 bits.
FEWEST_DOMINATED_ROWS = 384
DOMINANT_SHARE = 0.8
# From this depth nodes are simply halved, so that no data can make a tree deeper than MAX_DEPTH.
HALVING_DEPTH = 90
MAX_DEPTH = HALVING_DEPTH + 32
GROW_ROW_NS = 10
PREFETCH_ROWS = np.uint64(48)
# Fewer rows are split quicker than they are sampled and shared out.
FEW_ROWS = 20_000


class Tree(NamedTuple):
    """Nodes, the row at each position, and the leaves from left to right."""

    nodes: Nodes
    order: NDArray[np.int32]
    leaves: NDArray[np.int32]


class _SplitScratch(NamedTuple):
    spare: NDArray[np.int32]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    weights: NDArray[np.float64]


@inlined
def _choose_plane(rows: NDArray[Any], members: NDArray[np.int32], scratch: _SplitScratch) -> Any:
    """Return a sample's most varied feature, its mean, and whether it dominates the rest."""
    sums, squares = scratch.sums, scratch.squares
    step = len(members) / SPLIT_SAMPLE
    pivot = rows[members[np.int64(step / 2)]]
    for feature in range(len(pivot)):
        sums[feature] = squares[feature] = 0.0
    for draw in range(1, SPLIT_SAMPLE):
        # Uneven steps, so that periodic data cannot fall in with them.
        row = rows[members[np.int64(step * (draw + (draw * draw * 5 & 15) / 16))]]
        for feature in range(len(pivot)):
            gap = np.float64(row[feature]) - pivot[feature]
            sums[feature] += gap
            squares[feature] += gap * gap
    widest, most, total = 0, 0.0, 0.0
    for feature in range(len(pivot)):
        spread = squares[feature] - sums[feature] * sums[feature] * (1 / SPLIT_SAMPLE)
        spread *= scratch.weights[feature]
        total += spread
        widest = feature if spread > most else widest
        most = spread if spread > most else most
    return widest, pivot[widest] + sums[widest] / SPLIT_SAMPLE, most > DOMINANT_SHARE * total


@inlined
def _partition(
    rows: NDArray[Any],
    members: NDArray[np.int32],
    feature: int,
    plane: float,
    spare: NDArray[np.int32],
) -> np.int64:
    """Move the rows below the plane to the front, stably."""
    n_left = np.uint64(0)
    for at in range(np.uint64(len(members))):
        member = np.uint32(members[at])
        later = members[min(at + PREFETCH_ROWS, np.uint64(len(members) - 1))]
        prefetch(rows, later * rows.shape[1] + feature)
        members[n_left] = spare[at - n_left] = member
        n_left += np.uint64(rows[member, np.uint64(feature)] < plane)
    for at in range(np.uint64(len(members)) - n_left):
        members[n_left + at] = spare[at]
    return np.int64(n_left)


@kernel
def _grow(
    rows: NDArray[Any],
    order: NDArray[np.int32],
    nodes: Nodes,
    n_roots: int,
    leaf_rows: int,
    is_sample: bool,
    scratch: _SplitScratch,
) -> int:
    """Grow the first `n_roots` nodes, appending their descendants; return the number of nodes."""
    n_nodes = following = n_roots
    root = 0
    while root < n_roots or following < n_nodes:
        if following < n_nodes:
            node = nodes[following]
            following += 1
        else:
            node = nodes[root]
            root += 1
        size = node.end - node.start
        if size <= min(leaf_rows, FEWEST_DOMINATED_ROWS):
            continue
        members = order[node.start : node.end]
        feature, plane, dominates = _choose_plane(rows, members, scratch)
        if size <= leaf_rows and not dominates:
            continue
        n_left = np.int64(0)
        if node.depth < HALVING_DEPTH:
            n_left = _partition(rows, members, feature, plane, scratch.spare)
        if n_left == 0 or n_left == size:
            if is_sample:
                continue
            n_left, plane = size // 2, np.nan
        node.feature, node.plane, node.child = feature, plane, n_nodes
        for side in range(2):
            child = nodes[n_nodes + side]
            child.start = node.start + side * n_left
            child.end = node.end if side else node.start + n_left
            child.child = child.feature = 0
            child.plane = np.nan
            child.depth = node.depth + 1
        n_nodes += 2
    return n_nodes


def _grown(
    rows: NDArray[Any],
    order: NDArray[np.int32],
    roots: Nodes,
    leaf_rows: int,
    scales: Any,
    is_sample: bool = False,
) -> Nodes:
    sizes = (roots["end"] - roots["start"]).tolist()
    # Room for a leaf a row. Only the pages that are used take memory.
    nodes = np.empty(2 * sum(sizes), NODE)
    nodes[: len(roots)] = roots
    floats = np.empty((3, rows.shape[1]))
    floats[2] = 1.0 if scales is None else np.square(scales / max(scales.max(), 1e-300))
    scratch = _SplitScratch(np.empty(max(sizes), np.int32), floats[0], floats[1], floats[2])
    n_nodes = _grow(rows, order, nodes, len(roots), leaf_rows, is_sample, scratch)
    return nodes[:n_nodes].view(np.uint8).copy().view(NODE)


@kernel
def _graft(nodes: Nodes, n_nodes: int, buckets: NDArray[np.int64], grown: Nodes) -> int:
    """Put grown roots in their buckets' places, and append the rest; return the new count."""
    shift = n_nodes - len(buckets)
    for number in range(len(grown)):
        at = buckets[number] if number < len(buckets) else number + shift
        nodes[at] = grown[number]
        if nodes[at].child:
            nodes[at].child += shift
    return shift + len(grown)


@kernel
def _link(nodes: Nodes, counts: NDArray[np.int32], leaves: NDArray[np.int32]) -> None:
    """Set each node's parent and rows, and list the leaves from left to right."""
    for at in range(len(nodes) - 1, -1, -1):
        node, child = nodes[at], nodes[at].child
        counts[at] = counts[child] + counts[child + 1] if child else 1
        if child:
            node.start, node.end = nodes[child].start, nodes[child + 1].end
            nodes[child].parent = nodes[child + 1].parent = at
    # From here on, a visited node's count is that of the leaves to its left.
    counts[0] = 0
    for at in range(len(nodes)):
        child = nodes[at].child
        if child:
            counts[child + 1] = counts[at] + counts[child]
            counts[child] = counts[at]
        else:
            leaves[counts[at]] = at


def _grow_root(
    rows: NDArray[Any], order: NDArray[np.int32], leaf_rows: int, scales: Any, is_sample: bool
) -> Nodes:
    root = np.zeros(1, NODE)
    root["end"] = len(order)
    return _grown(rows, order, root, leaf_rows, scales, is_sample)


def _grow_buckets(
    rows: NDArray[Any], leaf_rows: int, bucket_rows: int, workers: Workers, scales: Any
) -> tuple[Nodes, NDArray[np.int32]]:
    n_sampled = max(len(rows) * BUCKET_SAMPLE // bucket_rows, 1)
    draws = np.arange(n_sampled)
    sample = ((draws + draws * 0.618034 % 0.999) * (len(rows) / n_sampled)).astype(np.int32)
    top = _grow_root(rows, sample, BUCKET_SAMPLE, scales, is_sample=True)

    buckets = (top["child"] == 0).nonzero()[0]
    buckets = buckets[top["start"][buckets].argsort()]
    order, edges = group_by_leaf(rows, frozen(top), buckets, workers)
    top["start"][buckets], top["end"][buckets] = edges[:-1], edges[1:]

    # Each task takes the buckets that start within a run of rows.
    runs = workers.split(len(rows), GROW_ROW_NS, most=2**20)
    cuts = edges[:-1].searchsorted([*(run.start for run in runs), len(rows) + 1]).tolist()
    groups = [buckets[start:stop] for start, stop in pairwise(cuts) if start < stop]
    parts = workers.map(lambda group: _grown(rows, order, top[group], leaf_rows, scales), groups)

    nodes = np.empty(len(top) - len(buckets) + sum(map(len, parts)), NODE)
    nodes[: len(top)] = top
    n_nodes = len(top)
    for group, part in zip(groups, parts, strict=True):
        n_nodes = _graft(nodes, n_nodes, group, part)
    return nodes, order


def grow_tree(
    rows: NDArray[Any], leaf_rows: int, bucket_rows: int, workers: Workers, scales: Any = None
) -> Tree:
    """Split frozen, checked rows until each leaf has at most `leaf_rows`.

    `scales` says what a step along each feature counts for, if they differ.
    """
    if len(rows) <= FEW_ROWS:
        order = np.arange(len(rows), dtype=np.int32)
        nodes = _grow_root(rows, order, min(leaf_rows, bucket_rows), scales, is_sample=False)
    else:
        nodes, order = _grow_buckets(rows, leaf_rows, bucket_rows, workers, scales)
    leaves = np.empty((len(nodes) + 1) // 2, np.int32)
    _link(nodes, np.empty(len(nodes), np.int32), leaves)
    return Tree(nodes, frozen(order), frozen(leaves))


def single_leaf(n_rows: int) -> Tree:
    """Return the tree that splits nothing."""
    nodes = np.zeros(1, NODE)
    nodes["end"] = n_rows
    return Tree(nodes, frozen(np.arange(n_rows, dtype=np.int32)), frozen(np.zeros(1, np.int32)))


@kernel
def join_boxes(nodes: Nodes, boxes: NDArray[np.float64]) -> None:
    """Fill in inner nodes' boxes from the leaves'. A box is its lowest and highest values."""
    for at in range(len(nodes) - 1, -1, -1):
        child = nodes[at].child
        for feature in range(boxes.shape[2] if child else 0):
            boxes[at, 0, feature] = min(boxes[child, 0, feature], boxes[child + 1, 0, feature])
            boxes[at, 1, feature] = max(boxes[child, 1, feature], boxes[child + 1, 1, feature])
