"""The classifier that chooses its own K."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, _safe_indexing, check_array, get_tags, indexable
from sklearn.utils.validation import validate_data

from mrknn.backends import Backend
from mrknn.estimators.base import ARRAY_CHECKS
from mrknn.estimators.folds import FoldClassifier
from mrknn.estimators.parameters import check_k
from mrknn.estimators.targets import ClassWeight
from mrknn.estimators.voter import NeighborsVoter
from mrknn.prediction.ranking import rank_scores
from mrknn.prediction.targets import Question
from mrknn.prediction.weights import Weights, check_weights
from mrknn.search import Rows

TUNING_PARAMETERS = ("max_k", "cv", "scoring", "scaler", "weights")


class MRKNNClassifierCV(NeighborsVoter):
    """A k-nearest-neighbour classifier that scores every K from one search for each fold.

    It takes the best K, the smallest on a tie, and then predicts as `MRKNNClassifier` does.

    Parameters
    ----------
    max_k : int, default=30
        The largest K to try. It is capped by the smallest training fold.
    cv : int, splitter, iterable of (train, test) or None, default=None
        None is leave-one-out, from a single search. An int means that many stratified folds.
    scoring : str, callable or None, default=None
        Any scikit-learn scorer. None is accuracy.
    weights : {"uniform", "distance"}, callable or a list of them, default="uniform"
        Each is scored for every K. A tie goes to the earlier one.
    scaler : transformer, default=None
        Fitted, without labels, to each fold's training rows, and applied to that fold. The final
        model and leave-one-out use one that is fitted to all rows.
    class_weight, metric, p, metric_params, algorithm, leaf_size
        As for `MRKNNClassifier`. Balanced weights come from each fold's training rows.
    backend, n_partitions, n_jobs, verbose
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

    def __init__(
        self,
        max_k: int = 30,
        *,
        cv: Any = None,
        scoring: Any = None,
        weights: Weights | Sequence[Weights] = "uniform",
        scaler: Any = None,
        class_weight: ClassWeight = None,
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
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.backend = backend
        self.n_partitions = n_partitions
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.scaler is not None:
            tags.input_tags = get_tags(self.scaler).input_tags
        return tags

    @property
    def _k(self) -> int:
        return self.n_neighbors_

    def _question(self, all_k: bool, shares: bool = False) -> Question:
        k = self.max_k_ if all_k else self.n_neighbors_
        return Question(k, 1 if all_k else k, self.weights_, shares)

    def _as_queries(self, X: Any) -> Rows:
        if self.scaler_ is None:
            return super()._as_queries(X)
        return check_array(self.scaler_.transform(X), **ARRAY_CHECKS)

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Score every K, choose one, and keep a copy of the training rows and their labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        groups : array-like of shape (n_rows,), default=None
            For a splitter that keeps groups together.
        """
        with self._refitting() as draft:
            draft._tune(X, y, groups)
        return self

    def _tune(self, X: Any, y: Any, groups: Any) -> None:
        weightings = self._check_tuning(groups)
        self.scaler_ = None if self.scaler is None else clone(self.scaler).fit(X)
        scaled = X if self.scaler_ is None else self.scaler_.transform(X)
        whole = self._fold_model()
        rows, labels = whole._fit_labelled(scaled, y)
        validate_data(self, X, skip_check_array=True)
        # A scorer of the user's own may read a data frame's columns.
        if callable(self.scoring) and hasattr(scaled, "columns") and self.metric != "precomputed":
            rows = scaled
        if self.cv is None:
            self.n_splits_, self.max_k_ = len(labels), min(self._k_limit, len(labels) - 1)
            if not self.max_k_:
                raise ValueError("Leave-one-out needs two rows or more, but n_samples = 1.")
            scores = whole.score_left_out(rows, labels, self.max_k_, weightings, self.scoring)
            self._choose(weightings, scores[0], scores[1:].std(axis=0))
        else:
            table = rows if self.scaler is None else indexable(X)[0]
            scores = self._score_folds(whole, table, labels, groups, weightings)
            self._choose(weightings, scores.mean(axis=0), scores.std(axis=0))
            for split, found in enumerate(scores):
                self.cv_results_[f"split{split}_test_score"] = found.ravel()
        self._backend = whole._backend
        self._adopt(whole._model)

    def _check_tuning(self, groups: Any) -> list[Weights]:
        """Check the parameters that the plain classifier lacks, and return the weightings."""
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one scorer, or None. Got {self.scoring!r} instead.")
        check_scoring(self, self.scoring)
        if self.cv is None and groups is not None:
            raise ValueError(
                "Leave-one-out would ignore groups. Pass a splitter that uses them, such as "
                "cv=GroupKFold()."
            )
        if self.scaler is not None and self.metric == "precomputed":
            raise ValueError("Precomputed distances cannot have a scaler.")
        is_list = isinstance(self.weights, list | tuple) and len(self.weights) > 0
        weightings = list(self.weights) if is_list else [self.weights]
        for weights in weightings:
            check_weights(weights)
        return weightings

    @property
    def _k_limit(self) -> int:
        return check_k(self.max_k, "max_k")

    def _fold_model(self) -> FoldClassifier:
        shared = self.get_params(deep=False).items()
        return FoldClassifier(
            **{key: value for key, value in shared if key not in TUNING_PARAMETERS}
        )

    def _score_folds(
        self,
        whole: FoldClassifier,
        X: Any,
        labels: NDArray[Any],
        groups: Any,
        weightings: list[Weights],
    ) -> NDArray[np.float64]:
        """Return scores of shape (n_splits, max_k_, n_weightings)."""
        splitter = check_cv(self.cv, labels, classifier=True)
        max_k, scores, model = self._k_limit, [], self._fold_model()
        model.class_weight = whole.full_class_weight()
        for train, test in splitter.split(X, labels, groups):
            rows, queries = _safe_indexing(X, train), _safe_indexing(X, test)
            if self.metric == "precomputed":
                rows, queries = rows[:, train], queries[:, train]
            if self.scaler is not None:
                scaler = clone(self.scaler).fit(rows)
                rows, queries = scaler.transform(rows), scaler.transform(queries)
            max_k = min(max_k, model.fit(rows, labels[train]).n_samples_fit_)
            scores.append(
                model.score_held_out(queries, labels[test], max_k, weightings, self.scoring)
            )
        if not scores:
            raise ValueError("cv gave no splits. Was it an iterator that has been used already?")
        self.n_splits_, self.max_k_ = len(scores), max_k
        return np.array([found[:max_k] for found in scores])

    def _choose(
        self, weightings: list[Weights], means: NDArray[np.float64], spreads: NDArray[np.float64]
    ) -> None:
        means = means.ravel()
        if np.isnan(means).all():
            raise ValueError("The scorer gave NaN for every K, so none can be chosen.")
        ranks = rank_scores(means)
        params: list[dict[str, Any]] = [
            {"n_neighbors": k, "weights": weights}
            for k in range(1, self.max_k_ + 1)
            for weights in weightings
        ]
        self.cv_results_: dict[str, Any] = {
            "params": params,
            "param_n_neighbors": np.array([choice["n_neighbors"] for choice in params]),
            "param_weights": np.array([choice["weights"] for choice in params], object),
            "mean_test_score": means,
            "std_test_score": spreads.ravel(),
            "rank_test_score": ranks,
        }
        self.best_index_ = int(ranks.argmin())
        self.best_score_ = float(means[self.best_index_])
        self.n_neighbors_: int = params[self.best_index_]["n_neighbors"]
        self.weights_: Weights = params[self.best_index_]["weights"]
