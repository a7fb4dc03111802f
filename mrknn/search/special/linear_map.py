"""Metrics that are plain after a linear map, such as Mahalanobis or any with weights.

A Minkowski index over the mapped rows gives each query a few more candidates than it needs, and
SciPy measures those from their direct differences. That settles a query if every other row is,
whatever the rounding, strictly farther than its k-th. The rest try again with more, and at
last pair by pair.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.workers import Workers
from mrknn.search.dense.choice import build_dense
from mrknn.search.index import Rows
from mrknn.search.metrics.named import Metric
from mrknn.search.special.pairwise import PairwiseIndex, measure_pairs
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.results import Results
from mrknn.search.topk.select import select_listed

SPARE_CANDIDATES = 6
CANDIDATE_GROWTH = 4
# Queries that try again do so in batches with this many candidates in all.
MOST_CANDIDATES = 2**20
# Up to this many rows, the filter does not repay its index.
FEW_ROWS = 1000
# Weights and sums of powers outside this range could lose terms to underflow, or overflow.
SMALLEST, LARGEST = 1e-100, 1e100
# Covers the rounding of 1/p, which a power magnifies.
ROOT_SLACK = 1e-12
LARGEST_SLACK = 1e-3
BLOCK_VALUES = 2**17
VALUE_NS = 3


def _rounding(n_features: int) -> float:
    """Return a generous bound on the relative error of a product of two matrices of that size."""
    return 8 * n_features**2 * float(np.finfo(np.float64).eps)


class LinearMap(NamedTuple):
    """Features are multiplied by `scales`, and then by `mixing` if there is one.

    The metric as SciPy computes it is within a share `slack` of the mapped points' `p`-norm.
    """

    scales: NDArray[np.float64]
    mixing: NDArray[np.float64] | None
    slack: float
    p: float = 2

    @classmethod
    def of(cls, metric: Metric, n_features: int) -> "LinearMap | None":
        """Return a checked metric's map, or None if it has none that can be trusted."""
        params = metric.params
        p = params.get("p", metric.definition.norm)
        if "VI" in params:
            weights = counted = np.diag(params["VI"])
        elif "V" in params:
            weights = counted = 1 / params["V"]
        else:
            weights = np.asarray(params.get("w", np.ones(n_features)), np.float64)
            counted = weights[weights != 0]
        if not (1 <= p < np.inf and ((counted > SMALLEST) & (counted < LARGEST)).all()):
            return None
        scales, slack = weights ** (1 / p), _rounding(n_features) + ROOT_SLACK
        if "VI" not in params:
            return cls(scales, None, slack, p)
        form = params["VI"] / np.outer(scales, scales)
        symmetric, slack = (form + form.T) / 2, slack * np.abs(form).max()
        if not slack < 1 or (lowest := np.linalg.eigvalsh(symmetric)[0]) * LARGEST_SLACK < slack:
            return None
        return cls(scales, np.linalg.cholesky(symmetric), slack / lowest)

    def apply(self, offsets: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
        """Map rows, overwriting them. Return the points, and how far rounding may move one."""
        offsets *= self.scales
        error = max(offsets.max(), -offsets.min()) * _rounding(len(self.scales))
        points = offsets if self.mixing is None else offsets @ self.mixing
        # Clipping never lengthens a distance, so the filter stays safe.
        return points.clip(-LARGEST, LARGEST, out=points), error


class LinearMapIndex(PairwiseIndex):
    """Dense rows, with an index of their mapped points if the metric has a `LinearMap`."""

    def __init__(self, rows: Rows, metric: Metric, algorithm: str, workers: Workers) -> None:
        super().__init__(rows, metric)
        self._map = LinearMap.of(metric, rows.shape[1]) if self.n_rows > FEW_ROWS else None
        if self._map is not None:
            points, self._error = self._map.apply(self._rows - self._rows[0])
            plain = Metric.named("minkowski", self._map.p)
            self._filter = build_dense(points, plain, algorithm, workers)

    def fill(self, queries: Rows, results: Results, workers: Workers) -> None:
        self._fill_from(results.lists.ids.shape[1] + SPARE_CANDIDATES, queries, results, workers)

    def _fill_from(
        self, n_candidates: int, queries: Rows, results: Results, workers: Workers
    ) -> None:
        if self._map is None or n_candidates > self.n_rows // 4:
            return super().fill(queries, results, workers)
        queries, n_features = self._own(queries), queries.shape[1]
        points, error = self._map.apply(queries - self._rows[0])
        shrink, smallest = 1 - 2 * self._map.slack, SMALLEST ** (1 / self._map.p)

        def mapped(bounds: NDArray[np.float64]) -> NDArray[np.float64]:
            """Return how far apart the points of rows within some bounds can be."""
            norms = np.abs(bounds) ** (0.5 if self._metric.definition.is_squared else 1)
            return (np.maximum(norms, smallest) / shrink + self._error + error) / shrink

        bounds = results.bounds if len(results.bounds) else np.full(len(queries), np.nan)
        candidates = self._filter.search(points, n_candidates, workers, bounds=mapped(bounds))

        def measure(block: slice) -> None:
            # These metrics see only differences, so one call from the origin measures every pair.
            ids = candidates.ids[block]
            gaps = (self._rows.take(ids, 0, mode="clip") - queries[block, None]).reshape(
                -1, n_features
            )
            found = measure_pairs(self._metric, np.zeros((1, n_features)), gaps)
            select_listed(Lists(found, ids), results.of(block))

        n_values = n_candidates * n_features
        most = BLOCK_VALUES // n_values + 1
        workers.map(measure, workers.split(len(queries), n_values * VALUE_NS, most=most))
        last, lists, tally = candidates.distances[:, -1], results.lists, results.tally
        needed = bounds if tally.is_radius else np.fmin(lists.distances[:, -1], bounds)
        unsettled = np.flatnonzero(~(np.isnan(last) | (last > mapped(needed))))
        more = CANDIDATE_GROWTH * n_candidates
        size = MOST_CANDIDATES // more + 1
        for start in range(0, len(unsettled), size):
            again = results.blank(batch := unsettled[start : start + size])
            self._fill_from(more, queries[batch], again, workers)
            lists.distances[batch], lists.ids[batch] = again.lists
            if len(tally.slots):
                tally.slots[batch] = again.tally.slots
