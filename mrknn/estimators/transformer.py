"""The transformer from rows to their neighbour graph."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from mrknn.backends import Backend
from mrknn.estimators.base import GRAPH_MODES, NeighborsEstimator
from mrknn.estimators.parameters import check_k, check_option


class MRKNNTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsEstimator):
    """Turn rows into a sparse graph of their exact nearest neighbours.

    It replaces `KNeighborsTransformer` ahead of an estimator with `metric="precomputed"`, and
    `NearestNeighbors` wherever only `kneighbors` and `kneighbors_graph` are called.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default=5
        With distances, `transform` finds one more, since a training row is its own nearest.
    metric, p, metric_params, algorithm, leaf_size, backend, n_partitions, n_jobs, verbose
        As for `MRKNNClassifier`.

    Examples
    --------
    >>> from mrknn import MRKNNTransformer
    >>> MRKNNTransformer(n_neighbors=1).fit_transform([[0], [1], [3]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """

    # Pickles name the class by its public path.
    __module__ = "mrknn"

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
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
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.backend = backend
        self.n_partitions = n_partitions
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Keep a copy of the training rows. `y` is ignored."""
        check_option(self.mode, "mode", GRAPH_MODES)
        with self._refitting() as draft:
            draft._fit_rows(draft._validate_training(X))
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def transform(self, X: ArrayLike | None) -> Any:
        """Return the neighbour graph, a CSR matrix of shape (n_queries, n_samples_fit)."""
        k = check_k(self.n_neighbors) + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)
