"""What the classifier and the regressor share: answering one K, or every K, from one search."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from mrknn.backends.engine import Batch
from mrknn.estimators.base import NeighborsEstimator
from mrknn.estimators.weighting import Weights


class NeighborsPredictor(NeighborsEstimator):
    """An estimator that predicts from its neighbours' targets."""

    max_k: int | None
    weights: Weights

    def _answer(
        self, X: Any, all_k: bool, answer: Callable[[Batch, int], list[NDArray[Any]]]
    ) -> list[NDArray[Any]]:
        """Return the arrays of `answer(batch, first_k)`, for every K or for `n_neighbors` alone."""
        name = "max_k" if all_k and self.max_k is not None else "n_neighbors"
        k = getattr(self, name)
        first_k = 1 if all_k else k
        if callable(self.weights):
            # The function may look across queries, so batches must not show through.
            distances, ids = self._collect(X, k, lambda batch: [batch.distances, batch.ids], name)
            return answer(Batch(slice(0, len(ids)), distances, ids), first_k)
        return self._collect(X, k, lambda batch: answer(batch, first_k), name)
