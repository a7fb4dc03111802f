"""Score every K on some held-out rows, from one search."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing

from mrknn.backends.engine import Batch
from mrknn.estimators.classifier import MRKNNClassifier
from mrknn.estimators.targets import ClassWeight
from mrknn.prediction.batches import as_one
from mrknn.prediction.leave_one_out import deal
from mrknn.prediction.targets import Question
from mrknn.prediction.weights import Weights
from mrknn.search import Rows
from mrknn.search.topk.lists import Lists


class FoldClassifier(MRKNNClassifier):
    """A fold's model. A scorer's questions about the held-out rows are answered from memory."""

    _held_out: Any
    _found: Batch
    _is_training = False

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
        question, (queries, lists) = self._question(all_k, shares), self._found
        batch = Batch(queries, Lists(lists.distances[:, : question.k], lists.ids[:, : question.k]))
        return self._model.targets.answer(batch, question, self._is_training, self.n_jobs)

    def _search(self, X: Any, k: int) -> Batch:
        model, queries = self._model, self._queries(X)
        return as_one(model.count(queries), model.search(queries, Question(k), self._runtime))

    def full_class_weight(self) -> ClassWeight:
        """Return `class_weight` with every class named, as a fold that lacks one still accepts."""
        if not isinstance(self.class_weight, dict | list):
            return self.class_weight
        outputs = zip(self._model.targets.classes, self._model.targets.class_weights, strict=True)
        return [dict(zip(classes.tolist(), weights, strict=True)) for classes, weights in outputs]

    def score_held_out(
        self, X: Any, y: NDArray[Any], max_k: int, weightings: list[Weights], scoring: Any
    ) -> NDArray[np.float64]:
        """Return scores of shape (max_k, n_weightings)."""
        if scoring in (None, "accuracy"):
            return self._accuracies(X, y, Question(max_k), weightings)
        return self._ask_scorer(X, y, self._search(X, max_k), weightings, scoring)

    def score_left_out(
        self, X: Any, y: NDArray[Any], max_k: int, weightings: list[Weights], scoring: Any
    ) -> NDArray[np.float64]:
        """Return scores of shape (1 + n_parts, max_k, n_weightings) on the training rows X.

        They are those of the pooled leave-one-out predictions, and then of each part of them.
        """
        if scoring in (None, "accuracy"):
            return self._model.accuracies(None, None, Question(max_k), weightings, self._runtime)
        found, parts = self._search(None, max_k), deal(self._model.targets.codes[0])
        self._is_training = True
        scores = [self._ask_scorer(X, y, found, weightings, scoring)]
        for part in range(parts.max() + 1):
            rows: Any = np.flatnonzero(parts == part)
            lists = Batch(rows, found.lists.of(rows))
            # A part that lacks a rare class may have no score, although the whole has one.
            with warnings.catch_warnings(action="ignore"):
                try:
                    queries = _safe_indexing(X, rows)
                    scores.append(self._ask_scorer(queries, y[rows], lists, weightings, scoring))
                except ValueError:
                    scores.append(np.full_like(scores[0], np.nan))
        return np.array(scores)

    def _ask_scorer(
        self, X: Any, y: NDArray[Any], found: Batch, weightings: list[Weights], scoring: Any
    ) -> NDArray[np.float64]:
        scorer = check_scoring(self, scoring)
        self._held_out, self._found = X, found
        scores = np.empty((found.lists.ids.shape[1], len(weightings)))
        for rank, choice in np.ndindex(scores.shape):
            self.n_neighbors, self.weights = rank + 1, weightings[choice]
            scores[rank, choice] = scorer(self, X, y)
        return scores
