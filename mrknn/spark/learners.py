"""The `pyspark.ml` estimators."""

from collections.abc import Iterator, Sequence
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import types

from mrknn.search import Metric
from mrknn.spark import folders
from mrknn.spark.census import Roles, take_census
from mrknn.spark.features import Features
from mrknn.spark.models import (
    NeighborsModel,
    SparkMRKNNClassifierModel,
    SparkMRKNNRegressorModel,
)
from mrknn.spark.params import QUESTION, SEARCH, NeighborsParams, VoteParams
from mrknn.spark.records import Frame
from mrknn.spark.storage import store_model

LABEL_TYPES = (
    types.StringType,
    types.BooleanType,
    types.IntegralType,
    types.FloatType,
    types.DoubleType,
)


class NeighborsLearner(NeighborsParams, Estimator, DefaultParamsReadable, DefaultParamsWritable):
    """What the two estimators share."""

    _model_class: type[NeighborsModel]

    def _metric(self) -> Metric:
        metric = Metric.named(*self._values("metric", "p", "metric_params").values())
        if metric.is_precomputed:
            raise ValueError("metric='precomputed' cannot be used on a DataFrame.")
        if metric.name == "haversine" and self.getOrDefault("scale"):
            raise ValueError("metric='haversine' takes no scale.")
        return metric

    def _fit(self, dataset: Frame) -> Any:
        get, metric = self.getOrDefault, self._metric()
        features, has_classes = (
            Features.of(dataset, get("features_col")),
            self.hasParam("class_weight"),
        )
        roles = Roles(features, get("label_col"), has_classes, get("weight_col"))
        frame = roles.select(dataset)
        if not isinstance(kind := frame.schema[roles.label].dataType, LABEL_TYPES) and has_classes:
            raise ValueError(
                f"Labels must be strings, whole numbers or booleans, not {kind.simpleString()}."
            )
        folders.check_shared(frame.sparkSession, get("shared_folder"))
        folder = folders.new_folder(get("shared_folder"))
        try:
            census = take_census(frame, roles, get("scale"), folder)
            fitted: dict[str, Any] = {"n_features_in_": min(census.widths)}
            if not features.is_array and census.widths == {len(features.names)}:
                fitted["feature_names_in_"] = np.array(features.names, object)
            settings = {
                "estimator": self._model_class.estimator_name,
                "parameters": self._values(*QUESTION, *SEARCH, "class_weight"),
                "fitted": fitted,
            }
            store_model(frame, roles, census, metric, settings, folder)
        except BaseException:
            folders.remove(folder)
            raise
        return self._copyValues(self._model_class.open(folder)._resetUid(self.uid))

    def fitMultiple(self, dataset: Frame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Return a model for each map. Those that differ only in K, weights or ties share a fit."""
        stages, lock = [self.copy(params) for params in paramMaps], Lock()
        names = [param.name for param in self.params if param.name not in QUESTION]
        fits = [stage._values(*names) for stage in stages]
        fit = cache(lambda number: stages[number].fit(dataset))

        def model_of(number: int) -> tuple[int, Any]:
            with lock:
                model = fit(fits.index(fits[number]))
            return number, model.copy().setParams(**stages[number]._values(*QUESTION))

        # Unlike a generator, this may be advanced by several threads at once.
        return map(model_of, range(len(stages)))


class SparkMRKNNClassifier(VoteParams, NeighborsLearner):
    """Exact k-nearest-neighbour classification of DataFrames.

    `fit(train).transform(test)` adds `prediction`, `probability` and, with `max_k`, `predictions`.

    Parameters
    ----------
    n_neighbors, max_k, weights, ties, scale, metric, p, metric_params, algorithm
        As for `MRKNNClassifier`, except that none can be a function.
    class_weight : "balanced", default=None
    features_col : list of str or str, default="features"
        The columns of a table, or one column of vectors or arrays.
    label_col : str, default="label"
    weight_col : str, default=None
        A column that multiplies each training row's vote.
    prediction_col, probability_col, predictions_col : str
        The names of the new columns. One that is "" is left out.
    n_partitions : int, default=None
        With more than 1, each query is sent to the partitions near it. None does that only for
        more than 1 GiB of rows.
    shared_folder : str, default=None
        Where the model is kept, in a private folder of its own. On a cluster it is needed, and the
        driver and every executor must have it mounted.
    """

    __module__ = "mrknn.spark"
    _model_class = SparkMRKNNClassifierModel


class SparkMRKNNRegressor(NeighborsLearner):
    """Exact k-nearest-neighbour regression of DataFrames.

    The parameters are `SparkMRKNNClassifier`'s, without `class_weight` and `probability_col`.
    """

    __module__ = "mrknn.spark"
    _model_class = SparkMRKNNRegressorModel
