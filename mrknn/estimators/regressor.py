"""The k-nearest-neighbour regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array

from mrknn.backends import Backend
from mrknn.estimators.inputs import FeatureWeights
from mrknn.estimators.predictor import NeighborsPredictor
from mrknn.prediction.targets import Values
from mrknn.prediction.weights import Weights


class NeighborsAverager(MultiOutputMixin, RegressorMixin, NeighborsPredictor):
    """What the two regressors share: everything but their parameters and the choice of K."""

    def _targets(self, y: NDArray[Any], sample_weight: NDArray[np.float64] | None) -> Values:
        checks: Any = {"ensure_2d": False, "dtype": np.float64, "order": "C", "copy": True}
        return Values(check_array(y, input_name="y", **checks), sample_weight)

    def predict(self, X: ArrayLike | None) -> NDArray[np.float64]:
        """Return each query's target: shape (n_queries,), or (n_queries, n_outputs)."""
        return self._fitted()._answer(X, all_k=False)[0][:, 0]

    def predict_all_k(self, X: ArrayLike | None) -> NDArray[np.float64]:
        """Return targets of shape (n_queries, max_k); column j is the prediction for K = j + 1.

        Several outputs add a last axis.
        """
        return self._fitted()._answer(X, all_k=True)[0]

    def score_all_k(
        self, X: ArrayLike | None, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Return R squared for each K, in an array of shape (max_k,)."""
        by_k = self.predict_all_k(X).swapaxes(0, 1)
        return np.array([r2_score(y, found, sample_weight=sample_weight) for found in by_k])


class MRKNNRegressor(NeighborsAverager):
    """Exact k-nearest-neighbour regression: the weighted mean of the neighbours' targets.

    The parameters are those of `MRKNNClassifier` without `class_weight`, and the attributes are
    its own without `classes_` and `outputs_2d_`. In each query, `X=None` means leave-one-out.

    Examples
    --------
    >>> from mrknn import MRKNNRegressor
    >>> model = MRKNNRegressor(max_k=3).fit([[1], [2], [3]], [10, 20, 60])
    >>> model.predict_all_k([[0]]).tolist()
    [[10.0, 15.0, 30.0]]
    """

    # Pickles name the class by its public path.
    __module__ = "mrknn"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        max_k: int | None = None,
        weights: Weights = "uniform",
        ties: str = "share",
        scale: str | None = None,
        feature_weights: FeatureWeights = None,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        backend: str | Backend = "threading",
        n_partitions: int | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.max_k = max_k
        self.weights = weights
        self.ties = ties
        self.scale = scale
        self.feature_weights = feature_weights
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.backend = backend
        self.n_partitions = n_partitions
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a copy of the training rows, and of targets of shape (n_rows,) or (n_rows, n)."""
        with self._refitting() as draft:
            draft._fit_targets(X, y, sample_weight)
        return self
