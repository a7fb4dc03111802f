"""The regressor that chooses its own K."""

from collections.abc import Sequence
from typing import Any

from mrknn.backends import Backend
from mrknn.estimators.inputs import FeatureWeights
from mrknn.estimators.regressor import NeighborsAverager
from mrknn.estimators.tuning.folds import FoldRegressor
from mrknn.estimators.tuning.tuner import NeighborsTuner
from mrknn.prediction.weights import Weights


class MRKNNRegressorCV(NeighborsTuner, NeighborsAverager):
    """A k-nearest-neighbour regressor that scores every K from one search for each fold.

    Its parameters and attributes are those of `MRKNNClassifierCV`, less those about classes.
    `scoring=None` is R squared, and an int for `cv` means that many consecutive folds.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from mrknn import MRKNNRegressorCV
    >>> model = MRKNNRegressorCV().fit(*load_diabetes(return_X_y=True))
    >>> model.n_neighbors_, round(model.best_score_, 2)
    (18, 0.46)
    """

    # Pickles name the class by its public path.
    __module__ = "mrknn"
    _fold_class = FoldRegressor

    def __init__(
        self,
        max_k: int = 30,
        *,
        cv: Any = None,
        scoring: Any = None,
        weights: Weights | Sequence[Weights] = "uniform",
        scaler: Any = None,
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
        self.max_k = max_k
        self.cv = cv
        self.scoring = scoring
        self.weights: Any = weights
        self.scaler = scaler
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
