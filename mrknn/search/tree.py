"""The tree: a kd-tree with small leaves, for rows of few features.

A query searches its own leaf, then climbs to the root, entering each sibling that might hold a
nearer row. Queries are taken in leaf order, so that neighbouring ones find their rows in cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.columns import Columns, pack_columns, search_run, unpack_columns
from mrknn.search.compiling import frozen, inlined, kernel
from mrknn.search.distances import accumulate
from mrknn.search.index import Index
from mrknn.search.metrics import Metric
from mrknn.search.nearest import Lists, clear, finish
from mrknn.search.routing import Nodes, sort_by_leaf
from mrknn.search.simd import LANES, maximum, minimum, prefetch
from mrknn.search.splitting import MAX_DEPTH, grow_tree, join_boxes
from mrknn.search.values import as_floats, as_queries, check_values
from mrknn.search.workers import Workers

LEAF_ROWS = 64
# A bucket's rows stay in the second-level cache while it is grown.
BUCKET_ROWS = 4096
BOX_VALUE_NS = 0.5
# A guess at a query's cost, for each feature and neighbour. It only sizes the tasks.
QUERY_NS = 20
PREFETCH_QUERIES = 4


class _Parts(NamedTuple):
    nodes: Nodes
    boxes: NDArray[np.float64]
    columns: Columns


@kernel
def _box_leaves(
    nodes: Nodes, leaves: NDArray[np.int32], columns: Columns, boxes: NDArray[np.float64]
) -> None:
    for leaf in leaves:
        start, size = nodes[leaf].start, nodes[leaf].end - nodes[leaf].start
        for feature in range(columns.n_features):
            offset = start * columns.n_features + feature * size
            low = high = columns.values[offset]
            for value in columns.values[offset : offset + (1 if nodes[leaf].identical else size)]:
                low, high = minimum(low, value), maximum(high, value)
            boxes[leaf, 0, feature], boxes[leaf, 1, feature] = low, high


@inlined
def _box_total(formula: Any, box: NDArray[np.float64], point: NDArray[np.float64]) -> float:
    """Return a total that no row in a box can be below."""
    total = 0.0
    for feature in range(len(point)):
        nearest = minimum(maximum(point[feature], box[0, feature]), box[1, feature])
        total = accumulate(formula, total, nearest - point[feature])
    return total


@inlined
def _search_one(
    formula: Any,
    tree: _Parts,
    point: NDArray[np.float64],
    home: int,
    lists: Lists,
    query: int,
    scratch: tuple[NDArray[np.uint32], NDArray[np.float64]],
) -> None:
    nodes, boxes, columns = tree
    stack, totals = scratch
    most = np.nan
    stack[0], height = home, 1
    while height or home:
        if height == 0:
            parent = nodes[nodes[home].parent]
            stack[0] = 2 * parent.child + 1 - home
            home = nodes[home].parent
            if accumulate(formula, 0.0, point[parent.feature] - parent.plane) > most:
                continue
            height = 1
        height -= 1
        at = stack[height]
        if _box_total(formula, boxes[at], point) > most:
            continue
        node = nodes[at]
        if node.child:
            below = point[node.feature] < node.plane
            stack[height], stack[height + 1] = node.child + below, node.child + 1 - below
            height += 2
        else:
            size = node.end - node.start
            count = min(size, lists.rows.shape[1]) if node.identical else size
            run = np.int64(node.start), size, count
            most = search_run(formula, columns, run, point, lists, query, totals)


@kernel
def _search(
    formula: Any,
    tree: _Parts,
    queries: NDArray[np.float64],
    order: NDArray[np.int64],
    homes: NDArray[np.uint32],
    lists: Lists,
    scratch: tuple[NDArray[np.uint32], NDArray[np.float64]],
    stop: NDArray[np.uint8],
) -> None:
    k, n_features = lists.rows.shape[1], queries.shape[1]
    for turn in range(len(order)):
        if stop[0]:
            return
        ahead = order[min(turn + PREFETCH_QUERIES, len(order) - 1)]
        prefetch(queries, ahead * n_features)
        prefetch(homes, ahead)
        for slot in (0, k - 1):
            prefetch(lists.distances, ahead * k + slot)
            prefetch(lists.rows, ahead * k + slot)
        query, last = order[turn], order[max(turn - 1, 0)]
        is_repeat = turn > 0
        for feature in range(n_features):
            is_repeat &= queries[query, feature] == queries[last, feature]
        if is_repeat:
            for slot in range(k):
                lists.distances[query, slot] = lists.distances[last, slot]
                lists.rows[query, slot] = lists.rows[last, slot]
        else:
            clear(lists, query)
            _search_one(formula, tree, queries[query], homes[query], lists, query, scratch)
            finish(lists, query)


class TreeIndex(Index):
    """Rows in tree order, under a formula that only grows with each feature's difference."""

    def __init__(self, rows: NDArray[Any], metric: Metric, workers: Workers) -> None:
        rows = as_floats(rows)
        check_values(rows, workers)
        self.n_rows, n_features = rows.shape
        self._formula = metric.formula
        nodes, order, leaves = grow_tree(rows, LEAF_ROWS, BUCKET_ROWS, workers)
        nodes = frozen(nodes)
        edges = np.append(nodes["start"][leaves], np.int32(self.n_rows))
        columns = pack_columns(rows, order, edges, workers)
        boxes = np.empty((len(nodes), 2, n_features))
        workers.map(
            lambda run: _box_leaves(nodes, leaves[run], columns, boxes),
            workers.split(len(leaves), rows.size / len(leaves) * BOX_VALUE_NS),
        )
        join_boxes(nodes, boxes)
        self._parts = _Parts(nodes, frozen(boxes), columns)

    def search(self, queries: NDArray[Any], k: int, workers: Workers) -> Lists:
        points = as_queries(queries)
        order, homes = sort_by_leaf(points, self._parts.nodes, workers)
        lists = Lists.allocate(len(points), k)

        def search(block: slice) -> None:
            scratch = np.empty(MAX_DEPTH + 2, np.uint32), np.empty(LANES)
            _search(
                self._formula,
                self._parts,
                points,
                order[block],
                homes,
                lists,
                scratch,
                workers.stop,
            )

        query_ns = QUERY_NS * points.shape[1] * (k + points.shape[1])
        workers.map(search, workers.split(len(points), query_ns), report=True)
        return lists

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        return unpack_columns(self._parts.columns, start, stop)
