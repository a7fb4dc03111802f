"""Score every K on some held-out rows, from one search."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing

from mrknn.estimators.classifier import MRKNNClassifier
from mrknn.estimators.predictor import NeighborsPredictor
from mrknn.estimators.regressor import MRKNNRegressor
from mrknn.prediction.accuracy import AccuracyCounter
from mrknn.prediction.batches import Batch
from mrknn.prediction.leave_one_out import deal
from mrknn.prediction.targets import Question
from mrknn.prediction.weights import Weights
from mrknn.search import Rows
from mrknn.tables.encode.frames import Table

# Scorers that give the same for class numbers as for labels, which they would sort at every call.
LABEL_BLIND_STARTS = "balanced_accuracy", "matthews", "neg_log_loss", "roc_auc", "top_k"
LABEL_BLIND_ENDS = "_macro", "_micro", "_weighted"


class Grid(NamedTuple):
    """What is scored: each K up to `max_k` under each weighting."""

    max_k: int
    weightings: list[Weights]
    scoring: Any


def take(X: Any, rows: NDArray[np.intp]) -> Any:
    """Return some rows of any table or array. None stays None."""
    return X[rows] if isinstance(X, Table) else None if X is None else _safe_indexing(X, rows)


class HeldOut(NamedTuple):
    """Rows to be scored on."""

    X: Any
    y: NDArray[Any]
    sample_weight: NDArray[np.float64] | None


class Fold(NeighborsPredictor):
    """A fold's model. A scorer's questions about the held-out rows are answered from memory."""

    _held_out: Any
    _found: Batch
    _kept: tuple[Question, list[NDArray[Any]]] | None
    _is_training = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit in place: no other thread sees a fold."""
        self._fit_targets(X, y, sample_weight)
        return self

    def parts(self) -> NDArray[np.uint8]:
        """Return the part of each training row, among five that are alike in their targets."""
        raise NotImplementedError

    def for_folds(self, y: NDArray[Any], scoring: Any) -> tuple[NDArray[Any], dict[str, Any]]:
        """Return the targets that folds of these training rows should have, and any parameters."""
        return y, {}

    def _queries(self, X: Any) -> Rows | None:
        if self._is_training:
            raise ValueError(
                "In leave-one-out, a scorer may only predict from the very X that it was given: in "
                "any other search, rows would find themselves. Use folds, such as cv=5."
            )
        return super()._queries(X)

    def _answer(self, X: Any, all_k: bool, shares: bool = False) -> list[NDArray[Any]]:
        if X is not self._held_out:
            return super()._answer(X, all_k, shares)
        question, max_k = self._question(all_k, shares), self._found.hits.lists.ids.shape[1]
        # One pass predicts for every K. Shares for every K would take too much memory.
        if shares or question.k > max_k:
            return self._model.answer_found(self._found, question, self._runtime)
        every = question._replace(k=max_k, first_k=1)
        if self._kept is None or self._kept[0] != every:
            self._kept = every, self._model.answer_found(self._found, every, self._runtime)
        return [part[:, question.first_k - 1 : question.k].copy() for part in self._kept[1]]

    def _search(self, X: Any, k: int) -> Batch:
        return self._model.search(self._queries(X), Question(k, ties=self.ties), self._runtime)

    def score_held_out(self, rows: HeldOut, grid: Grid) -> NDArray[np.float64]:
        """Return scores of shape (max_k, n_weightings)."""
        return self._ask_scorer(rows, self._search(rows.X, grid.max_k), grid)

    def score_left_out(self, rows: HeldOut, grid: Grid) -> NDArray[np.float64]:
        """Return scores of shape (1 + n_parts, max_k, n_weightings) on the training rows.

        They are those of the pooled leave-one-out predictions, and then of each part of them.
        """
        found, parts = self._search(None, grid.max_k), self.parts()
        self._is_training = True
        scores = [self._ask_scorer(rows, found, grid)]
        for part in range(parts.max() + 1):
            ids = np.flatnonzero(parts == part)
            # A part that lacks a rare class may have no score, although the whole has one.
            with warnings.catch_warnings(action="ignore"):
                try:
                    some = HeldOut(*(take(field, ids) for field in rows))
                    scores.append(self._ask_scorer(some, found.take(ids), grid))
                except ValueError:
                    scores.append(np.full_like(scores[0], np.nan))
        return np.array(scores)

    def _ask_scorer(self, rows: HeldOut, found: Batch, grid: Grid) -> NDArray[np.float64]:
        scorer = check_scoring(self, grid.scoring)
        self._held_out, self._found, self._kept = rows.X, found, None
        weighing = {} if rows.sample_weight is None else {"sample_weight": rows.sample_weight}
        scores = np.empty((grid.max_k, len(grid.weightings)))
        for choice, rank in np.ndindex(scores.T.shape):
            self.n_neighbors, self.weights = rank + 1, grid.weightings[choice]
            scores[rank, choice] = scorer(self, rows.X, rows.y, **weighing)
        return scores


class FoldRegressor(Fold, MRKNNRegressor):
    """A fold's regressor."""

    def parts(self) -> NDArray[np.uint8]:
        values = self._model.targets.values
        return deal(values.reshape(len(values), -1)[:, 0])


class FoldClassifier(Fold, MRKNNClassifier):
    """A fold's classifier. It counts accuracy itself, and gives scorers class numbers if it may."""

    def parts(self) -> NDArray[np.uint8]:
        return deal(self._model.targets.codes[0])

    def _may_number(self, scoring: Any) -> bool:
        if self.outputs_2d_ or not isinstance(scoring, str):
            return False
        return scoring.startswith(LABEL_BLIND_STARTS) or scoring.endswith(LABEL_BLIND_ENDS)

    def for_folds(self, y: NDArray[Any], scoring: Any) -> tuple[NDArray[Any], dict[str, Any]]:
        labels = self._model.targets
        classes = labels.classes
        if self._may_number(scoring):
            y, classes = labels.codes[0], [np.arange(len(self.classes_))]
        if not isinstance(self.class_weight, dict | list):
            return y, {}
        # With every class named, a fold that lacks one still accepts the weights.
        outputs = zip(classes, labels.class_weights, strict=True)
        tables = [dict(zip(names.tolist(), weights, strict=True)) for names, weights in outputs]
        return y, {"class_weight": tables}

    def score_held_out(self, rows: HeldOut, grid: Grid) -> NDArray[np.float64]:
        if grid.scoring in (None, "accuracy"):
            question = Question(grid.max_k, ties=self.ties)
            return self._accuracies(rows.X, rows.y, question, grid.weightings, rows.sample_weight)
        return super().score_held_out(rows, grid)

    def score_left_out(self, rows: HeldOut, grid: Grid) -> NDArray[np.float64]:
        model = self._model
        if grid.scoring in (None, "accuracy"):
            question = Question(grid.max_k, ties=self.ties)
            counter = AccuracyCounter(model.targets.codes, self.parts(), rows.sample_weight)
            # A part may have no weight, and so no score.
            with np.errstate(invalid="ignore"):
                return model.accuracies(None, counter, question, grid.weightings, self._runtime)
        if self._may_number(grid.scoring):
            numbers = replace(model.targets, classes=[np.arange(len(self.classes_))])
            self._adopt(replace(model, targets=numbers))
            rows = rows._replace(y=numbers.codes[0])
        return super().score_left_out(rows, grid)
