"""Fill each gap from its row's nearest *donors*: the training rows that have the missing feature.

One search for a few more neighbours than are needed serves all the gaps of a row. Where too few of
those are donors, as when a whole cluster lacks a feature, the donors alone are searched.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.prediction.batches import Answerer
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.question import Question
from mrknn.prediction.weights import Span, for_each_span

# A feature that more of the rows lack has so few donors that searching just those is cheaper.
MOST_LISTED_SHARE = 0.75
SPARE_NEIGHBORS = 4
# Indexing a feature's donors costs as much as searching for this many rows, with longer lists.
FEW_ROWS, LIST_GROWTH = 200, 8
NEIGHBOR_NS = 5


def find_gaps(values: NDArray[Any], marker: float) -> NDArray[np.bool_]:
    """Return which values are missing."""
    return np.isnan(values) if math.isnan(marker) else values == marker


def _unless_nan(weights: Any, distances: NDArray[np.float64]) -> Any:
    """Call a user's weights function, and give no weight to donors that cannot be compared."""
    are_nan = np.isnan(distances)
    values = np.asarray(weights(distances), np.float64)
    return np.where(are_nan, 0, values) if values.shape == are_nan.shape else values


def _average(
    values: NDArray[Any], distances: NDArray[np.float64], question: Question
) -> NDArray[np.float64]:
    """Return the weighted mean of each list of donors, whose first has a distance."""
    means, weights = np.empty(len(values)), question.weights

    def count(span: Span, block: slice) -> bool:
        given = span.weigh(block)
        given = np.where(np.isnan(distances[block]), 0, given if given.size else 1)
        totals = given.sum(axis=1)
        means[block] = (given * values[block]).sum(axis=1) / np.where(totals, totals, 1)
        return bool(totals.all())

    weights = partial(_unless_nan, weights) if callable(weights) else weights
    for_each_span(count, weights, distances, distances.shape[1], NEIGHBOR_NS, 1)
    return means


@dataclass(frozen=True)
class _Filling:
    """Queries, which of their gaps are still open, and the table that takes their values."""

    queries: NDArray[Any]
    is_open: NDArray[np.bool_]
    filled: NDArray[Any]
    marker: float
    # How many donors each feature takes.
    ks: NDArray[np.int64]
    question: Question
    runtime: Runtime

    def draw_from(self, model: Model, rows: NDArray[Any], features: Any, n_listed: int) -> None:
        """Close the gaps in some features that have enough donors among a model's nearest rows."""
        asked = np.flatnonzero(self.is_open[:, features].any(axis=1))
        if not len(asked):
            return
        question, answerer = Question(min(n_listed, len(rows))), Answerer(lists=True)
        for run, lists in model.batches(self.queries[asked], question, answerer, self.runtime):
            places = asked[run]
            for feature in features:
                if len(own := np.flatnonzero(self.is_open[places, feature])):
                    self._close(places[own], feature, lists[0][own], rows[lists[1][own], feature])

    def _close(self, places: Any, feature: int, distances: Any, values: NDArray[Any]) -> None:
        k, is_donor = self.ks[feature], ~find_gaps(values, self.marker)
        ranks = is_donor.cumsum(axis=1)
        is_served = ranks[:, -1] >= k
        is_taken = is_donor & (ranks <= k) & is_served[:, None]
        places, distances = places[is_served], distances[is_taken].reshape(-1, k)
        self.is_open[places, feature] = False
        if (is_near := ~np.isnan(distances[:, 0])).any():
            values = values[is_taken].reshape(-1, k)[is_near]
            means = _average(values, distances[is_near], self.question)
            self.filled[places[is_near], feature] = means


def impute(
    model: Model,
    queries: NDArray[Any],
    n_missing: NDArray[np.int64],
    question: Question,
    runtime: Runtime,
    filled: NDArray[Any],
) -> None:
    """Write into `filled` a value for each gap in checked queries, unless no donor is comparable.

    `n_missing` counts each feature's gaps in the training rows. They are marked by the metric's
    `missing_values`, or else by NaN.
    """
    method, k = model.source.method, question.k
    marker = method.metric.params.get("missing_values", np.nan)
    gaps, ks = find_gaps(queries, marker), np.minimum(model.n_rows - n_missing, k)
    is_open = gaps & (ks > 0)
    if isinstance(method.metric.name, str):
        is_open[gaps.all(axis=1)] = False
    if not len(features := np.flatnonzero(is_open.any(axis=0))):
        return
    rows, shares = model.whole_rows(), n_missing[features] / model.n_rows
    filling = _Filling(queries, is_open, filled, marker, ks, question, runtime)
    if (are_listed := shares <= MOST_LISTED_SHARE).any():
        share = shares[are_listed].max()
        n_listed = int((k + 2 * math.sqrt(k * share) + SPARE_NEIGHBORS) / (1 - share))
        filling.draw_from(model, rows, features := features[are_listed], n_listed)
        n_open = is_open[:, features].sum(axis=0)
        if n_open.sum() <= FEW_ROWS * np.count_nonzero(n_open):
            filling.draw_from(model, rows, features, LIST_GROWTH * n_listed)
    # Features that are missing together share a search.
    groups: dict[bytes, list[int]] = {}
    for feature in np.flatnonzero(is_open.any(axis=0)).tolist():
        key = np.packbits(find_gaps(rows[:, feature], marker)).tobytes()
        groups.setdefault(key, []).append(feature)
    for group in groups.values():
        donors = rows[~find_gaps(rows[:, group[0]], marker)]
        filling.draw_from(Model.fit(donors, None, method, runtime), donors, group, k)
