"""The k-nearest-neighbour classifier."""

from typing import Any, Self

from numpy.typing import ArrayLike

from mrknn.backends import Backend
from mrknn.estimators.inputs import FeatureWeights
from mrknn.estimators.targets import ClassWeight
from mrknn.estimators.voter import NeighborsVoter
from mrknn.prediction.weights import Weights


class MRKNNClassifier(NeighborsVoter):
    """Exact k-nearest-neighbour classification, on local cores or a cluster.

    Rows tied at the K-th distance share the places that are left, and a tied vote goes to the first
    of `classes_`. Results are bit-identical for every backend, algorithm and partitioning. In each
    query method, `X=None` means leave-one-out on the training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The K of `predict`, `predict_proba`, `score` and `kneighbors`.
    max_k : int, default=None
        The largest K of the `*_all_k` methods. None means `n_neighbors`.
    weights : {"uniform", "distance", "tricube", "gaussian"} or callable, default="uniform"
        A callable takes an array of distances and returns weights of the same shape.
    class_weight : dict, list of dicts or "balanced", default=None
        A factor on each class's votes. A list has a dict for each output.
    ties : {"share", "first"}, default="share"
        "first" counts exactly the rows that `kneighbors` returns: of tied rows, the earlier ones.
    scale : {"minmax", "standard", "none"}, default=None
        None reads X as scikit-learn does. Otherwise X is a table: pandas, polars, Arrow or an
        array. Numbers, dates and times are scaled, and their gaps take the training median. Text,
        categories and booleans are compared for a match, and a mismatch counts 1.
    feature_weights : array-like, dict, Series or "auto", default=None
        A factor on each column's differences. A dict or Series names columns, and the rest get 1.
        "auto" learns them from the training rows.
    metric : str or callable, default="minkowski"
        Any that `KNeighborsClassifier` takes, including "precomputed".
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
    classes_ : ndarray of shape (n_classes,), or a list with one for each output
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    feature_weights_ : ndarray of shape (n_features_in_,) or None
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
    n_samples_fit_ : int
    outputs_2d_ : bool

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
        self.n_neighbors = n_neighbors
        self.max_k = max_k
        self.weights = weights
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

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a copy of the training rows and their labels.

        Parameters
        ----------
        X : {array-like, sparse matrix, table} of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), default=None
            A factor on each row's vote. A row of weight 0 is never a neighbour.
        """
        with self._refitting() as draft:
            draft._fit_targets(X, y, sample_weight)
        return self
