"""Choose the fastest index for dense rows under a kernel metric. No choice changes a result."""

from typing import Any

from numpy.typing import NDArray

from mrknn.search.index import Index
from mrknn.search.metrics import Metric
from mrknn.search.sweep import SweepIndex
from mrknn.search.workers import Workers


def build_dense(rows: NDArray[Any], metric: Metric, algorithm: str, workers: Workers) -> Index:
    """Return an index over dense rows."""
    return SweepIndex(rows, metric, workers)
