"""The transformer that fills gaps from the nearest rows."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import validate_data

from mrknn.backends import Backend
from mrknn.estimators.base import NeighborsEstimator
from mrknn.estimators.parameters import check_k, check_option
from mrknn.prediction.imputing import find_gaps, impute
from mrknn.prediction.question import Question
from mrknn.prediction.weights import Weights
from mrknn.search import Metric, Rows

FLOAT_TYPES = np.float64, np.float32, np.float16


class MRKNNImputer(OneToOneFeatureMixin, TransformerMixin, NeighborsEstimator):
    """Fill each missing value with the mean of the nearest training rows that have it.

    It replaces `KNNImputer`. Of rows at the same distance, the earlier is taken.

    Parameters
    ----------
    missing_values : number, None or pandas.NA, default=np.nan
        What marks a gap. None and pandas.NA are read as NaN.
    n_neighbors : int, default=5
    weights : {"uniform", "distance", "tricube", "gaussian"} or callable, default="uniform"
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A function takes two rows and the keyword `missing_values`.
    copy : bool, default=True
        If false, `transform` fills a float array in place.
    add_indicator : bool, default=False
        Whether to append a column of flags for each feature that had gaps in `fit`.
    keep_empty_features : bool, default=False
        Whether features that had no value in `fit` are kept, as zeros.
    backend, n_partitions, n_jobs, verbose
        As for `MRKNNClassifier`.

    Attributes
    ----------
    n_missing_ : ndarray of shape (n_features,)
        Each feature's number of gaps in `fit`.
    means_ : ndarray of shape (n_features,)
        What fills a row that shares no feature with any row that has the missing one.
    indicator_ : MissingIndicator or None

    Examples
    --------
    >>> from mrknn import MRKNNImputer
    >>> MRKNNImputer(n_neighbors=2).fit_transform([[1, 10], [2, None], [3, 20], [9, 90]])[1]
    array([ 2., 15.])
    """

    # Pickles name the class by its public path.
    __module__ = "mrknn"
    algorithm = "auto"

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Weights = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        backend: str | Backend = "threading",
        n_partitions: int | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.backend = backend
        self.n_partitions = n_partitions
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _marker(self) -> float:
        is_number = isinstance(self.missing_values, Real)
        return float(self.missing_values) if is_number else np.nan

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = False, bool(np.isnan(self._marker))
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_k(self.n_neighbors)
        if not callable(self.metric):
            check_option(self.metric, "metric", ("nan_euclidean",))
        marker = self.missing_values
        if not (marker is None or isinstance(marker, Real) or type(marker).__name__ == "NAType"):
            raise TypeError(f"missing_values must be a number, None or pandas.NA. Got {marker!r}.")
        for name in "copy", "add_indicator", "keep_empty_features":
            check_scalar(getattr(self, name), name, (bool, np.bool_))

    def _named_metric(self, rows: Rows | None = None) -> Metric:
        params = {"missing_values": self._marker} if callable(self.metric) else None
        return Metric.named(self.metric, params=params)

    def _read(self, X: Any, **checks: Any) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[Any]]:
        """Return X as floats, its gaps, and its rows with the gaps as the metric reads them."""
        takes_nan = bool(np.isnan(self._marker))
        finite = "allow-nan" if takes_nan else True
        table = validate_data(self, X, dtype=FLOAT_TYPES, ensure_all_finite=finite, **checks)
        gaps = find_gaps(table, self._marker)
        if takes_nan:
            return table, gaps, table
        mark = np.float64(self._marker if callable(self.metric) else np.nan)
        return table, gaps, np.where(gaps, mark, table)

    def _as_queries(self, X: Any) -> Rows:
        return self._read(X, reset=False)[2]

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Keep a copy of the training rows. `y` is ignored."""
        with self._refitting() as draft:
            draft._check_parameters()
            table, gaps, rows = draft._read(X)
            draft.n_missing_ = gaps.sum(axis=0)
            sums = np.ascontiguousarray(table).sum(axis=0, dtype=np.float64, where=~gaps)
            draft.means_ = sums / np.maximum(len(table) - draft.n_missing_, 1)
            draft._fit_rows(rows)
        return self

    @property
    def _is_kept(self) -> NDArray[np.bool_]:
        return (self.n_missing_ < self.n_samples_fit_) | self.keep_empty_features

    @property
    def indicator_(self) -> MissingIndicator | None:
        """What marks the features that had gaps in `fit`, with `add_indicator`."""
        marker = self._marker
        row = np.where(self.n_missing_ > 0, marker, marker == 0)
        indicator = MissingIndicator(missing_values=marker, error_on_new=False)
        return indicator.fit([row]) if self.add_indicator else None

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """Return X with its gaps filled."""
        self = self._fitted()
        table, gaps, rows = self._read(X, reset=False, copy=self.copy, force_writeable=True)
        queries = self._model.checked(rows.copy() if rows is table else rows, self.n_jobs)
        np.copyto(table, self.means_, "same_kind", gaps | (self.n_missing_ == self.n_samples_fit_))
        question = Question(check_k(self.n_neighbors), weights=self.weights)
        impute(self._model, queries, self.n_missing_, question, self._runtime, table)
        table = table if self._is_kept.all() else table[:, self._is_kept]
        return np.hstack([table, gaps[:, self.n_missing_ > 0]]) if self.add_indicator else table

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return the names of the columns that `transform` gives."""
        names = super().get_feature_names_out(input_features)
        flagged = names[(self.n_missing_ > 0) & self.add_indicator]
        flags = [f"missingindicator_{name}" for name in flagged]
        return np.array([*names[self._is_kept], *flags], object)
