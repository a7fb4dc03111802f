"""What the classifier and the regressor share: answering one K, or every K, from one search."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from mrknn.backends.engine import Batch
from mrknn.prediction.batches import for_weighing, join
from mrknn.prediction.weights import Weights


class NeighborsPredictor:
    """A mixin for a `NeighborsEstimator` that predicts from its neighbours' targets."""

    max_k: int | None
    weights: Weights
    _k: Any
    _search: Any

    @property
    def _weights(self) -> Weights:
        return self.weights

    def _depth(self, all_k: bool) -> tuple[int, str]:
        """Return how many neighbours a method needs, and the parameter that says so."""
        if all_k and self.max_k is not None:
            return self.max_k, "max_k"
        return self._k, "n_neighbors"

    def _answer(
        self, X: Any, all_k: bool, answer: Callable[[Batch, int], list[NDArray[Any]]]
    ) -> list[NDArray[Any]]:
        """Return the arrays of `answer(batch, first_k)`, for every K or for `n_neighbors` alone."""
        k, name = self._depth(all_k)
        n_queries, batches = self._search(X, k, name)
        batches = for_weighing(n_queries, batches, [self._weights])
        return join(n_queries, batches, lambda batch: answer(batch, 1 if all_k else k))
