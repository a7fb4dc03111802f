"""Which kind of index serves which rows and metric."""

from dataclasses import dataclass, field

import numpy as np

from mrknn.jit.workers import Workers
from mrknn.search.dense.choice import build_dense
from mrknn.search.index import Index, Rows
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import check_values
from mrknn.search.special.bits import BitIndex, suits_bits
from mrknn.search.special.linear_map import LinearMapIndex
from mrknn.search.special.pairwise import PairwiseIndex
from mrknn.search.special.precomputed import PrecomputedIndex, check_distances
from mrknn.search.special.prepared import PreparedIndex
from mrknn.search.special.sparse import SparseIndex

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


@dataclass(frozen=True)
class Method:
    """How rows are to be searched: the metric, and scikit-learn's `algorithm` as a hint."""

    metric: Metric = field(default_factory=Metric)
    algorithm: str = "auto"

    def check(self, rows: Rows, workers: Workers) -> None:
        """Raise ValueError if some rows or queries hold a value that the metric cannot take."""
        self.metric.definition.check(rows, self.metric.params)
        values = rows if isinstance(rows, np.ndarray) else rows.data[:, None]
        if self.metric.is_precomputed:
            check_distances(values)
        elif values.size:
            check_values(values, workers, allow_nan=self.metric.allows_nan)

    def build(self, rows: Rows, workers: Workers) -> Index:
        """Check one or more rows, and return an index that holds its own copy of them."""
        metric, is_dense = self.metric, isinstance(rows, np.ndarray)
        metric.check(rows)
        if is_dense and metric.formula is not None and not suits_bits(rows, metric):
            build = PreparedIndex if metric.is_prepared else build_dense
            return build(rows, metric, self.algorithm, workers)
        self.check(rows, workers)
        if metric.is_precomputed:
            return PrecomputedIndex(rows)
        if not is_dense and isinstance(metric.name, str):
            return SparseIndex(rows, metric)
        if metric.definition.ratio and not metric.params:
            return BitIndex(rows, metric, workers)
        if metric.definition.norm:
            return LinearMapIndex(rows, metric, self.algorithm, workers)
        return PairwiseIndex(rows, metric)
