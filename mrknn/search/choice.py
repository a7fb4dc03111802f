"""Choose the fastest index for dense rows under a kernel metric. No choice changes a result."""

from typing import Any

from numpy.typing import NDArray

from mrknn.search.copies import has_many_copies
from mrknn.search.distinct import DistinctIndex
from mrknn.search.embedding import EMBEDDED_METRICS
from mrknn.search.index import Index
from mrknn.search.metrics import Metric
from mrknn.search.quantising import MOST_FEATURES
from mrknn.search.scan import ScanIndex
from mrknn.search.sweep import SweepIndex
from mrknn.search.tree import TreeIndex
from mrknn.search.workers import Workers

TREE_METRICS = ("euclidean", "manhattan", "chebyshev", "minkowski")
# Up to this many rows, no index repays the cost of building or entering it.
FEW_ROWS = 256
# The widest rows for which the tree beats the scan, and the sweep.
TREE_OVER_SCAN = 6
TREE_OVER_SWEEP = 12


def build_dense(rows: NDArray[Any], metric: Metric, algorithm: str, workers: Workers) -> Index:
    """Return an index over dense rows."""
    if len(rows) > FEW_ROWS and has_many_copies(rows):
        return DistinctIndex(rows, lambda kept: _build(kept, metric, algorithm, workers), workers)
    return _build(rows, metric, algorithm, workers)


def _build(rows: Any, metric: Metric, algorithm: str, workers: Workers) -> Index:
    """Return an index over dense rows. "brute" rules the tree out; a tree's name asks for it."""
    n_rows, n_features = rows.shape
    can_scan = metric.name in EMBEDDED_METRICS and n_features <= MOST_FEATURES
    if algorithm == "auto":
        if n_rows <= FEW_ROWS:
            return SweepIndex(rows, metric, workers)
        wants_tree = n_features <= (TREE_OVER_SCAN if can_scan else TREE_OVER_SWEEP)
    else:
        wants_tree = algorithm != "brute"
    if wants_tree and metric.name in TREE_METRICS:
        return TreeIndex(rows, metric, workers)
    return (ScanIndex if can_scan else SweepIndex)(rows, metric, workers)
