"""What classifiers and regressors share: reading tables, and answering every K from one search."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import validate_data

from mrknn.estimators.base import ARRAY_CHECKS, NeighborsEstimator
from mrknn.estimators.inputs import (
    FeatureWeights,
    check_feature_weights,
    check_sample_weight,
    explain_table,
)
from mrknn.estimators.parameters import check_k, check_option
from mrknn.estimators.targets import plain_targets
from mrknn.prediction.model import Model
from mrknn.prediction.targets import Labels, Question
from mrknn.prediction.weights import Weights
from mrknn.search import Metric, Rows
from mrknn.tables.encode.encoder import Encoder, Summary
from mrknn.tables.encode.frames import Table, column_names, read_table

# These metrics take parameters from the rows, so they are resolved once those are encoded.
ESTIMATED_METRICS = ("seuclidean", "mahalanobis")


class NeighborsPredictor(NeighborsEstimator):
    """An estimator that predicts from its neighbours' targets."""

    max_k: int | None
    weights: Weights
    ties: str
    scale: str | None
    feature_weights: FeatureWeights

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.scale is not None:
            tags.input_tags.allow_nan = tags.input_tags.string = True
            tags.input_tags.sparse = False
        return tags

    @property
    def _sees_input(self) -> bool:
        """Whether the model is given X's own columns, and not a transformer's."""
        return True

    def _targets(self, y: NDArray[Any], sample_weight: NDArray[np.float64] | None) -> Any:
        """Return the `Labels` or `Values` of a checked y."""
        raise NotImplementedError

    def _fit_targets(self, X: Any, y: Any, sample_weight: Any) -> tuple[Table | Rows, NDArray[Any]]:
        """Fit, and return X and y as they were checked."""
        data, y = self._read_training(X, plain_targets(y))
        targets = self._targets(y, check_sample_weight(sample_weight, len(y)))
        if self.scale is None and self.feature_weights is None:
            self._fit_rows(data, targets)
        else:
            encoder = self._fit_encoder(data, column_names(X), targets)
            self._fit_rows(encoder.transform(data), targets, encoder)
        return data, y

    def _read_training(self, X: Any, y: Any) -> tuple[Table | Rows, NDArray[Any]]:
        if self.scale is None:
            try:
                return self._validate_training(X, y, multi_output=True)
            except (TypeError, ValueError) as error:
                raise explain_table(X, error) from error.__cause__
        self._check_parameters()
        y = validate_data(self, y=y, multi_output=True)
        table = read_table(X)
        check_consistent_length(table, y)
        return table, y

    def _fit_encoder(self, data: Table | Rows, names: list[str] | None, targets: Any) -> Encoder:
        is_estimated = isinstance(self.metric, str) and self.metric in ESTIMATED_METRICS
        metric = Metric(self.metric) if is_estimated else self._named_metric()
        if metric.name in ("precomputed", "haversine"):
            raise ValueError(f"metric={metric.name!r} takes neither scale nor feature_weights.")
        votes = targets.sample_weight
        voters = None if votes is None or votes.all() else np.flatnonzero(votes)
        if isinstance(data, Table):
            encoder = Encoder.of(
                Summary.of(data if voters is None else data[voters], str(self.scale)), metric
            )
        else:
            encoder = Encoder.of_rows(data, names, metric)
        if self.feature_weights is None:
            return encoder
        if is_estimated or metric.definition.ratio:
            raise ValueError(f"feature_weights would have no effect under metric={self.metric!r}.")
        if not isinstance(self.feature_weights, str):
            weights = check_feature_weights(self.feature_weights, encoder.columns)
            return replace(encoder, weights=weights)
        check_option(self.feature_weights, "feature_weights", ("auto",))
        # Its trees and its optimiser take longer to import than most fits take.
        from mrknn.estimators.relevance import choose_sample, learn_weights

        voters = np.arange(data.shape[0]) if voters is None else voters
        ids = voters[choose_sample(len(voters), encoder)]
        known = np.column_stack(targets.codes) if isinstance(targets, Labels) else targets.values
        return learn_weights(encoder, encoder.transform(data[ids]), known[ids], metric, self.n_jobs)

    def _adopt(self, model: Model) -> None:
        encoder = model.encoder
        self.feature_weights_ = None
        if encoder is not None and encoder.weights is not None:
            self.feature_weights_ = encoder.weights.copy()
        if encoder is not None and encoder.scale is not None and self._sees_input:
            names = [column.name for column in encoder.columns]
            self._name_features(len(names), None if names[0] is None else names)
        super()._adopt(model)
        if encoder is not None and encoder.is_raw:
            # These belong to the encoder, which gives them again when a pickle is loaded.
            self.effective_metric_params_.pop("scales", None)
            self.effective_metric_params_.pop("categorical", None)

    def _as_queries(self, X: Any) -> Rows:
        encoder = self._model.encoder
        if encoder is None or encoder.scale is None:
            X = super()._as_queries(X) if self._sees_input else check_array(X, **ARRAY_CHECKS)
        return X if encoder is None else encoder.transform(X)

    def _question(self, all_k: bool, shares: bool = False) -> Question:
        name = "max_k" if all_k and self.max_k is not None else "n_neighbors"
        k = check_k(getattr(self, name), name)
        return Question(k, 1 if all_k else k, self.weights, shares, name, self.ties)

    def _answer(self, X: Any, all_k: bool, shares: bool = False) -> list[NDArray[Any]]:
        return self._model.answer(self._queries(X), self._question(all_k, shares), self._runtime)
