"""Accuracy for every K, counted a batch at a time so that no prediction has to be kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Answer
from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.prediction.batches import Places
from mrknn.prediction.labels import Codes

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
    """

    truths: Sequence[Codes]
    parts: NDArray[np.uint8] | None = None
    sample_weight: NDArray[np.float64] | None = None

    def accuracies(self, batches: Iterable[tuple[Places, Answer]]) -> NDArray[np.float64]:
        """Return shape (1 + n_parts, n_ks, n_weightings): over all queries, then over each part.

        An answer holds the votes of each output, for each weighting in turn.
        """
        n_queries, n_outputs = len(self.truths[0]), len(self.truths)
        parts = np.zeros(n_queries, np.uint8) if self.parts is None else self.parts
        row_weights = np.ones(n_queries) if self.sample_weight is None else self.sample_weight
        sizes, hits = np.bincount(parts, row_weights), None
        for places, answer in batches:
            winners = answer[::2]
            if hits is None:
                hits = np.zeros((len(winners) // n_outputs, len(sizes), winners[0].shape[1]))
            truths = self.truths[0][places].astype(np.int32)
            for number, counted in enumerate(hits):
                first, *others = winners[number * n_outputs : (number + 1) * n_outputs]
                for other, truth in zip(others, self.truths[1:], strict=True):
                    first = np.where(other == truth[places, None], first, MISS)
                _add_hits(
                    first, truths, frozen(parts[places]), frozen(row_weights[places]), counted
                )
        assert hits is not None
        hits = np.moveaxis(hits, 0, -1)
        return np.concatenate([[hits.sum(axis=0) / sizes.sum()], hits / sizes[:, None, None]])
