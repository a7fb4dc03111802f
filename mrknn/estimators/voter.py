"""What the two classifiers share: everything but their parameters and the choice of K."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.multiclass import unique_labels

from mrknn.estimators.predictor import NeighborsPredictor
from mrknn.estimators.targets import (
    ClassWeight,
    encode_outputs,
    plain_targets,
    resolve_class_weight,
)
from mrknn.prediction.accuracy import AccuracyCounter
from mrknn.prediction.labels import recode
from mrknn.prediction.model import Model
from mrknn.prediction.targets import Labels, Question
from mrknn.prediction.weights import Weights


class NeighborsVoter(MultiOutputMixin, ClassifierMixin, NeighborsPredictor):
    """An estimator whose neighbours vote, once for each output."""

    class_weight: ClassWeight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: NDArray[Any], sample_weight: NDArray[np.float64] | None) -> Labels:
        classes, codes = encode_outputs(y, self.n_jobs)
        class_weights = resolve_class_weight(self.class_weight, classes)
        return Labels(classes, codes, class_weights, sample_weight)

    def _adopt(self, model: Model) -> None:
        classes = model.targets.classes
        self.outputs_2d_ = len(classes) > 1
        self.classes_: Any = classes if self.outputs_2d_ else classes[0]
        super()._adopt(model)

    def _predict(self, X: Any, all_k: bool) -> NDArray[Any]:
        outputs = zip(self._model.targets.classes, self._answer(X, all_k)[::2], strict=True)
        labels = [classes.take(winners) for classes, winners in outputs]
        return np.stack(labels, axis=-1) if self.outputs_2d_ else labels[0]

    def _predict_proba(self, X: Any, all_k: bool) -> Any:
        shares = [part if all_k else part[:, 0] for part in self._answer(X, all_k, True)[1::2]]
        return shares if self.outputs_2d_ else shares[0]

    def _truths(self, y: Any) -> list[NDArray[np.int32]]:
        """Return each output's class numbers for some right answers: -1 for an unknown class."""
        labels = check_array(plain_targets(y), ensure_2d=False, dtype=None, input_name="y")
        columns, known = labels.reshape(len(labels), -1).T, self._model.targets.classes
        if len(columns) != len(known):
            raise ValueError(
                f"y has {len(columns)} output(s), but the model predicts {len(known)}."
            )
        truths = list(map(recode, columns, known))
        for column, truth, classes in zip(columns, truths, known, strict=True):
            # An unknown class is just a miss. Labels of another kind get scikit-learn's error.
            for stranger in np.flatnonzero(truth < 0)[:1]:
                unique_labels(column[[stranger]], classes[:1])
        return truths

    def _accuracies(
        self,
        X: Any,
        y: Any,
        question: Question,
        weightings: list[Weights],
        sample_weight: NDArray[np.float64] | None = None,
    ) -> NDArray[np.float64]:
        """Search once, and return accuracies of shape (n_ks, n_weightings)."""
        queries, truths = self._queries(X), self._truths(y)
        check_consistent_length(range(self._model.count(queries)), truths[0], sample_weight)
        counter = AccuracyCounter(truths, sample_weight=sample_weight)
        return self._model.accuracies(queries, counter, question, weightings, self._runtime)[0]

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """Return each query's class: shape (n_queries,), or (n_queries, n_outputs)."""
        return self._fitted()._predict(X, all_k=False)[:, 0]

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return vote shares: shape (n_queries, n_classes), or a list for several outputs."""
        return self._fitted()._predict_proba(X, all_k=False)

    def predict_all_k(self, X: ArrayLike | None) -> NDArray[Any]:
        """Return classes of shape (n_queries, max_k); column j is the prediction for K = j + 1.

        Several outputs add a last axis.
        """
        return self._fitted()._predict(X, all_k=True)

    def predict_proba_all_k(self, X: ArrayLike | None) -> Any:
        """Return shares of shape (n_queries, max_k, n_classes), or a list for several outputs."""
        return self._fitted()._predict_proba(X, all_k=True)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`."""
        return super().score(X, plain_targets(y), sample_weight)

    def score_all_k(
        self, X: ArrayLike | None, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Return the accuracy for each K, in an array of shape (max_k,)."""
        row_weights = None
        if sample_weight is not None:
            row_weights = check_array(
                sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
            ).ravel()
            if row_weights.sum() == 0:
                raise ValueError("Sample weights must not sum to zero.")
        self = self._fitted()
        question = self._question(all_k=True)
        return self._accuracies(X, y, question, [question.weights], row_weights)[:, 0]
