"""The transformer from rows to their neighbour graph."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from mrknn.backends import Backend
from mrknn.estimators.base import GRAPH_MODES, NeighborsEstimator
from mrknn.estimators.parameters import check_k, check_option
from mrknn.prediction.radius import Graph, find_within


def _check_radius(radius: Any, n_queries: int | None = None) -> NDArray[np.float64]:
    """Return one radius, or one for each of a known number of queries."""
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf":
        raise TypeError(f"The radius must be a number. Got {radius!r}.")
    if radii.shape not in ((), (n_queries,)):
        allowed = "" if n_queries is None else f", or one for each of the {n_queries} queries"
        raise ValueError(f"The radius must be one number{allowed}. Got shape {radii.shape}.")
    if not radii.min() >= 0:
        raise ValueError(f"The radius must be 0 or more. Got {radii.min()}.")
    return radii.astype(np.float64)


def _by_query(values: NDArray[Any], starts: NDArray[np.int64]) -> NDArray[Any]:
    runs = (values[start:stop] for start, stop in pairwise(starts.tolist()))
    return np.fromiter(runs, object, len(starts) - 1)


class MRKNNTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsEstimator):
    """Turn rows into a sparse graph of their exact nearest neighbours.

    It replaces `NearestNeighbors`, and `KNeighborsTransformer` or `RadiusNeighborsTransformer`
    ahead of an estimator with `metric="precomputed"`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default=5
        With distances, `transform` finds one more, since a training row is its own nearest.
    radius : float, default=None
        If set, `transform` finds every row within it instead.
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
    # Older pickles have none.
    radius: float | None = None

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        radius: float | None = None,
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
        self.radius = radius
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
        if self.radius is not None:
            _check_radius(self.radius)
        with self._refitting() as draft:
            draft._fit_rows(draft._validate_training(X))
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def transform(self, X: ArrayLike | None) -> Any:
        """Return the neighbour graph, a CSR matrix of shape (n_queries, n_samples_fit)."""
        if self.radius is not None:
            return self.radius_neighbors_graph(X, mode=self.mode)
        k = check_k(self.n_neighbors) + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)

    def _within(self, X: ArrayLike | None, radius: Any) -> Graph:
        if (radius := self.radius if radius is None else radius) is None:
            raise ValueError("No radius was given, either here or to MRKNNTransformer.")
        queries = self._queries(X)
        radii = _check_radius(radius, self._model.count(queries))
        return find_within(self._model, queries, radii, self._runtime)

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius or on it, ordered by distance and then by row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or None, default=None
            The queries. None means each training row, which is then not its own neighbour.
        radius : float or array-like of shape (n_queries,), default=None
            The default is the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Unused: results are always in order.

        Returns
        -------
        distances : ndarray of shape (n_queries,), holding arrays
            Only with `return_distance`.
        indices : ndarray of shape (n_queries,), holding arrays

        Raises
        ------
        MemoryError
            If the result is too large for memory. The message gives its size.
        """
        distances, ids, starts = self._fitted()._within(X, radius)
        indices = _by_query(ids.astype(np.int64, copy=False), starts)
        return (_by_query(distances, starts), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its values are ones, or distances if `mode` is "distance". Each row is in neighbour order.
        """
        check_option(mode, "mode", GRAPH_MODES)
        self = self._fitted()
        graph = self._within(X, radius)
        if mode == "connectivity":
            graph.distances.fill(1)
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return kind(tuple(graph), shape=(len(graph.starts) - 1, self.n_samples_fit_))
