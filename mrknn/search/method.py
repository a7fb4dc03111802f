"""Which kind of index serves which rows and metric."""

from dataclasses import dataclass, field

import numpy as np

from mrknn.jit.workers import Workers
from mrknn.search.dense.choice import build_dense
from mrknn.search.index import Index, Rows
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import check_values
from mrknn.search.special.bits import BitIndex, suits_bits
from mrknn.search.special.correlation import CorrelationIndex
from mrknn.search.special.linear_map import LINEAR_METRICS, LinearMapIndex
from mrknn.search.special.pairwise import PairwiseIndex
from mrknn.search.special.precomputed import PrecomputedIndex, check_distances
from mrknn.search.special.sparse import SPARSE_METRICS, SparseIndex

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


@dataclass(frozen=True)
class Method:
    """How rows are to be searched: the metric, and scikit-learn's `algorithm` as a hint."""

    metric: Metric = field(default_factory=Metric)
    algorithm: str = "auto"

    def check(self, rows: Rows, workers: Workers) -> None:
        """Raise ValueError if some rows or queries hold a value that the metric cannot take."""
        values = rows if isinstance(rows, np.ndarray) else rows.data[:, None]
        if self.metric.is_precomputed:
            check_distances(values)
        elif values.size:
            check_values(values, workers, allow_nan=self.metric.allows_nan)

    def build(self, rows: Rows, workers: Workers) -> Index:
        """Check one or more rows, and return an index that holds its own copy of them."""
        metric, is_dense = self.metric, isinstance(rows, np.ndarray)
        if metric.name == "haversine" and rows.shape[1] != 2:
            raise ValueError(
                "Haversine distance only valid in 2 dimensions: latitude and longitude, in "
                f"radians. X has {rows.shape[1]} features."
            )
        if is_dense and suits_bits(rows, metric):
            self.check(rows, workers)
            return BitIndex(rows, metric, workers)
        if is_dense and metric.has_formula:
            return build_dense(rows, metric, self.algorithm, workers)
        if is_dense and metric.name == "correlation" and not metric.params:
            return CorrelationIndex(rows, self.algorithm, workers)
        self.check(rows, workers)
        if metric.is_precomputed:
            return PrecomputedIndex(rows)
        if is_dense and metric.name in LINEAR_METRICS:
            return LinearMapIndex(rows, metric, self.algorithm, workers)
        if is_dense or not isinstance(metric.name, str):
            return PairwiseIndex(rows, metric)
        if metric.name not in SPARSE_METRICS or not metric.has_formula:
            raise ValueError(
                f"Metric {metric.name!r} not valid for sparse input. Use one of {SPARSE_METRICS} "
                "without weights, or a function, or make X dense."
            )
        return SparseIndex(rows, metric)
