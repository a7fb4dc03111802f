"""What every estimator shares: holding the training rows, and searching them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mrknn.backends import Backend, resolve_backend
from mrknn.backends.engine import Batch, Engine
from mrknn.estimators.parameters import check_k, check_option, check_parameters
from mrknn.prediction.batches import join
from mrknn.prediction.leave_one_out import search_left_out
from mrknn.search import Method, Metric, Rows, Workers
from mrknn.search.special.precomputed import check_graph_format
from mrknn.sources import ArraySource
from mrknn.sources.mapped import MappedSource, is_large_map

# The layout of a pickled model. Raise it, and migrate in `__setstate__`, when that changes.
FORMAT = 1
# Values are checked by the kernels that read them anyway, and on every core.
ARRAY_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}
GRAPH_MODES = ("connectivity", "distance")


def _is_plain(array: Any, kinds: str = "biuf", ndim: int = 2) -> bool:
    """Whether an array can skip scikit-learn's checks, which take longer than a small search."""
    is_array = type(array) is np.ndarray
    return is_array and array.dtype.kind in kinds and array.ndim == ndim and array.size > 0


class NeighborsEstimator(BaseEstimator):
    """The base of the four estimators. Subclasses set the parameters below in `__init__`."""

    n_neighbors: int
    metric: Any
    p: float
    metric_params: dict[str, Any] | None
    algorithm: str
    backend: str | Backend
    n_partitions: int | None
    n_jobs: int | None
    verbose: int

    @property
    def _k(self) -> int:
        return self.n_neighbors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _validate_training(self, X: Any, y: Any = "no_validation", **checks: Any) -> Any:
        """Check the parameters, and return X, or X and y, as arrays. Indexes check X's values."""
        self._unfit()
        check_parameters(self.__dict__)
        resolve_backend(self.backend)
        if self.metric == "precomputed":
            check_graph_format(X)
        if not (_is_plain(X) and _is_plain(y, "biuU", ndim=1) and len(X) == len(y)):
            return validate_data(self, X, y, **ARRAY_CHECKS, **checks)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = X.shape[1]
        return X, y

    def _unfit(self) -> None:
        # A backend ties what it has staged to the source's lifetime.
        self.__dict__.pop("_source", None)

    def _fit_rows(self, rows: Rows) -> None:
        """Take a copy of the training rows. This makes the estimator fitted, so it comes last."""
        sample = None if is_large_map(rows) else rows
        metric = Metric.named(self.metric, self.p, self.metric_params, sample)
        self.effective_metric_ = metric.name
        self.effective_metric_params_ = dict(metric.params)
        self.n_samples_fit_ = rows.shape[0]
        self._hold(rows)

    def _hold(self, rows: Rows) -> None:
        method = Method(
            Metric(self.effective_metric_, self.effective_metric_params_), self.algorithm
        )
        backend = self._running_backend()
        n_partitions = self.n_partitions or backend.count_partitions(*rows.shape)
        is_mapped = is_large_map(rows) and not method.metric.is_precomputed
        holder = MappedSource if is_mapped else ArraySource
        with Workers(self.n_jobs) as workers:
            self._source: MappedSource | ArraySource = holder(rows, method, n_partitions, workers)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_source")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _running_backend(self) -> Backend:
        """Return the backend that `backend` now names, keeping it between calls."""
        # Precomputed distances are the queries themselves: there is nothing to send work to.
        wanted = "threading" if self.metric == "precomputed" else self.backend
        chosen, backend = vars(self).get("_backend", (None, None))
        if backend is None or chosen != wanted:
            backend = resolve_backend(wanted)
            self._backend = wanted, backend
        return backend

    def close(self) -> None:
        """Remove whatever the backend has staged or cached. The model can still predict."""
        self._running_backend().close()

    def _as_queries(self, X: Any) -> Rows:
        is_plain = (
            _is_plain(X)
            and X.shape[1] == self.n_features_in_
            and not hasattr(self, "feature_names_in_")
        )
        return X if is_plain else validate_data(self, X, reset=False, **ARRAY_CHECKS)

    def _engine(self) -> Engine:
        return Engine(self._source, self._running_backend(), self.n_jobs, bool(self.verbose))

    def _search(self, X: Any, k: int, name: str = "n_neighbors") -> tuple[int, Iterable[Batch]]:
        """Return the number of queries, and their neighbours. X=None is leave-one-out."""
        self._check_fitted()
        k, source = check_k(k, name), self._source
        queries = None if X is None else self._checked_queries(X)
        n_queries = source.n_rows if queries is None else queries.shape[0]
        if k + (X is None) > source.n_rows:
            raise ValueError(
                f"Expected {name} {'<' if X is None else '<='} n_samples_fit, but {name} = {k}, "
                f"n_samples_fit = {source.n_rows}, n_samples = {n_queries}"
            )
        engine = self._engine()
        if queries is None:
            return n_queries, search_left_out(engine, k)
        if not issparse(queries):
            return n_queries, engine.search(queries.__getitem__, n_queries, k)
        if source.is_sparse or source.method.metric.is_precomputed:
            row_bytes = 16 * queries.nnz // n_queries
            return n_queries, engine.search(queries.__getitem__, n_queries, k, row_bytes)
        return n_queries, engine.search(lambda run: queries[run].toarray(), n_queries, k)

    def _checked_queries(self, X: Any) -> Rows:
        method = self._source.method
        if method.metric.is_precomputed:
            check_graph_format(X)
        queries = self._as_queries(X)
        with Workers(self.n_jobs) as workers:
            method.check(queries, workers)
        return queries

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find the nearest training rows, ordered by distance and then by row number.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or None, default=None
            The queries. None means each training row, which is then not its own neighbour.
        n_neighbors : int, default=None
            How many to find. The default is the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        found = self._search(X, self._k if n_neighbors is None else n_neighbors)
        if not return_distance:
            return join(*found, lambda batch: [batch.ids])[0]
        return tuple(join(*found, lambda batch: [batch.distances, batch.ids]))

    def kneighbors_graph(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> Any:
        """Return the result of `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its values are ones, or distances if `mode` is "distance". Each row is in neighbour order.
        """
        check_option(mode, "mode", GRAPH_MODES)
        if mode == "distance":
            values, ids = self.kneighbors(X, n_neighbors)
        else:
            ids = self.kneighbors(X, n_neighbors, return_distance=False)
            values = np.ones(ids.shape)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return kind((values.ravel(), ids.ravel(), starts), shape=(len(ids), self.n_samples_fit_))

    def __getstate__(self) -> dict[str, Any]:
        """Save parameters, plain arrays and a format number. Indexes are rebuilt on loading."""
        state = {**vars(self), "_format": FORMAT}
        state.pop("_backend", None)
        if (source := state.pop("_source", None)) is not None:
            rows = source.rows(0, source.n_rows)
            state["_rows"] = (
                (rows.data, rows.indices, rows.indptr, rows.shape) if issparse(rows) else rows
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (saved := state.pop("_format")) > FORMAT:
            raise ValueError(
                f"This model was saved in format {saved} by a newer mrknn, and this one reads "
                f"formats up to {FORMAT}. Upgrade mrknn to open it."
            )
        rows = state.pop("_rows", None)
        self.__dict__.update(state)
        if rows is not None:
            self._hold(csr_array(rows[:3], shape=rows[3]) if isinstance(rows, tuple) else rows)
