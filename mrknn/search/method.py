"""Which kind of index serves which rows and metric."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mrknn.jit.workers import Workers
from mrknn.search.dense.choice import FEW_ROWS, build_dense
from mrknn.search.dense.distinct import DistinctIndex
from mrknn.search.dense.duplicates import has_many_copies
from mrknn.search.index import Index, Rows
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import check_values
from mrknn.search.special.bits import BitIndex, suits_bits
from mrknn.search.special.linear_map import LinearMapIndex
from mrknn.search.special.masked import MaskedIndex
from mrknn.search.special.pairwise import PairwiseIndex
from mrknn.search.special.precomputed import PrecomputedIndex, check_distances
from mrknn.search.special.prepared import PreparedIndex
from mrknn.search.special.sparse import SparseIndex
from mrknn.search.special.vantage import VantageIndex

TREES = ("ball_tree", "kd_tree")
ALGORITHMS = ("auto", *TREES, "brute")


def _once_each(rows: Rows, build: Callable[[Rows], Index], workers: Workers) -> Index:
    """Index dense rows, or only the distinct ones if many are copies."""
    if len(rows) > FEW_ROWS and has_many_copies(rows):
        return DistinctIndex(rows, lambda kept: build(kept[:]), workers)
    return build(rows)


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
            plain = partial(self._build_for_formula, workers=workers)
            return (
                PreparedIndex(rows, metric, plain, workers) if metric.is_prepared else plain(rows)
            )
        self.check(rows, workers)
        if metric.is_precomputed:
            return PrecomputedIndex(rows)
        if not is_dense and isinstance(metric.name, str):
            return SparseIndex(rows, metric)
        if metric.definition.ratio and not metric.params:
            return BitIndex(rows, metric, workers)
        if metric.definition.norm:
            build = partial(
                LinearMapIndex, metric=metric, algorithm=self.algorithm, workers=workers
            )
            return _once_each(rows, build, workers)
        is_function = callable(metric.name) and not hasattr(metric.name, "pairwise")
        if is_function and is_dense and self.algorithm in TREES:
            return VantageIndex(rows, metric)
        return PairwiseIndex(rows, metric)

    def _build_for_formula(self, rows: Rows, workers: Workers) -> Index:
        if self.metric.allows_nan:
            return _once_each(rows, lambda kept: MaskedIndex(kept, self.metric, workers), workers)
        return build_dense(rows, self.metric, self.algorithm, workers)
