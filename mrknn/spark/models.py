"""The fitted stages: a stored model, and what to ask it."""

import os
import shutil
from pathlib import Path
from typing import Any, Self

from pyspark.ml import Model as SparkModel
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.util import DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import ArrayType, DataType, DoubleType, StructField, StructType

from mrknn.filesystems import LOCAL_URI, is_remote
from mrknn.prediction.model import Model
from mrknn.prediction.question import Question
from mrknn.prediction.storing import Place, Settings, open_model, save_model
from mrknn.prediction.targets import Labels
from mrknn.spark import folders
from mrknn.spark.answering import Inquiry, answer_replicated, predicted_values
from mrknn.spark.features import Features
from mrknn.spark.folders import StoredModel
from mrknn.spark.params import QUESTION, NeighborsParams, VoteParams
from mrknn.spark.records import Frame, step
from mrknn.spark.routed import answer_routed

# Up to this size of rows, every task maps the whole model. A node's tasks share its pages.
NODE_BYTES = 2**30
# Where Spark's own readers look for the class of a stage.
METADATA = "metadata"


def _as_folder(path: Place) -> Path:
    if is_remote(path := os.fspath(path)):
        raise ValueError(f"A model is mapped from a mounted folder, which {path} is not.")
    return Path(path.removeprefix(LOCAL_URI)).absolute()


def _column_names(model: Model, settings: Settings) -> list[str] | None:
    """Return the names of the columns that a model was fitted to, if it knows them."""
    if model.encoder is not None and model.encoder.columns[0].name is not None:
        return [column.name for column in model.encoder.columns]
    names = settings.get("fitted", {}).get("feature_names_in_")
    return None if names is None else names.tolist()


class NeighborsModel(NeighborsParams, SparkModel, MLReadable, MLWritable):
    """What the two fitted stages share. Of the parameters of a fit, they only keep a record."""

    estimator_name: str
    _model: Model
    _settings: Settings
    # The model's own folder, and then any copies in shared folders.
    _places: list[StoredModel]

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Return the stage of a stored model, with the parameters that it was saved with."""
        model, settings = open_model(folder)
        if (kind := settings["estimator"]).removesuffix("CV") != cls.estimator_name:
            raise ValueError(f"{cls.__name__} needs a {cls.estimator_name}, not a {kind}.")
        parameters, fitted = settings["parameters"], settings.get("fitted", {})
        n_outputs = len(model.targets.classes) if isinstance(model.targets, Labels) else None
        if (n_outputs or model.targets.rule.n_outputs) > 1:
            raise ValueError("A model with several outputs cannot transform a DataFrame.")
        if model.source.method.metric.is_precomputed:
            raise ValueError("A model of precomputed distances cannot transform a DataFrame.")
        given = {name: parameters.get(name) for name in (*QUESTION, "n_partitions", "scale")}
        given |= {name: fitted[f"{name}_"] for name in QUESTION if f"{name}_" in fitted}
        given["features_col"] = _column_names(model, settings)
        stage = cls(**{name: value for name, value in given.items() if value is not None})
        if saved := settings.get("spark"):
            stage._resetUid(saved["uid"]).setParams(**saved["params"])
        stage._model, stage._settings, stage._places = model, settings, [StoredModel.of(folder)]
        return stage

    @classmethod
    def from_estimator(cls, estimator: Any, **params: Any) -> Self:
        """Return the stage of a fitted mrknn estimator, with some of its parameters set."""
        folder = folders.new_folder(cls(**params).getOrDefault("shared_folder"))
        try:
            estimator.save(folder)
            return cls.open(folder).setParams(**params)
        except BaseException:
            folders.remove(folder)
            raise

    def _reachable(self, session: Any) -> StoredModel:
        """Return the model in a folder that tasks should see, having copied it there if need be."""
        if (shared := self.getOrDefault("shared_folder")) is None:
            if folders.is_scratch(self._places[0].folder):
                folders.check_shared(session, None)
            return self._places[0]
        for place in self._places:
            if place.folder.is_relative_to(Path(shared).absolute()):
                return place
        save_model(self._model, self._settings, folder := folders.new_folder(shared))
        self._places.append(StoredModel.of(folder))
        return self._places[-1]

    def _features(self, frame: Frame) -> Features:
        given, known = self.getOrDefault("features_col"), _column_names(self._model, self._settings)
        names = [given] if isinstance(given, str) else given
        return Features.of(frame, known if known and sorted(known) == sorted(names) else given)

    def _ask(self) -> tuple[list[Question], list[tuple[str, str, int]]]:
        """Return an `Inquiry`'s questions and outputs."""
        k, max_k, weights, ties = self._values(*QUESTION).values()
        forms = "prediction", "probability", "predictions"
        columns = self._values(*(f"{form}_col" for form in forms[: 3 if max_k else 2]))
        names = {key.removesuffix("_col"): name for key, name in columns.items() if name}
        questions = [Question(k, k, weights, "probability" in names, ties=ties)]
        if "predictions" in names:
            questions.insert(max_k < k, Question(max_k, 1, weights, name="max_k", ties=ties))
        if (most := questions[0]).k > (n_rows := self._model.source.n_rows):
            raise ValueError(f"{most.name} is {most.k}, but there are {n_rows} training rows.")
        order = [question.name == "max_k" for question in questions]
        outputs = [(name, form, order.index(form == "predictions")) for form, name in names.items()]
        return questions, outputs

    def _schema(self, frame: Frame, outputs: list[tuple[str, str, int]]) -> StructType:
        fields = list(frame.schema.fields)
        kind: DataType = DoubleType()
        if isinstance(self._model.targets, Labels):
            kind = from_arrow_type(predicted_values(self._model.targets.classes[0]).type)
        kinds = {"prediction": kind, "probability": VectorUDT(), "predictions": ArrayType(kind)}
        for name, form, _ in outputs:
            if name.lower() in (field.name.lower() for field in fields):
                raise ValueError(f"There is a column {name!r} already. Set another {form}_col.")
            fields.append(StructField(name, kinds[form]))
        return StructType(fields)

    def _transform(self, dataset: Frame) -> Frame:
        if not self._places:
            raise ValueError("This model has been closed.")
        features, (questions, outputs) = self._features(dataset), self._ask()
        schema, source = self._schema(dataset, outputs), self._model.source
        inquiry = Inquiry(self._reachable(dataset.sparkSession), features, questions, outputs)
        fits = source.n_bytes <= NODE_BYTES and (self.getOrDefault("n_partitions") or 1) == 1
        if source.n_partitions == 1 or fits:
            return step(dataset, schema, answer_replicated, inquiry)
        return answer_routed(dataset, inquiry, schema)

    def close(self) -> None:
        """Remove the folders that mrknn made for this model, which otherwise go at exit.

        The model, its copies and the DataFrames that they returned can no longer be used.
        """
        while self._places:
            folders.remove(self._places.pop().folder)

    def _save(self, folder: Path) -> None:
        params = self._values(*(param.name for param in self.params))
        settings = self._settings | {"spark": {"uid": self.uid, "params": params}}
        if settings["estimator"] == self.estimator_name:
            settings["parameters"] = settings["parameters"] | self._values(*QUESTION)
        save_model(self._model, settings, folder)
        self._places[:] = [
            StoredModel.of(folder) if place.folder == folder else place for place in self._places
        ]

    def write(self) -> MLWriter:
        """Return a writer of a folder that `mrknn.load` and `mrknn predict` can open too."""
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        """Return a reader of any stored model, whether Spark, Python or `mrknn fit` made it."""
        return _Reader(cls)


class _Writer(MLWriter):
    def __init__(self, stage: NeighborsModel) -> None:
        super().__init__()
        self.stage = stage

    def save(self, path: Place) -> None:
        folder = _as_folder(path)
        if folder.exists() and not self.shouldOverwrite:
            raise FileExistsError(f"{path} exists. To replace it, use write().overwrite().save().")
        folder.parent.mkdir(parents=True, exist_ok=True)
        self.stage._save(folder)
        shutil.rmtree(folder / METADATA, ignore_errors=True)
        DefaultParamsWriter.saveMetadata(self.stage, f"{LOCAL_URI}{folder}", self.sparkSession)


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[NeighborsModel]) -> None:
        super().__init__()
        self.kind = kind

    def load(self, path: Place) -> Any:
        return self.kind.open(_as_folder(path))


class SparkMRKNNClassifierModel(VoteParams, NeighborsModel):
    """A fitted `SparkMRKNNClassifier`. `load` and `from_estimator` take any mrknn classifier."""

    __module__ = "mrknn.spark"
    estimator_name = "MRKNNClassifier"

    @property
    def classes_(self) -> Any:
        """The classes, in the order of `probability`."""
        return self._model.targets.classes[0]


class SparkMRKNNRegressorModel(NeighborsModel):
    """A fitted `SparkMRKNNRegressor`. `load` and `from_estimator` take any mrknn regressor."""

    __module__ = "mrknn.spark"
    estimator_name = "MRKNNRegressor"
