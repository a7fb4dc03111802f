"""Turn the options that both commands take into the library's objects."""

import math
import sys
from argparse import Namespace
from dataclasses import fields
from typing import TypeVar

from mrknn import backends
from mrknn.backends import Backend
from mrknn.search import Metric
from mrknn.tables.read.delimited import Dialect
from mrknn.tables.schema.layout import Choices

Settings = TypeVar("Settings", Dialect, Choices)

POWERS = {"manhattan": 1, "chebyshev": math.inf}


def gather(kind: type[Settings], options: Namespace) -> Settings:
    """Return the options that have the names of a class's fields, as an instance of it."""
    return kind(**{field.name: getattr(options, field.name) for field in fields(kind)})


def choose_metric(options: Namespace) -> Metric:
    return Metric.named(options.metric or "minkowski", options.p or 2)


def choose_power(options: Namespace) -> float:
    """Return the power to which the metric raises differences."""
    return POWERS.get(options.metric, options.p or 2)


def choose_backend(options: Namespace) -> Backend:
    runner = options.runner or ("hadoop" if options.backend == "hadoop" else None)
    jobconf = dict(setting.partition("=")[::2] for setting in options.jobconf or [])
    given = {
        "conf_paths": options.conf_path,
        "python_bin": options.python_bin,
        "environment": options.environment,
        "jobconf": jobconf,
    }
    given = {name: value for name, value in given.items() if value}
    if runner:
        return backends.MRJobBackend(runner=runner, **given)
    if given:
        raise ValueError("-c, -D, --python-bin and --environment are for an mrjob runner: add -r.")
    return backends.resolve_backend(options.backend or "threading")


def runs_tasks(options: Namespace) -> bool:
    """Return whether the search runs as a cluster's tasks, which then read the training files."""
    return bool(options.runner) or options.backend not in (None, "threading", "multiprocessing")


def shows_progress(options: Namespace) -> bool:
    return not options.quiet and sys.stderr.isatty()
