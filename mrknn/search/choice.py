"""Choose the index that is fastest for some rows. No choice changes a result."""

from dataclasses import dataclass, field

from mrknn.search.index import Index, Rows
from mrknn.search.metrics import Metric
from mrknn.search.sweep import SweepIndex
from mrknn.search.workers import Workers

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


@dataclass(frozen=True)
class Method:
    """How rows are to be searched: the metric, and scikit-learn's `algorithm` as a hint."""

    metric: Metric = field(default_factory=Metric)
    algorithm: str = "auto"

    def build(self, rows: Rows, workers: Workers) -> Index:
        """Check one or more rows, and return an index that holds its own copy of them."""
        return SweepIndex(rows, self.metric, workers)
