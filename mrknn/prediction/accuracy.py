"""Accuracy for every K, counted a batch at a time so that no prediction has to be kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Batch
from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.prediction.batches import for_weighing
from mrknn.prediction.labels import Codes
from mrknn.prediction.votes import VoteCounter
from mrknn.prediction.weights import Weights

# Stands for an answer that is wrong in some output. -1 is a class that the model has not seen.
MISS = np.int32(-2)


@kernel
def _add_hits(
    winners: NDArray[np.int32],
    truths: NDArray[np.int32],
    parts: NDArray[np.uint8],
    sample_weight: NDArray[np.float64],
    hits: NDArray[np.float64],
) -> None:
    for query in range(len(winners)):
        truth, weight, counted = truths[query], sample_weight[query], hits[parts[query]]
        for column in range(winners.shape[1]):
            counted[column] += weight if winners[query, column] == truth else 0.0


@dataclass(frozen=True)
class AccuracyCounter:
    """Queries whose classes are known.

    Attributes
    ----------
    truths : list of ndarray of shape (n_queries,)
        For each output, the right class numbers. An answer must match them all.
    parts : ndarray of shape (n_queries,) or None
        The number of each query's part.
    sample_weight : ndarray of shape (n_queries,) or None
    are_left_out : bool
        Whether the queries are the training rows, in leave-one-out.
    """

    truths: Sequence[Codes]
    parts: NDArray[np.uint8] | None = None
    sample_weight: NDArray[np.float64] | None = None
    are_left_out: bool = False

    def accuracies(
        self,
        batches: Iterable[Batch],
        counters: Sequence[VoteCounter],
        weightings: Sequence[Weights],
        n_jobs: int | None,
    ) -> NDArray[np.float64]:
        """Return shape (1 + n_parts, n_ks, n_weightings): over all queries, then over each part."""
        n_queries = len(self.truths[0])
        parts = np.zeros(n_queries, np.uint8) if self.parts is None else self.parts
        row_weights = np.ones(n_queries) if self.sample_weight is None else self.sample_weight
        sizes, hits = np.bincount(parts, row_weights), None
        for batch in for_weighing(n_queries, batches, weightings):
            if hits is None:
                hits = np.zeros((len(weightings), len(sizes), batch.lists.ids.shape[1]))
            truths = self.truths[0][batch.queries].astype(np.int32)
            places, worths = frozen(parts[batch.queries]), frozen(row_weights[batch.queries])
            for weights, counted in zip(weightings, hits, strict=True):
                answers = self._answers(batch, counters, weights, n_jobs)
                _add_hits(answers, truths, places, worths, counted)
        assert hits is not None
        hits = np.moveaxis(hits, 0, -1)
        return np.concatenate([[hits.sum(axis=0) / sizes.sum()], hits / sizes[:, None, None]])

    def _answers(
        self, batch: Batch, counters: Sequence[VoteCounter], weights: Weights, n_jobs: int | None
    ) -> NDArray[np.int32]:
        """Return the first output's winners for each K, or `MISS` where another's are wrong."""
        left_out = batch.queries if self.are_left_out else None
        answers, *others = (
            counter.vote(batch.lists, weights, 1, False, n_jobs, left_out).winners
            for counter in counters
        )
        for winners, truth in zip(others, self.truths[1:], strict=True):
            answers[winners != truth[batch.queries, None]] = MISS
        return answers
