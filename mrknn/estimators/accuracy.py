"""Accuracy for every K, counted a batch at a time so that no prediction has to be kept."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import frozen, kernel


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


class Accuracy:
    """A running count of right answers, for each K and each part of the queries.

    Parameters
    ----------
    truths : list of ndarray of shape (n_queries,)
        For each output, the right class numbers. An answer must match them all.
    n_ks : int
    parts : ndarray of shape (n_queries,), default=None
        The number of each query's part.
    sample_weight : ndarray of shape (n_queries,), default=None
    """

    def __init__(
        self,
        truths: Sequence[NDArray[np.int32]],
        n_ks: int,
        parts: NDArray[np.uint8] | None = None,
        sample_weight: NDArray[np.float64] | None = None,
    ) -> None:
        self.n_queries = n_queries = len(truths[0])
        self._truths = [frozen(truth.astype(np.int32, copy=False)) for truth in truths]
        self._parts = frozen(np.zeros(n_queries, np.uint8) if parts is None else parts)
        self._weights = frozen(np.ones(n_queries) if sample_weight is None else sample_weight)
        self._sizes = np.bincount(self._parts, self._weights)
        self._hits = np.zeros((len(self._sizes), n_ks))

    def add(self, queries: slice, winners: Sequence[NDArray[np.int32]]) -> None:
        """Count some queries' answers: for each output, an array of shape (n_queries, n_ks)."""
        answers = winners[0]
        for other, truth in zip(winners[1:], self._truths[1:], strict=True):
            answers = np.where(other == truth[queries, None], answers, np.int32(-2))
        truths, parts = self._truths[0][queries], self._parts[queries]
        _add_hits(frozen(answers), truths, parts, self._weights[queries], self._hits)

    def scores(self) -> NDArray[np.float64]:
        """Return accuracies of shape (1 + n_parts, n_ks): over all queries, then over each part."""
        pooled = self._hits.sum(axis=0) / self._sizes.sum()
        return np.vstack([pooled, self._hits / self._sizes[:, None]])
