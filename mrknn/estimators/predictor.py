"""What the classifier and the regressor share: answering one K, or every K, from one search."""

from typing import Any

from numpy.typing import NDArray

from mrknn.estimators.base import NeighborsEstimator
from mrknn.estimators.parameters import check_k
from mrknn.prediction.targets import Question
from mrknn.prediction.weights import Weights


class NeighborsPredictor(NeighborsEstimator):
    """An estimator that predicts from its neighbours' targets."""

    max_k: int | None
    weights: Weights

    def _question(self, all_k: bool, shares: bool = False) -> Question:
        name = "max_k" if all_k and self.max_k is not None else "n_neighbors"
        k = check_k(getattr(self, name), name)
        return Question(k, 1 if all_k else k, self.weights, shares, name)

    def _answer(self, X: Any, all_k: bool, shares: bool = False) -> list[NDArray[Any]]:
        return self._model.answer(self._queries(X), self._question(all_k, shares), self._runtime)
