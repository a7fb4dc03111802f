"""What the two CV estimators share: scoring every K on each fold, and taking the best."""

from collections.abc import Iterable
from typing import Any, Self

import joblib
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import validate_data

from mrknn.estimators.parameters import check_k
from mrknn.estimators.predictor import NeighborsPredictor
from mrknn.estimators.targets import plain_targets
from mrknn.estimators.tuning.folds import Fold, Grid, HeldOut, take
from mrknn.prediction.ranking import rank_scores
from mrknn.prediction.targets import Question
from mrknn.prediction.weights import Weights, check_weights
from mrknn.search import Rows

TUNING_PARAMETERS = ("max_k", "cv", "scoring", "scaler", "weights")


def _fit_scaler(scaler: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Return a fitted copy of a scaler and the training rows that it makes, as a pipeline does."""
    scaler = clone(scaler)
    if hasattr(scaler, "fit_transform"):
        return scaler, scaler.fit_transform(X, y)
    return scaler, scaler.fit(X, y).transform(X)


class NeighborsTuner(NeighborsPredictor):
    """An estimator that chooses its K and its weighting."""

    # With metadata routing, groups come unasked: without them a splitter fails or leaks.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    cv: Any
    scoring: Any
    scaler: Any
    scaler_: Any
    _fold_class: type[Fold]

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
        return Question(k, 1 if all_k else k, self.weights_, shares, ties=self.ties)

    def _as_queries(self, X: Any) -> Rows:
        return super()._as_queries(X if self.scaler_ is None else self.scaler_.transform(X))

    @property
    def _sees_input(self) -> bool:
        return self.scaler_ is None

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Score every K, choose one, and keep a copy of the training rows and their targets.

        Parameters
        ----------
        X : {array-like, sparse matrix, table} of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        groups : array-like of shape (n_rows,), default=None
            For a splitter that keeps groups together.
        sample_weight : array-like of shape (n_rows,), default=None
            A factor on each row's vote, and on its part in a score.
        """
        with self._refitting() as draft:
            draft._tune(X, plain_targets(y), groups, sample_weight)
        return self

    def _tune(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> None:
        grid = self._check_tuning(groups)
        self.scaler_, scaled = (None, X) if self.scaler is None else _fit_scaler(self.scaler, X, y)
        whole = self._fold_model()
        data, y = whole._fit_targets(scaled, y, sample_weight)
        model, y = whole._model, y.reshape(-1) if y.size == len(y) and is_classifier(self) else y
        # A scorer of the user's own is given the table, whose columns it may read.
        is_table = hasattr(scaled, "columns") or self.scale is not None
        if callable(self.scoring) and is_table and self.metric != "precomputed":
            data = scaled
        if self.cv is None and model.source.n_rows < 2:
            raise ValueError("Leave-one-out needs two rows or more, but n_samples = 1.")
        if self.cv is None and not self._learns_from_targets(X, y, scaled):
            self.n_splits_, self.max_k_ = len(y), min(grid.max_k, model.source.n_rows - 1)
            rows = HeldOut(data, y, model.targets.sample_weight)
            scores = whole.score_left_out(rows, grid._replace(max_k=self.max_k_))
            self._choose(grid.weightings, scores[0], scores[1:].std(axis=0))
        else:
            table = data if self.scaler is None else indexable(X)[0]
            cv = PredefinedSplit(whole.parts()) if self.cv is None else self.cv
            splits = check_cv(cv, y, classifier=is_classifier(self)).split(table, y, groups)
            scores = self._score_folds(whole, table, y, splits, grid)
            self._choose(grid.weightings, scores.mean(axis=0), scores.std(axis=0))
            for split, found in enumerate(scores):
                self.cv_results_[f"split{split}_test_score"] = found.ravel()
        validate_data(self, X, skip_check_array=True)
        self._backend = whole._backend
        self._adopt(model)

    def _check_tuning(self, groups: Any) -> Grid:
        """Check the parameters that the plain estimators lack."""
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
        given: Any = self.weights
        weightings = list(given) if isinstance(given, list | tuple) and len(given) else [given]
        for weights in weightings:
            check_weights(weights)
        return Grid(check_k(self.max_k, "max_k"), weightings, self.scoring)

    def _learns_from_targets(self, X: Any, y: NDArray[Any], scaled: Any) -> bool:
        """Whether the rows depend on y. No tag says so of every scaler, so it is tried."""
        if isinstance(self.feature_weights, str):
            return True
        if self.scaler is None:
            return False
        again = _fit_scaler(self.scaler, X, np.random.default_rng(0).permutation(y))[1]
        return bool(joblib.hash(again) != joblib.hash(scaled))

    def _fold_model(self) -> Fold:
        shared = self.get_params(deep=False).items()
        return self._fold_class(
            **{key: value for key, value in shared if key not in TUNING_PARAMETERS}
        )

    def _score_folds(
        self, whole: Fold, X: Any, y: NDArray[Any], splits: Iterable[Any], grid: Grid
    ) -> NDArray[np.float64]:
        """Return scores of shape (n_splits, max_k_, n_weightings)."""
        targets, parameters = whole.for_folds(y, self.scoring)
        model, scores = self._fold_model().set_params(**parameters), []
        if self.scaler is None and not isinstance(self.feature_weights, str):
            # Checked rows have lost the names that weights may go by.
            model.feature_weights = whole.feature_weights_
        weights = whole._model.targets.sample_weight
        for train, test in splits:
            rows, queries = take(X, train), take(X, test)
            if self.metric == "precomputed":
                rows, queries = rows[:, train], queries[:, train]
            if self.scaler is not None:
                scaler, rows = _fit_scaler(self.scaler, rows, y[train])
                queries = scaler.transform(queries)
            model.fit(rows, targets[train], take(weights, train))
            grid = grid._replace(max_k=min(grid.max_k, model._model.source.n_rows))
            held_out = HeldOut(queries, targets[test], take(weights, test))
            scores.append(model.score_held_out(held_out, grid))
        if not scores:
            raise ValueError("cv gave no splits. Was it an iterator that has been used already?")
        self.n_splits_, self.max_k_ = len(scores), grid.max_k
        return np.array([found[: grid.max_k] for found in scores])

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
