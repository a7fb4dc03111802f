"""The options as typed settings, and the library's objects that they stand for."""

import sys
from dataclasses import dataclass
from typing import Any

from mrknn import backends
from mrknn.prediction.model import Runtime
from mrknn.search import Method, Metric
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.schema.choices import Choices


@dataclass(frozen=True)
class Settings:
    """The options that every command takes, under their own names.

    `given` names those of `arguments.DEFAULTS` that the user typed.
    """

    command: str
    given: list[str]
    train: list[str]
    dialect: Dialect
    choices: Choices
    max_k: int | None
    metric: str | None
    p: float | None
    scale: str
    class_weight: str | None
    feature_weights: str | None
    ties: str
    memory: int
    plot: str | None
    quiet: bool
    runner: str | None
    backend: str | None
    jobs: int | None
    partitions: int | None
    conf_path: list[str] | None
    python_bin: str | None
    environment: str | None
    jobconf: list[str] | None

    @property
    def method(self) -> Method:
        return Method(Metric.named(self.metric or "minkowski", self.p or 2))

    @property
    def regresses(self) -> bool:
        return self.choices.task == "regress"

    @property
    def parameters(self) -> dict[str, Any]:
        """What every estimator calls the options of the model."""
        parameters = {
            "metric": self.metric or "minkowski",
            "p": self.p or 2,
            "scale": self.scale,
            "feature_weights": self.feature_weights,
            "ties": self.ties,
            "n_partitions": self.partitions,
        }
        return parameters if self.regresses else parameters | {"class_weight": self.class_weight}

    @property
    def runs_tasks(self) -> bool:
        """Whether the search runs as a cluster's tasks, which then read the training files."""
        return bool(self.runner) or self.backend not in (None, "threading", "multiprocessing")

    @property
    def shows_progress(self) -> bool:
        return not self.quiet and sys.stderr.isatty()

    def open_runtime(self) -> Runtime:
        """Return a new runtime. Close its backend after use."""
        given: dict = {
            "conf_paths": self.conf_path,
            "python_bin": self.python_bin,
            "environment": self.environment,
            "jobconf": dict(setting.partition("=")[::2] for setting in self.jobconf or []),
        }
        given = {name: value for name, value in given.items() if value}
        backend: backends.Backend
        if self.runner or self.backend == "hadoop":
            backend = backends.MRJobBackend(self.runner or "hadoop", **given)
        elif given:
            raise ValueError("-c, -D, --python-bin and --environment are for mrjob: add -r.")
        else:
            backend = backends.resolve_backend(self.backend or "threading")
        return Runtime(backend, self.jobs, self.shows_progress, self.partitions)


@dataclass(frozen=True)
class ModelSettings(Settings):
    """What `fit` and `predict` share."""

    k: int | None
    weights: str


@dataclass(frozen=True)
class FitSettings(ModelSettings):
    output: str


@dataclass(frozen=True)
class PredictSettings(ModelSettings):
    model: str | None
    test: list[str]
    proba: bool
    neighbors: int
    report: str | None
    output: str | None
    format: str | None


@dataclass(frozen=True)
class TuneSettings(Settings):
    cv: int | None
    bootstrap: int | None
    seed: int
    scoring: str | None
    weights: list[str]

    @property
    def scorer(self) -> str:
        return self.scoring or ("r2" if self.regresses else "accuracy")
