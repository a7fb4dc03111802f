"""Cut training rows into regions of space, so that a query need search only those near it.

A kd-tree is grown on a sample, and each of its leaves holds one partition. A leaf that no plane can
split, as when one point fills it, holds several, which share its box.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.workers import even_slices
from mrknn.search import Method, Metric, Rows, Workers
from mrknn.search.dense.kdtree.build import join_boxes
from mrknn.search.dense.kdtree.nodes import NODE, Nodes, group_by_leaf
from mrknn.search.dense.routing import leaves_within
from mrknn.search.rows.dense import as_floats

# Enough that partitions come within about a tenth of their intended size.
SAMPLED_PER_PARTITION = 256
FEWEST_SAMPLED = 4096
MOST_SAMPLED_VALUES = 2**21
PROBES = 32
# If typical queries reach more than this share of the leaves, testing boxes does not pay.
MOST_REACHED = 0.9


def count_sampled(n_rows: int, n_features: int, n_partitions: int) -> int:
    """Return how many rows the tree should be grown on."""
    wanted = max(SAMPLED_PER_PARTITION * n_partitions, FEWEST_SAMPLED)
    return min(wanted, max(MOST_SAMPLED_VALUES // n_features, 8 * n_partitions), n_rows)


def box_of(rows: NDArray[Any]) -> NDArray[np.float64]:
    """Return the lowest and highest value of each feature."""
    # NumPy reduces long lines far faster than short ones.
    fold = max(min(len(rows), 1024 // rows.shape[1]), 1)
    head = rows[: len(rows) // fold * fold].reshape(-1, fold * rows.shape[1])
    ends = np.vstack([head.min(axis=0), head.max(axis=0), rows[-fold:].ravel()])
    ends = ends.reshape(-1, rows.shape[1])
    return np.array([ends.min(axis=0), ends.max(axis=0)], np.float64)


def _spreads(points: NDArray[Any], metric: Metric) -> NDArray[np.float64]:
    """Return how far each feature's values lie apart under a metric."""
    spreads = points.std(axis=0, dtype=np.float64)
    if "scales" not in metric.params:
        return spreads
    mismatches = np.sqrt((points != np.roll(points, len(points) // 2, axis=0)).mean(axis=0) / 2)
    return np.where(metric.params["categorical"], mismatches, spreads) * metric.params["scales"]


def _choose_plane(points: NDArray[Any], share: float, metric: Metric) -> tuple[int, float] | None:
    """Return the feature with the widest spread, and a plane with about `share` of it below."""
    varies = points.min(axis=0) < points.max(axis=0)
    if not varies.any():
        return None
    feature = int(np.where(varies, _spreads(points, metric), -1).argmax())
    values = np.sort(points[:, feature])
    steps = np.flatnonzero(values[1:] > values[:-1]) + 1
    return feature, float(values[steps[np.abs(steps - share * len(values)).argmin()]])


class Splits(NamedTuple):
    """A kd-tree's nodes, its leaves, and how many partitions each leaf is meant to hold."""

    nodes: Nodes
    leaves: NDArray[np.int64]
    shares: list[int]

    @classmethod
    def of(cls, features: Any, planes: Any, children: Any, shares: Iterable[int]) -> "Splits":
        """Return the tree whose nodes have these fields."""
        nodes = np.zeros(len(children), NODE)
        nodes["feature"], nodes["plane"], nodes["child"] = features, planes, children
        return cls(frozen(nodes), np.flatnonzero(nodes["child"] == 0), list(shares))

    @classmethod
    def grow(cls, sample: NDArray[Any], n_partitions: int, metric: Metric) -> "Splits":
        """Split a sample into about equal parts."""
        queue, fields, shares = [(sample, n_partitions)], [], []
        for at, (points, n_parts) in enumerate(queue):
            queue[at] = points[:0], 0
            split = _choose_plane(points, n_parts // 2 / n_parts, metric) if n_parts > 1 else None
            if split is None:
                fields.append((0, 0.0, 0))
                shares.append(n_parts)
                continue
            fields.append((*split, len(queue)))
            is_left = points[:, split[0]] < np.float64(split[1])
            left, right = points[is_left], points[~is_left]
            n_left = round(n_parts * len(left) / len(points))
            n_left = min(max(n_left, n_parts - len(right), 1), n_parts - 1, len(left))
            queue += [(left, n_left), (right, n_parts - n_left)]
        features, planes, children = zip(*fields, strict=True)
        return cls.of(features, planes, children, shares)

    def group(self, points: Rows, workers: Workers) -> list[NDArray[np.int32]]:
        """Return the numbers of the points in each leaf, rising."""
        order, edges = group_by_leaf(as_floats(points), self.nodes, self.leaves, workers)
        return np.split(order, edges[1:-1])


class Partitioning(NamedTuple):
    """A tree with a box around the rows under each node. Partitions follow its leaves' order."""

    splits: Splits
    boxes: NDArray[np.float64]

    @classmethod
    def of(cls, splits: Splits, partition_boxes: Any) -> "Partitioning":
        """Return a tree's boxes, given one for each partition."""
        ends, firsts = np.asarray(partition_boxes), np.cumsum([0, *splits.shares[:-1]])
        boxes = np.empty((len(splits.nodes), *ends.shape[1:]))
        boxes[splits.leaves, 0] = np.minimum.reduceat(ends[:, 0], firsts)
        boxes[splits.leaves, 1] = np.maximum.reduceat(ends[:, 1], firsts)
        join_boxes(splits.nodes, boxes)
        return cls(splits, frozen(boxes))

    def homes(self, queries: Rows, workers: Workers) -> list[NDArray[np.int32]]:
        """Return the queries that start in each partition."""
        groups = zip(self.splits.group(queries, workers), self.splits.shares, strict=True)
        return [group[run] for group, share in groups for run in even_slices(len(group), share)]

    def within(
        self, metric: Metric, queries: Rows, bounds: NDArray[np.float64], workers: Workers
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return every (query, partition) but those that lie strictly beyond the query's bound."""
        nodes, leaves, shares = self.splits
        numbers, reached = leaves_within(metric, nodes, self.boxes, queries, bounds, workers)
        counts, firsts = np.zeros((2, len(nodes)), np.int32)
        counts[leaves], firsts[leaves] = shares, np.cumsum([0, *shares[:-1]])
        if max(shares) == 1:
            return numbers, firsts[reached]
        repeats = counts[reached]
        steps = np.arange(repeats.sum()) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        return np.repeat(numbers, repeats), np.repeat(firsts[reached], repeats) + steps


def choose_splits(
    sample: Rows, n_partitions: int, method: Method, workers: Workers
) -> Splits | None:
    """Return a tree over a sample, or None if its boxes would prune next to nothing."""
    if n_partitions == 1 or not (isinstance(sample, np.ndarray) and method.metric.prunes_boxes):
        return None
    sample = as_floats(sample)
    index = method.build(sample, workers)
    splits = Splits.grow(sample, n_partitions, method.metric)
    boxes = [box_of(sample[group]) for group in splits.group(sample, workers)]
    trial = Partitioning.of(splits._replace(shares=[1] * len(boxes)), boxes)
    probes = sample[:: max(len(sample) // PROBES, 1)]
    bounds = index.search(probes, 2, workers).distances[:, 1]
    n_reached = len(trial.within(method.metric, probes, bounds, workers)[0])
    return splits if n_reached <= MOST_REACHED * len(probes) * len(boxes) else None
