"""The k-nearest-neighbour classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mrknn.backends import Backend
from mrknn.backends.engine import Batch
from mrknn.estimators.labels import encode_labels
from mrknn.estimators.predictor import NeighborsPredictor
from mrknn.estimators.voting import Electorate, Votes
from mrknn.estimators.weighting import Weights


class MRKNNClassifier(ClassifierMixin, NeighborsPredictor):
    """Exact k-nearest-neighbour classification, on local cores or a cluster.

    Neighbours are ordered by distance and then by training row, and a tied vote goes to the first
    of `classes_`. Results are bit-identical for every backend, algorithm and partitioning. In each
    query method, `X=None` means leave-one-out on the training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The K of `predict`, `predict_proba`, `score` and `kneighbors`.
    max_k : int, default=None
        The largest K of the `*_all_k` methods. None means `n_neighbors`.
    weights : {"uniform", "distance"} or callable, default="uniform"
        A callable takes an array of distances and returns weights of the same shape.
    class_weight : dict or "balanced", default=None
        A factor on each class's votes.
    metric : str, default="minkowski"
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        A hint that never changes a result.
    leaf_size : int, default=30
        Accepted for scikit-learn's sake. Leaves are sized to the CPU's vectors.
    backend : {"threading", "multiprocessing", "hadoop", "spark"} or Backend, default="threading"
    n_partitions : int, default=None
        How many parts the training rows are cut into. None leaves it to the backend.
    n_jobs : int, default=None
        Local workers. None means every core that the process may use.
    verbose : int, default=0
        Above 0, searches show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    effective_metric_ : str
    effective_metric_params_ : dict
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
    n_samples_fit_ : int

    Examples
    --------
    >>> from mrknn import MRKNNClassifier
    >>> model = MRKNNClassifier(max_k=5).fit([[1], [2], [3], [4], [5]], list("baabb"))
    >>> model.predict_all_k([[0]]).tolist()
    [['b', 'a', 'a', 'a', 'b']]
    """

    # Pickles name the class by its public path.
    __module__ = "mrknn"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        max_k: int | None = None,
        weights: Weights = "uniform",
        class_weight: dict[Any, float] | str | None = None,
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
        self.class_weight = class_weight
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.backend = backend
        self.n_partitions = n_partitions
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Keep a copy of the training rows, of shape (n_rows, n_features), and their labels."""
        # scikit-learn would turn pandas' nullable integers into floats.
        rows, labels = self._validate_training(X, np.asarray(y) if hasattr(y, "iloc") else y)
        self.classes_, self._codes = encode_labels(labels)
        if labels.dtype.kind not in "biuU":
            check_classification_targets(np.tile(self.classes_, 2))
        self._fit_rows(rows)
        return self

    def _vote(self, batch: Batch, first_k: int, shares: bool = False) -> Votes:
        return Electorate(self._codes, len(self.classes_)).vote(
            batch.distances,
            batch.ids,
            self.weights,
            first_k=first_k,
            shares=shares,
            n_jobs=self.n_jobs,
        )

    def _predict(self, X: Any, all_k: bool) -> NDArray[Any]:
        return self._answer(X, all_k, lambda *on: [self.classes_.take(self._vote(*on).winners)])[0]

    def _predict_proba(self, X: Any, all_k: bool) -> NDArray[np.float64]:
        return self._answer(X, all_k, lambda batch, k: [self._vote(batch, k, True).shares])[0]

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """Return each query's class, in an array of shape (n_queries,)."""
        return self._predict(X, all_k=False)[:, 0]

    def predict_proba(self, X: ArrayLike | None) -> NDArray[np.float64]:
        """Return each class's share of the vote, in an array of shape (n_queries, n_classes)."""
        return self._predict_proba(X, all_k=False)[:, 0]

    def predict_all_k(self, X: ArrayLike | None) -> NDArray[Any]:
        """Return classes of shape (n_queries, max_k); column j is the prediction for K = j + 1."""
        return self._predict(X, all_k=True)

    def predict_proba_all_k(self, X: ArrayLike | None) -> NDArray[np.float64]:
        """Return shares of the vote, in an array of shape (n_queries, max_k, n_classes)."""
        return self._predict_proba(X, all_k=True)

    def score_all_k(
        self, X: ArrayLike | None, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Return the accuracy for each K, in an array of shape (max_k,)."""
        predicted, labels = self.predict_all_k(X), column_or_1d(y)
        check_consistent_length(predicted, labels, sample_weight)
        return np.average(predicted == labels[:, None], axis=0, weights=sample_weight)
