"""Which kind of index serves which rows and metric."""

from dataclasses import dataclass, field

from mrknn.search.choice import build_dense
from mrknn.search.index import Index, Rows
from mrknn.search.metrics import Metric
from mrknn.search.workers import Workers

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


@dataclass(frozen=True)
class Method:
    """How rows are to be searched: the metric, and scikit-learn's `algorithm` as a hint."""

    metric: Metric = field(default_factory=Metric)
    algorithm: str = "auto"

    def build(self, rows: Rows, workers: Workers) -> Index:
        """Check one or more rows, and return an index that holds its own copy of them."""
        return build_dense(rows, self.metric, self.algorithm, workers)
