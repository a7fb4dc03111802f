"""What every estimator shares: holding the training rows, and searching them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from mrknn.backends import Backend, resolve_backend
from mrknn.backends.engine import Batch, Engine
from mrknn.estimators.leave_one_out import without_self
from mrknn.estimators.parameters import check_k, check_parameters
from mrknn.search import Method, Metric, Rows, Workers
from mrknn.search.values import check_values
from mrknn.sources import ArraySource

# The layout of a pickled model. Raise it, and migrate in `__setstate__`, when that changes.
FORMAT = 1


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

    def _validate_training(self, X: Any, y: Any = "no_validation", **checks: Any) -> Any:
        """Check the parameters, and return X, or X and y, as arrays. The index checks X's values."""
        check_parameters(vars(self))
        resolve_backend(self.backend)
        self._release()
        return validate_data(self, X, y, ensure_all_finite=False, **checks)

    def _fit_rows(self, rows: Rows) -> None:
        """Take a copy of the training rows. This makes the estimator fitted, so it comes last."""
        metric = Metric.named(self.metric, self.p, self.metric_params)
        self.effective_metric_ = metric.name
        self.effective_metric_params_ = dict(metric.params)
        self.n_samples_fit_ = rows.shape[0]
        self._hold(rows)

    def _hold(self, rows: Rows) -> None:
        metric = Metric(self.effective_metric_, self.effective_metric_params_)
        n_partitions = self.n_partitions or self._running_backend().count_partitions(*rows.shape)
        with Workers(self.n_jobs) as workers:
            self._source = ArraySource(rows, Method(metric, self.algorithm), n_partitions, workers)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_source")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _running_backend(self) -> Backend:
        """Return the backend that `backend` now names, keeping it between calls."""
        chosen, backend = vars(self).get("_backend", (None, None))
        if backend is None or chosen != self.backend:
            backend = resolve_backend(self.backend)
            self._backend = self.backend, backend
        return backend

    def _release(self) -> None:
        # A backend ties what it has staged to the source's lifetime.
        vars(self).pop("_source", None)

    def close(self) -> None:
        """Remove whatever the backend has staged or cached. The model can still predict."""
        self._running_backend().close()

    def _validate_queries(self, X: Any) -> Rows:
        is_plain = (
            type(X) is np.ndarray
            and X.dtype.kind == "f"
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
            and not hasattr(self, "feature_names_in_")
        )
        # scikit-learn's checks take longer than a search for one row.
        if not is_plain:
            X = validate_data(self, X, reset=False, ensure_all_finite=False)
        with Workers(self.n_jobs) as workers:
            check_values(X, workers, allow_nan=self._source.method.metric.allows_nan)
        return X

    def _search(self, X: Any, k: int, name: str = "n_neighbors") -> tuple[int, Iterator[Batch]]:
        """Return the number of queries, and their neighbours. X=None is leave-one-out."""
        self._check_fitted()
        k, source = check_k(k, name), self._source
        queries = None if X is None else self._validate_queries(X)
        n_queries = source.n_rows if queries is None else queries.shape[0]
        if k + (X is None) > source.n_rows:
            raise ValueError(
                f"Expected {name} {'<' if X is None else '<='} n_samples_fit, but {name} = {k}, "
                f"n_samples_fit = {source.n_rows}, n_samples = {n_queries}"
            )
        engine = Engine(source, self._running_backend(), self.n_jobs, bool(self.verbose))
        if queries is not None:
            return n_queries, engine.search(queries.__getitem__, n_queries, k)
        batches = engine.search(lambda run: source.rows(run.start, run.stop), n_queries, k + 1)
        return n_queries, (without_self(batch, self.n_jobs) for batch in batches)

    def _collect(
        self, X: Any, k: int, answer: Callable[[Batch], list[NDArray[Any]]], name: str
    ) -> list[NDArray[Any]]:
        """Search, and join the arrays that `answer` makes of each batch along their first axis."""
        n_queries, batches = self._search(X, k, name)
        results: list[NDArray[Any]] = []
        for batch in batches:
            parts = answer(batch)
            if len(batch.ids) == n_queries:
                results = parts
                continue
            results = results or [np.empty((n_queries, *a.shape[1:]), a.dtype) for a in parts]
            for result, part in zip(results, parts, strict=True):
                result[batch.queries] = part
        return results

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find the nearest training rows, ordered by distance and then by row number.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or None, default=None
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
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not return_distance:
            return self._collect(X, k, lambda batch: [batch.ids], "n_neighbors")[0]
        return tuple(self._collect(X, k, lambda batch: [batch.distances, batch.ids], "n_neighbors"))

    def __getstate__(self) -> dict[str, Any]:
        """Save parameters, plain arrays and a format number. Indexes are rebuilt on loading."""
        state = {**vars(self), "_format": FORMAT}
        state.pop("_backend", None)
        if (source := state.pop("_source", None)) is not None:
            state["_rows"] = source.rows(0, source.n_rows)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (saved := state.pop("_format")) > FORMAT:
            raise ValueError(
                f"This model was saved in format {saved} by a newer mrknn, and this one reads "
                f"formats up to {FORMAT}. Upgrade mrknn to open it."
            )
        rows = state.pop("_rows", None)
        vars(self).update(state)
        if rows is not None:
            self._hold(rows)
