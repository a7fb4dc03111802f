"""What every estimator shares: holding a `Model`, and giving it checked input."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mrknn.backends import Backend, resolve_backend
from mrknn.estimators.inputs import check_numbers
from mrknn.estimators.parameters import check_k, check_option, check_parameters
from mrknn.estimators.pickling import pack, unpack
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.targets import Question
from mrknn.search import Method, Metric, Rows
from mrknn.search.special.precomputed import check_graph_format
from mrknn.sources.mapped import is_large_map
from mrknn.tables.encode.encoder import Encoder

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
    _model: Model

    @property
    def _k(self) -> int:
        return self.n_neighbors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _check_parameters(self) -> None:
        check_parameters(self.__dict__)
        resolve_backend(self.backend)

    def _validate_training(self, X: Any, y: Any = "no_validation", **checks: Any) -> Any:
        """Check the parameters, and return X, or X and y, as arrays. Indexes check X's values."""
        self._check_parameters()
        if self.metric == "precomputed":
            check_graph_format(X)
        if _is_plain(X) and _is_plain(y, "biuU", ndim=1) and len(X) == len(y):
            self._name_features(X.shape[1], None)
            checked = X, y
        else:
            checked = validate_data(self, X, y, **ARRAY_CHECKS, **checks)
        check_numbers(X, checked[0] if isinstance(checked, tuple) else checked)
        return checked

    def _name_features(self, n_features: int, names: list[Any] | None) -> None:
        self.n_features_in_ = n_features
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def _twin(self, attributes: dict[str, Any]) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = attributes
        return twin

    @contextmanager
    def _refitting(self) -> Iterator[Self]:
        """Yield a draft to fit. Other threads see the old model until all of it is replaced."""
        draft = self._twin(self.__dict__.copy())
        draft.__dict__.pop("_model", None)
        try:
            yield draft
        finally:
            self.__dict__ = draft.__dict__

    def _fitted(self) -> Self:
        """Return a snapshot of the estimator, which no later `fit` will change."""
        snapshot = self._twin(self.__dict__)
        if not snapshot.__sklearn_is_fitted__():
            check_is_fitted(snapshot)
        return snapshot

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _named_metric(self, rows: Rows | None = None) -> Metric:
        return Metric.named(self.metric, self.p, self.metric_params, rows)

    def _fit_rows(self, rows: Rows, targets: Any = None, encoder: Encoder | None = None) -> None:
        self._hold(rows, targets, self._named_metric(None if is_large_map(rows) else rows), encoder)

    def _hold(self, rows: Rows, targets: Any, metric: Metric, encoder: Encoder | None) -> None:
        method = Method(metric if encoder is None else encoder.scaled(metric), self.algorithm)
        model = Model.fit(rows, targets, method, self._runtime)
        self._adopt(model if encoder is None else replace(model, encoder=encoder))

    def _adopt(self, model: Model) -> None:
        """Show a model's public attributes, and keep it. That makes the estimator fitted."""
        metric = model.source.method.metric
        self.effective_metric_, self.effective_metric_params_ = metric.name, dict(metric.params)
        self.n_samples_fit_, self._model = model.n_rows, model

    @property
    def _runtime(self) -> Runtime:
        return Runtime(self._running_backend(), self.n_jobs, bool(self.verbose), self.n_partitions)

    def _running_backend(self) -> Backend:
        """Return the backend that `backend` now names, keeping it between calls."""
        # Precomputed distances are the queries themselves: there is nothing to send work to.
        wanted = "threading" if self.metric == "precomputed" else self.backend
        chosen, backend = self.__dict__.get("_backend", (None, None))
        if backend is None or chosen != wanted:
            backend = resolve_backend(wanted)
            self._backend = wanted, backend
        return backend

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the fitted model in a folder, for `mrknn.load`, replacing any model that is there.

        The folder holds the training data, so only its owner can read it. It holds no code.
        """
        from mrknn.estimators.stored import save

        save(self._fitted(), path)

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

    def _queries(self, X: Any) -> Rows | None:
        """Return checked queries. None, for leave-one-out, stays None."""
        if self._model.source.method.metric.is_precomputed:
            check_graph_format(X)
        return None if X is None else self._model.checked(self._as_queries(X), self.n_jobs)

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
        self = self._fitted()
        question = Question(check_k(self._k if n_neighbors is None else n_neighbors))
        lists = self._model.neighbors(self._queries(X), question, self._runtime)
        return tuple(lists) if return_distance else lists.ids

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
        self = self._fitted()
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
        attributes = self.__dict__.copy()
        attributes.pop("_backend", None)
        return pack(attributes, attributes.pop("_model", None))

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, rows, targets, encoder = unpack(state)
        self.__dict__.update(attributes)
        if rows is not None:
            metric = Metric(self.effective_metric_, self.effective_metric_params_)
            self._hold(rows, targets, metric, encoder)
