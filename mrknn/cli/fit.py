"""`mrknn fit`: store a model of the training files, holding a few blocks of rows at a time."""

import os
from pathlib import Path

from mrknn.cli import cluster
from mrknn.cli.settings import FitSettings
from mrknn.cli.summary import describe_model, describe_training, describe_weights, say
from mrknn.cli.training import make_recipe, read_here, read_last
from mrknn.filesystems import LOCAL_URI, find_file_system, is_remote
from mrknn.prediction.storing import fit_to_folder, open_model
from mrknn.sources.stored.folder import check_replaceable
from mrknn.sources.stored.names import NameSpool
from mrknn.sources.stored.remote import publishing
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.layout import find_layout


def run(settings: FitSettings) -> None:
    path = None if is_remote(settings.output) else _check_output(settings.output)
    if cluster.is_wanted(settings):
        from mrknn.cli.cluster.commands import fit

        fit(settings)
    elif path:
        _fit_here(settings, path)
    else:
        system = find_file_system(settings.output, settings.conf_path)
        with publishing(system, settings.output) as draft:
            _fit_here(settings, draft)
    say(settings, [("Wrote", settings.output)])


def _fit_here(settings: FitSettings, path: Path) -> None:
    runtime = settings.open_runtime()
    # Indexes are built here, whatever the backend.
    runtime.backend.close()
    files = find_files(settings.train, settings.conf_path)
    training = read_here(files, find_layout(files, settings.dialect, settings.choices), settings)
    say(settings, describe_training(training, settings.scale))
    recipe = make_recipe(training, settings)
    say(settings, describe_weights(recipe.encoder))
    stored, names = recipe.stored_settings, NameSpool(path.parent) if training.key_bytes else None
    parts = read_last(training, recipe, names), recipe.targets, recipe.encoder, recipe.method
    fit_to_folder(*parts, settings.memory, runtime, stored, path, names)
    if not settings.quiet:
        say(settings, describe_model(open_model(path)[0], None))


def _check_output(output: str) -> Path:
    if output == "-":
        raise ValueError("A stored model is a folder, so it cannot go to standard output.")
    path = check_replaceable(output.removeprefix(LOCAL_URI))
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise OSError(f"Cannot save a model at {output}: {path.parent} cannot be written to.")
    return path
