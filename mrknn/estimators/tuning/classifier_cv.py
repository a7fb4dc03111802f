"""The classifier that chooses its own K."""

from collections.abc import Sequence
from typing import Any

from mrknn.backends import Backend
from mrknn.estimators.inputs import FeatureWeights
from mrknn.estimators.targets import ClassWeight
from mrknn.estimators.tuning.folds import FoldClassifier
from mrknn.estimators.tuning.tuner import NeighborsTuner
from mrknn.estimators.voter import NeighborsVoter
from mrknn.prediction.weights import Weights


class MRKNNClassifierCV(NeighborsTuner, NeighborsVoter):
    """A k-nearest-neighbour classifier that scores every K from one search for each fold.

    It takes the best K, the smallest on a tie, and then predicts as `MRKNNClassifier` does.

    Parameters
    ----------
    max_k : int, default=30
        The largest K to try. It is capped by the smallest training fold.
    cv : int, splitter, iterable of (train, test) or None, default=None
        None is leave-one-out, from a single search. An int means that many stratified folds. If
        `scaler` or `feature_weights` learns from the labels, None means five stratified folds,
        since each row's label would otherwise leak into its own score.
    scoring : str, callable or None, default=None
        Any scikit-learn scorer. None is accuracy.
    weights : str, callable or a list of them, default="uniform"
        Each is scored for every K. A tie goes to the earlier one.
    scaler : transformer, default=None
        Fitted to each fold's training rows and labels, as in a pipeline. The final model and
        leave-one-out use one that is fitted to all rows.
    class_weight, scale, feature_weights
        As for `MRKNNClassifier`. Each fold takes what they need from its own training rows.
    ties, metric, p, metric_params, algorithm, leaf_size, backend, n_partitions, n_jobs, verbose
        As for `MRKNNClassifier`.

    Attributes
    ----------
    n_neighbors_ : int
    weights_ : str or callable
    best_score_ : float
    best_index_ : int
    cv_results_ : dict
        As `GridSearchCV`'s, without the times, in order of K and then of `weights`. Leave-one-out's
        `mean_test_score` is the score of the pooled predictions, and its `std_test_score` is the
        standard deviation of the scores of five stratified parts of them.
    max_k_ : int
        The largest K that was scored, which is also that of the `*_all_k` methods.
    n_splits_ : int
    scaler_ : transformer or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mrknn import MRKNNClassifierCV
    >>> model = MRKNNClassifierCV(max_k=20).fit(*load_iris(return_X_y=True))
    >>> model.n_neighbors_, model.best_score_
    (19, 0.98)
    """

    # Pickles name the class by its public path.
    __module__ = "mrknn"
    _fold_class = FoldClassifier

    def __init__(
        self,
        max_k: int = 30,
        *,
        cv: Any = None,
        scoring: Any = None,
        weights: Weights | Sequence[Weights] = "uniform",
        scaler: Any = None,
        class_weight: ClassWeight = None,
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
        self.class_weight = class_weight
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
