"""The tree: a kd-tree with small leaves, for rows of few features.

A query searches its own leaf, then climbs to the root, entering each sibling that might hold a
nearer row. Queries are taken in leaf order, so that neighbouring ones find their rows in cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import (
    LANES,
    broadcast,
    lane_max,
    lane_min,
    load,
    maximum,
    minimum,
    prefetch,
    select,
)
from mrknn.jit.workers import Workers
from mrknn.search.dense.direct.blocks import (
    BlockIndex,
    BlockRefiner,
    Columns,
    lanes_between,
    offset_of,
    search_run,
)
from mrknn.search.dense.kdtree.build import MAX_DEPTH, grow_tree, join_boxes
from mrknn.search.dense.kdtree.nodes import Nodes, sort_by_leaf
from mrknn.search.metrics.formulas import accumulate, box_total
from mrknn.search.metrics.named import Metric
from mrknn.search.metrics.scaled import split_scales
from mrknn.search.rows.dense import as_queries, check_values, float_rows
from mrknn.search.topk.results import Results
from mrknn.search.topk.shortlist import Shortlists, begin, conclude

LEAF_ROWS = 96
# A bucket's rows stay in the second-level cache while it is grown.
BUCKET_ROWS = 4096
BOX_VALUE_NS = 0.5
# A guess at a query's cost, for each feature and neighbour. It only sizes the tasks.
QUERY_NS = 20
PREFETCH_QUERIES = 4


class _Tree(NamedTuple):
    nodes: Nodes
    boxes: NDArray[np.float64]
    refiner: BlockRefiner


@kernel
def _box_leaves(
    nodes: Nodes, leaves: NDArray[np.int32], columns: Columns, boxes: NDArray[np.float64]
) -> None:
    for leaf in leaves:
        start, end = nodes[leaf].start, nodes[leaf].end
        for feature in range(boxes.shape[2]):
            low, high = broadcast(np.inf), broadcast(-np.inf)
            for first in range(start - start % LANES, end, LANES):
                values = load(columns.values, offset_of(columns, first, feature))
                inside = lanes_between(first, start, end)
                low = select(inside, minimum(values, low), low)
                high = select(inside, maximum(values, high), high)
            boxes[leaf, 0, feature], boxes[leaf, 1, feature] = lane_min(low), lane_max(high)


@inlined
def _search_one(tree: _Tree, home: int, shortlists: Shortlists, stack: NDArray[np.uint32]) -> None:
    nodes, boxes, refiner = tree
    state = shortlists.states[0]
    point = shortlists.queries[state.query]
    stack[0], height = home, 1
    while height or home:
        if height == 0:
            parent = nodes[nodes[home].parent]
            stack[0] = 2 * parent.child + 1 - home
            home = nodes[home].parent
            feature = parent.feature
            if (
                accumulate(refiner.formula, 0.0, parent.plane, point[feature], feature)
                > state.bound
            ):
                continue
            height = 1
        height -= 1
        at = stack[height]
        if box_total(refiner.formula, boxes[at], point) > state.bound:
            continue
        node = nodes[at]
        if node.child:
            below = point[node.feature] < node.plane
            stack[height], stack[height + 1] = node.child + below, node.child + 1 - below
            height += 2
        else:
            search_run(refiner, node.start, node.end, shortlists, 0)


@kernel
def _search(
    tree: _Tree,
    order: NDArray[np.int64],
    homes: NDArray[np.uint32],
    shortlists: Shortlists,
    stack: NDArray[np.uint32],
    stop: NDArray[np.uint8],
) -> None:
    queries, lists, k = shortlists.queries, shortlists.results.lists, shortlists.k
    for turn in range(len(order)):
        if stop[0]:
            return
        ahead = order[min(turn + PREFETCH_QUERIES, len(order) - 1)]
        prefetch(queries, ahead * queries.shape[1])
        prefetch(homes, ahead)
        prefetch(shortlists.results.bounds, min(ahead, len(shortlists.results.bounds)))
        for slot in (0, k - 1):
            prefetch(lists.distances, ahead * k + slot)
            prefetch(lists.ids, ahead * k + slot)
        begin(shortlists, 0, order[turn], tree.refiner)
        _search_one(tree, homes[order[turn]], shortlists, stack)
        conclude(shortlists, 0, tree.refiner)


class TreeIndex(BlockIndex):
    """Rows in tree order, under a formula that only grows with each feature's difference."""

    def __init__(self, rows: NDArray[Any], metric: Metric, workers: Workers) -> None:
        rows = float_rows(rows, workers)
        check_values(rows, workers)
        scales = split_scales(rows, getattr(metric.formula, "scales", None))
        nodes, order, leaves = grow_tree(rows, LEAF_ROWS, BUCKET_ROWS, workers, scales)
        super().__init__(rows, order, metric, workers)
        nodes, boxes = frozen(nodes), np.empty((len(nodes), 2, rows.shape[1]))
        workers.map(
            lambda run: _box_leaves(nodes, leaves[run], self._refiner.columns, boxes),
            workers.split(len(leaves), rows.size / len(leaves) * BOX_VALUE_NS),
        )
        join_boxes(nodes, boxes)
        self._nodes, self._boxes = nodes, frozen(boxes)

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        points, tree = as_queries(queries), _Tree(self._nodes, self._boxes, self._refiner)
        order, homes = sort_by_leaf(points, tree.nodes, workers)

        def search(block: slice) -> None:
            shortlists = Shortlists.empty(1, points, results)
            stack = np.empty(MAX_DEPTH + 2, np.uint32)
            _search(tree, order[block], homes, shortlists, stack, workers.stop)

        query_ns = QUERY_NS * points.shape[1] * (results.lists.ids.shape[1] + points.shape[1])
        workers.map(search, workers.split(len(points), query_ns), report=1)
