"""Learn how much each column should count in a distance.

1. The first guess is the root of the column's importance to some extremely randomised trees.
2. Neighbourhood component analysis (Goldberger and others, 2004), with one weight for each column,
   refines it: each of some *anchor* rows picks a neighbour at random, the nearer the likelier, and
   the weights maximise the log of the chance that their targets agree. A Gaussian prior on the log
   weights holds them to the guess, so that few rows move them little.
3. They are kept only if they beat equal weights on rows that played no part in 1 or 2.

The constants were chosen on 25 classification tables of the KEEL repository, none of which is in
the benchmark. Every draw is seeded, and no sum depends on the number of threads.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from threadpoolctl import threadpool_limits

from mrknn.search import Method, Metric, Workers
from mrknn.tables.encode.encoder import Encoder

Floats = NDArray[Any]
Ids = NDArray[np.intp]

FEWEST_ROWS = 20
MOST_SAMPLED_ROWS = 64_000
MOST_SAMPLED_VALUES = 2**22
# One in this many sampled rows can be an anchor, if there are more than the fewest.
ROWS_AN_ANCHOR = 5
FEWEST_ANCHORS = 3000
N_CANDIDATES = 60
N_TREES = 30
# Candidates are found again under the new weights in each round.
N_ROUNDS = 2
N_STEPS = 20
PRIOR_PRECISION = 4
LARGEST_LOG = 6
# The share of picks that are blind, so that a row with a wrong label has a bounded say.
BLIND_SHARE = 0.05
# Numbers agree less by a factor of e over this share of their mean deviation.
AGREEING_SHARE = 0.3
N_PARTS = 3
LARGEST_K = 30
# The comparison ends early once the gain is this many standard errors from zero.
CLEAR_ERRORS = 3
DIGITS = 3


def choose_sample(n_rows: int, encoder: Encoder) -> Ids:
    """Return the numbers of the rows to learn from, in rising order."""
    if not encoder.is_raw:
        raise ValueError(
            "Feature weights are learned only for dense rows, under the euclidean, manhattan, "
            "chebyshev or minkowski metric."
        )
    size = min(n_rows, MOST_SAMPLED_ROWS, max(MOST_SAMPLED_VALUES // encoder.n_features, 1000))
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


@dataclass(frozen=True)
class _Sample:
    """Raw rows in a random order, with class numbers or floats of shape (n_rows, n_outputs)."""

    rows: Floats
    targets: NDArray[Any]
    encoder: Encoder
    metric: Metric
    workers: Workers

    def take(self, ids: Any) -> "_Sample":
        return replace(self, rows=self.rows[ids], targets=self.targets[ids])

    def nearest(self, weights: Floats, queries: Floats, k: int) -> Ids:
        metric = replace(self.encoder, weights=weights).scaled(self.metric)
        index = Method(metric).build(self.rows, self.workers)
        return index.search(queries, min(k, len(self.rows)), self.workers).ids

    def agreement(self, targets: NDArray[Any], ids: Ids) -> Floats:
        """Return from 0 to 1 how well each of some targets agrees with those of its row of ids."""
        if targets.dtype.kind != "f":
            return (self.targets[ids] == targets[:, None]).mean(axis=2, dtype=np.float32)
        spreads = np.abs(self.targets - self.targets.mean(axis=0)).mean(axis=0)
        gaps = np.abs(self.targets[ids] - targets[:, None]) / np.where(spreads, spreads, 1)
        return np.exp(-gaps / AGREEING_SHARE).mean(axis=2, dtype=np.float32)

    def strangers(self) -> Ids:
        """Return some random others for each of the first rows."""
        n_rows = len(self.rows)
        return (np.arange(min(n_rows, FEWEST_ANCHORS))[:, None] + np.arange(1, 5)) % n_rows

    def floor(self) -> float:
        """Return the agreement that blind picks add."""
        ids = self.strangers()
        chance = float(self.agreement(self.targets[: len(ids)], ids).mean())
        return BLIND_SHARE * max(chance, 1 / len(self.rows))

    def gaps(self, weights: Floats, ids: Ids, power: int, dtype: type = np.float32) -> Floats:
        """Return each column's term in the distances from the first rows to their rows of ids."""
        encoder = replace(self.encoder, weights=weights)
        terms: Floats = np.zeros((len(weights), *ids.shape), dtype)
        for at, (column, scale) in enumerate(zip(encoder.owners(), encoder.scales(), strict=True)):
            values = np.ascontiguousarray(self.rows[:, at], np.float64)
            gaps = np.abs(values[ids] - values[: len(ids), None])
            terms[column] += ((gaps > 0 if at >= encoder.n_numbers else gaps) * scale) ** power
        return terms.reshape(len(weights), -1)


def _guess(sample: _Sample, n_rows: int) -> Floats:
    rows, targets, encoder = sample.rows[:n_rows], sample.targets[:n_rows], sample.encoder
    # Trees read float32, and take close values as equal.
    ranges = np.ptp(rows, axis=0)
    rows = (rows - rows.min(axis=0)) / np.where(ranges, ranges, 1)
    kind = ExtraTreesRegressor if targets.dtype.kind == "f" else ExtraTreesClassifier
    trees = kind(N_TREES, min_samples_leaf=3, max_features=0.5, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        trees.fit(rows, targets if targets.shape[1] > 1 else targets[:, 0])
    importances = np.bincount(encoder.owners(), trees.feature_importances_) + 1e-4
    # The unit lies between a column's range and its deviation, whichever `scale` was chosen.
    squares = sample.gaps(np.ones(len(importances)), sample.strangers(), 2, np.float64)
    units = squares.max(axis=1) ** 0.25 * squares.mean(axis=1) ** 0.25
    return np.sqrt(importances) / np.where(units, units, units.max() or 1)


def _loss(
    logs: Floats, gaps: Floats, agreement: Floats, floor: float, power: int
) -> tuple[float, Floats]:
    """Return the loss and its gradient. The last log is of a factor on all the weights."""
    factors = np.exp(power * (logs[:-1] + logs[-1]))
    totals = np.einsum("cp,c->p", gaps, factors.astype(np.float32)).reshape(agreement.shape) + 1e-20
    distances = np.sqrt(totals) if power == 2 else totals
    chances = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -30))
    chances /= chances.sum(axis=1, keepdims=True)
    agreed = (chances * agreement).sum(axis=1, keepdims=True)
    slopes = chances * (agreement - agreed) / (agreed + floor) * distances / totals
    gradient = np.einsum("cp,p->c", gaps, slopes.ravel()) * factors
    loss = PRIOR_PRECISION * (logs[:-1] ** 2).sum() - np.log(agreed + floor, dtype=float).sum()
    return loss, np.append(gradient + 2 * PRIOR_PRECISION * logs[:-1], gradient.sum())


def _learn(sample: _Sample) -> Floats:
    n_rows, power = len(sample.rows), 1 if sample.encoder.power < 1.5 else 2
    most = max(MOST_SAMPLED_VALUES * 4 // (N_CANDIDATES * sample.rows.shape[1]), 500)
    n_anchors = min(n_rows, max(n_rows // ROWS_AN_ANCHOR, FEWEST_ANCHORS), most)
    guess, own = _guess(sample, min(n_anchors, FEWEST_ANCHORS)), np.arange(n_anchors)[:, None]
    logs = np.zeros(len(guess) + 1)
    for done in range(N_ROUNDS):
        ids = sample.nearest(guess * np.exp(logs[:-1]), sample.rows[:n_anchors], N_CANDIDATES + 1)
        # Copies may have crowded a row out of its own list, which then loses its last.
        ids = np.take_along_axis(ids, np.argsort(ids == own, axis=1, kind="stable")[:, :-1], 1)
        gaps = sample.gaps(guess, ids, power)
        if not done:
            distances = gaps.sum(axis=0).reshape(ids.shape) ** (1 / power)
            logs[-1] = np.log(3 / max(float(np.ptp(distances, axis=1).mean()), 1e-4))
            bounds = [(log - LARGEST_LOG, log + LARGEST_LOG) for log in logs]
        terms = gaps, sample.agreement(sample.targets[:n_anchors], ids), sample.floor(), power
        options = {"maxfun": N_STEPS}
        logs = minimize(_loss, logs, terms, "L-BFGS-B", True, bounds=bounds, options=options).x
    weights = guess * np.exp(logs[:-1])
    return np.array([float(f"{weight:.{DIGITS}g}") for weight in weights / weights.max()])


def _log_scores(sample: _Sample, weights: Floats, held_out: _Sample) -> Floats:
    """Return the log of each held-out row's mean agreement with its K nearest, for each K."""
    ids = sample.nearest(weights, held_out.rows, LARGEST_K)
    sums = sample.agreement(held_out.targets, ids).cumsum(axis=1, dtype=float)
    return np.log(sums / np.arange(1, ids.shape[1] + 1) + sample.floor())


def learn_weights(
    encoder: Encoder, rows: Floats, targets: NDArray[Any], metric: Metric, n_jobs: int | None
) -> Encoder:
    """Return the encoder with weights: at most 1, and all 1 unless others do better.

    `rows` and `targets` are those of `choose_sample`. Targets are class numbers or floats.
    """
    equal, n_rows = np.ones(len(encoder.columns)), len(rows)
    if n_rows < FEWEST_ROWS or len(equal) == 1:
        return replace(encoder, weights=equal)
    # The optimiser's tiny matrices would wake BLAS's threads, which then spin.
    with Workers(n_jobs) as workers, threadpool_limits(1, "blas"):
        Method(metric).check(rows, workers)
        sample = _Sample(
            np.asarray(rows, np.float64), targets.reshape(n_rows, -1), encoder, metric, workers
        )
        sample = sample.take(np.random.default_rng(0).permutation(n_rows))
        # If rows abound, one part decides, and what was learned without it is the answer.
        do_abound = n_rows > N_PARTS * FEWEST_ANCHORS
        size, scores = min(n_rows // N_PARTS, FEWEST_ANCHORS), []
        for part in range(1 if do_abound else N_PARTS):
            is_held = np.arange(n_rows) // size == part
            kept, held_out = sample.take(~is_held), sample.take(is_held)
            weights = _learn(kept)
            scores.append([_log_scores(kept, each, held_out) for each in (weights, equal)])
            learned, plain = (k[:, k.mean(axis=0).argmax()] for k in np.concatenate(scores, 1))
            gains = learned - plain
            if abs(gains.sum()) > CLEAR_ERRORS * gains.std() * len(gains) ** 0.5:
                break
        if not gains.sum() > 0:
            weights = equal
        elif not do_abound:
            weights = _learn(sample)
    return replace(encoder, weights=weights)
