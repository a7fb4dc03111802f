"""Open a stored model for `mrknn predict`, and refuse options that contradict it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mrknn.cli.settings import PredictSettings
from mrknn.filesystems import LOCAL_URI, find_file_system, is_remote
from mrknn.prediction.model import Model
from mrknn.prediction.storing import open_model, read_model
from mrknn.prediction.targets import Labels, Values
from mrknn.search import Metric
from mrknn.sources.stored.remote import RemoteFolder
from mrknn.tables.encode.frames import Column
from mrknn.tables.encode.locating import locate_columns
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.choices import Choices
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.queries import Known
from mrknn.tables.schema.survey import Vocabulary


def class_names(model: Model) -> list[str]:
    """Return a model's classes as text: none, if it predicts a number."""
    return list(map(str, model.targets.classes[0])) if isinstance(model.targets, Labels) else []


def _reads_tables(model: Model) -> bool:
    return bool(model.encoder and model.encoder.scale)


def find_known(model: Model) -> Known:
    """Return the classes and categories that a model has seen."""
    categories = model.encoder.categories if model.encoder else []
    texts = [Vocabulary(values, "in the model") for values in categories]
    return Known(Vocabulary(class_names(model)), texts, _reads_tables(model))


def open_frozen(settings: PredictSettings) -> tuple[Model, Layout, PredictSettings]:
    """Return the model, how test files are read for it, and the settings with the model's own."""
    if is_remote(location := str(settings.model)):
        folder = RemoteFolder.at(find_file_system(location, settings.conf_path), location)
        model, stored = read_model(folder.manifest, folder.data_files())
    else:
        model, stored = open_model(location.removeprefix(LOCAL_URI))
    return model, *follow_model(model, stored, settings)


def follow_model(
    model: Model, stored: dict[str, Any], settings: PredictSettings
) -> tuple[Layout, PredictSettings]:
    """Return how test files are read for a model, and the settings with the model's own."""
    name = str(settings.model)
    _check_answerable(model, name)
    task = "classify" if isinstance(model.targets, Labels) else "regress"
    options = list(_contradictions(model, stored["parameters"], task, settings))
    choices = replace(settings.choices, task=task, training_ids=False)
    if "command" in stored:
        layout = Layout.from_json(stored["command"]["layout"])
        layout = replace(layout, heading=replace(layout.heading, file=name), is_frozen=True)
        options += _changes_of_columns(layout, choices)
    if options:
        raise ValueError(
            f"{name} was fitted otherwise than {' and '.join(options)} would have it. Leave that "
            "out, or fit the model again."
        )
    if "command" in stored:
        layout = _for_test(layout, choices, settings)
    else:
        first = find_files(settings.test, settings.conf_path)[0]
        is_table = _reads_tables(model)
        layout = locate_columns(_columns(model, stored), is_table, first, settings.dialect, choices)
    return layout, replace(settings, choices=choices, **_question(stored, settings))


def _check_answerable(model: Model, name: str) -> None:
    targets, cause = model.targets, None
    if targets is None:
        cause = "has no labels to predict"
    elif (targets.rule.n_outputs if isinstance(targets, Values) else len(targets.classes)) > 1:
        cause = "predicts several outputs"
    elif isinstance(targets, Values) and not targets.rule.is_flat:
        cause = "predicts a table of targets"
    elif model.source.method.metric.is_precomputed:
        cause = "takes precomputed distances"
    if cause:
        raise ValueError(f"{name} {cause}, so the command cannot use it. Open it with mrknn.load.")


def _contradictions(
    model: Model, parameters: dict[str, Any], task: str, settings: PredictSettings
) -> Iterator[str]:
    if "task" in settings.given and settings.choices.task != task:
        yield "--task"
    if "scale" in settings.given and settings.scale != (parameters.get("scale") or "none"):
        yield "--scale"
    metric = model.source.method.metric
    if settings.metric or settings.p:
        asked = Metric.named(settings.metric or "minkowski", settings.p or parameters.get("p", 2))
        if (asked.name, asked.params.get("p")) != (metric.name, metric.params.get("p")):
            yield "--metric" if settings.metric else "-p"
    for option, value in [
        ("class_weight", settings.class_weight),
        ("feature_weights", settings.feature_weights),
    ]:
        if value and not (isinstance(own := parameters.get(option), str) and own == value):
            yield f"--{option.replace('_', '-')}"
    if settings.partitions not in (None, parameters.get("n_partitions"), model.source.n_partitions):
        yield "--partitions"


def _changes_of_columns(layout: Layout, choices: Choices) -> Iterator[str]:
    heading, features = layout.heading, set(layout.features)
    if choices.label is not None and heading.choose(choices.label, "--label") != layout.label:
        yield "--label"
    if choices.features and set(heading.choose_all(choices.features, "--features")) != features:
        yield "--features"
    if {layout.label, *features} & {*heading.choose_all(choices.drop, "--drop")}:
        yield "--drop"
    if features.difference(layout.text) & {
        *heading.choose_all(choices.categorical, "--categorical")
    }:
        yield "--categorical"
    if {layout.label, *features} & {*_named_ids(layout, choices)}:
        yield "--id"


def _named_ids(layout: Layout, choices: Choices) -> list[int]:
    """Return the column that `--id` names, unless only the test files have it."""
    heading, name = layout.heading, choices.id
    is_shared = name and (heading.find(name) or name.isdecimal() or not heading.named)
    return [heading.choose(str(name), "--id")] if is_shared else []


def _for_test(layout: Layout, choices: Choices, settings: PredictSettings) -> Layout:
    """Return a stored layout with what is said of the test files alone."""
    own = layout.choices
    if choices.id or choices.no_id:
        own = replace(own, id=choices.id, no_id=choices.no_id)
    return replace(
        layout,
        dialect=settings.dialect,
        choices=replace(own, keep=choices.keep, training_ids=False),
        ids=tuple(dict.fromkeys([*_named_ids(layout, choices), *layout.ids])),
        as_typed=layout.as_typed.union(
            layout.heading.choose_all(choices.categorical, "--categorical")
        ),
    )


def _columns(model: Model, stored: dict[str, Any]) -> tuple[Column, ...]:
    if model.encoder:
        return model.encoder.columns
    names = stored.get("fitted", {}).get("feature_names_in_", [None] * model.source.n_features)
    return tuple(map(Column, names))


def _question(stored: dict[str, Any], settings: PredictSettings) -> dict[str, Any]:
    """Return the model's K, weights and ties, where the user has not chosen others."""
    parameters, fitted = stored["parameters"], stored.get("fitted", {})
    own = {
        "weights": fitted.get("weights_", parameters.get("weights")) or "uniform",
        "ties": parameters.get("ties", settings.ties),
    }
    own = {name: value for name, value in own.items() if name not in settings.given}
    if settings.k or settings.max_k:
        return own
    if "command" in stored:
        return own | {name: stored["command"][name] for name in ("k", "max_k")}
    return own | {"k": int(fitted.get("n_neighbors_") or parameters["n_neighbors"])}
