"""Find the leaves of a kd-tree that may hold a row within each query's bound."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.workers import Workers
from mrknn.search.dense.kdtree.nodes import Nodes
from mrknn.search.metrics.formulas import SLACK, box_total, limit
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries

# A guess at a query's cost, for each feature.
QUERY_NS = 20
BLOCK_QUERIES = 2**14


@kernel
def _walk(
    formula: Any,
    nodes: Nodes,
    boxes: NDArray[np.float64],
    queries: NDArray[np.float64],
    bounds: NDArray[np.float64],
    stack: NDArray[np.uint32],
    pairs: NDArray[np.int64],
) -> int:
    """List as many (query, leaf) pairs as there is room for, and count them all."""
    count = 0
    for query in range(len(queries)):
        most = limit(formula, bounds[query]) * SLACK
        stack[0], height = 0, 1
        while height:
            height -= 1
            at = stack[height]
            if box_total(formula, boxes[at], queries[query]) > most:
                continue
            if nodes[at].child:
                stack[height], stack[height + 1] = nodes[at].child + 1, nodes[at].child
                height += 2
            else:
                if count < pairs.shape[1]:
                    pairs[0, count], pairs[1, count] = query, at
                count += 1
    return count


def leaves_within(
    metric: Metric,
    nodes: Nodes,
    boxes: NDArray[np.float64],
    queries: NDArray[Any],
    bounds: NDArray[np.float64],
    workers: Workers,
) -> NDArray[np.int64]:
    """Return shape (2, n_pairs): query numbers, rising, and the node numbers of their leaves.

    `boxes` has each node's lowest and highest raw values, and the metric `prunes_boxes`. Every row
    of a leaf that is left out is strictly beyond the query's bound. NaN leaves none out.
    """
    formula, tree = metric.formula, (frozen(nodes), frozen(np.asarray(boxes, np.float64)))

    def walk(block: slice) -> NDArray[np.int64]:
        asked = as_queries(queries[block]), as_queries(bounds[block])
        stack, room = np.empty(len(nodes) + 1, np.uint32), 2 * (block.stop - block.start)
        while True:
            pairs = np.empty((2, room), np.int64)
            room = _walk(formula, *tree, *asked, stack, pairs)
            if room <= pairs.shape[1]:
                pairs[0, :room] += block.start
                return pairs[:, :room]

    blocks = workers.split(len(queries), QUERY_NS * queries.shape[1], most=BLOCK_QUERIES)
    return np.hstack(workers.map(walk, blocks))
