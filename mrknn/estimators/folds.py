"""Score every K on some held-out rows, from one search."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing

from mrknn.backends.engine import Batch
from mrknn.estimators.accuracy import Accuracy
from mrknn.estimators.classifier import MRKNNClassifier
from mrknn.estimators.labels import Codes
from mrknn.estimators.targets import ClassWeight
from mrknn.estimators.weighting import Weights

# Leave-one-out's spread is over this many parts, so that it compares with five-fold validation's.
N_PARTS = 5


class FoldClassifier(MRKNNClassifier):
    """A fold's model. A scorer's questions about the held-out rows are answered from memory."""

    _held_out: Any = ()
    _found: Batch
    _is_training = False

    def _leaves_out(self, X: Any) -> bool:
        return X is None or (X is self._held_out and self._is_training)

    def _answer(
        self, X: Any, all_k: bool, answer: Callable[[Batch, int], list[NDArray[Any]]]
    ) -> list[NDArray[Any]]:
        if X is not self._held_out:
            return super()._answer(X, all_k, answer)
        queries, distances, ids = self._found
        k = self.n_neighbors
        return answer(Batch(queries, distances[:, :k], ids[:, :k]), 1 if all_k else k)

    def full_class_weight(self) -> ClassWeight:
        """Return `class_weight` with every class named, as a fold that lacks one still accepts."""
        if not isinstance(self.class_weight, dict | list):
            return self.class_weight
        outputs = zip(self._classes, self._class_weights, strict=True)
        return [dict(zip(classes.tolist(), weights, strict=True)) for classes, weights in outputs]

    def score_held_out(
        self, X: Any, y: NDArray[Any], max_k: int, weightings: list[Weights], scoring: Any
    ) -> NDArray[np.float64]:
        """Return scores of shape (max_k, n_weightings)."""
        if scoring in (None, "accuracy"):
            return self._accuracies(X, self._truths(y), max_k, weightings)[0]
        (found,) = self._search(X, max_k, at_once=True)[1]
        return self._ask_scorer(X, y, found, weightings, scoring)

    def score_left_out(
        self, X: Any, y: NDArray[Any], max_k: int, weightings: list[Weights], scoring: Any
    ) -> NDArray[np.float64]:
        """Return scores of shape (1 + n_parts, max_k, n_weightings) on the training rows X.

        They are those of the pooled leave-one-out predictions, and then of each part of them.
        """
        parts = _deal(self._codes[0])
        if scoring in (None, "accuracy"):
            return self._accuracies(None, self._codes, max_k, weightings, parts)
        (found,) = self._search(None, max_k, at_once=True)[1]
        self._is_training = True
        scores = [self._ask_scorer(X, y, found, weightings, scoring)]
        for part in range(parts.max() + 1):
            rows: Any = np.flatnonzero(parts == part)
            lists = Batch(rows, found.distances[rows], found.ids[rows])
            # A part that lacks a rare class may have no score, although the whole has one.
            with warnings.catch_warnings(action="ignore"):
                try:
                    queries = _safe_indexing(X, rows)
                    scores.append(self._ask_scorer(queries, y[rows], lists, weightings, scoring))
                except ValueError:
                    scores.append(np.full_like(scores[0], np.nan))
        return np.array(scores)

    def _accuracies(
        self,
        X: Any,
        truths: list[Codes],
        max_k: int,
        weightings: list[Weights],
        parts: NDArray[np.uint8] | None = None,
    ) -> NDArray[np.float64]:
        tallies = [(weights, Accuracy(truths, max_k, parts)) for weights in weightings]
        self._count_hits(X, (max_k, "max_k"), tallies)
        return np.stack([accuracy.scores() for _, accuracy in tallies], axis=-1)

    def _ask_scorer(
        self, X: Any, y: NDArray[Any], found: Batch, weightings: list[Weights], scoring: Any
    ) -> NDArray[np.float64]:
        scorer = check_scoring(self, scoring)
        self._held_out, self._found = X, found
        scores = np.empty((found.ids.shape[1], len(weightings)))
        for rank, choice in np.ndindex(scores.shape):
            self.n_neighbors, self.weights = rank + 1, weightings[choice]
            scores[rank, choice] = scorer(self, X, y)
        return scores


def _deal(codes: Codes) -> NDArray[np.uint8]:
    """Deal rows to parts class by class, like cards, and return each row's part."""
    parts = np.empty(len(codes), np.uint8)
    order = np.argsort(codes, kind="stable")
    for part in range(N_PARTS):
        parts[order[part::N_PARTS]] = part
    return parts
