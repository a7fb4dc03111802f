"""The two commands. The driver reads only the first rows, to decide what the columns hold."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from mrknn.cli.answering import Answering
from mrknn.cli.cluster.parts import PartWriter, fetch_answers, new_output, paired
from mrknn.cli.cluster.searching import is_replicated, names_of, search
from mrknn.cli.cluster.site import Site
from mrknn.cli.cluster.storing import drafting, find_recipe, store
from mrknn.cli.cluster.surveying import Surveyed, survey_tables
from mrknn.cli.frozen import find_known, follow_model
from mrknn.cli.output.report import show_scores
from mrknn.cli.output.results import choose_output
from mrknn.cli.output.tally import Tally
from mrknn.cli.predict import match
from mrknn.cli.saving import is_standard_output, saved
from mrknn.cli.settings import FitSettings, PredictSettings
from mrknn.cli.summary import describe_model, describe_training, describe_weights, say
from mrknn.cli.training import Training, choose_max_k
from mrknn.filesystems import URI
from mrknn.prediction.model import Model
from mrknn.prediction.storing import read_model
from mrknn.sources.stored.remote import RemoteFolder
from mrknn.tables.errors import counted
from mrknn.tables.read.files import File, find_files
from mrknn.tables.schema.layout import Layout, find_layout
from mrknn.tables.schema.parsing import open_all_chunks
from mrknn.tables.schema.queries import Known
from mrknn.tables.splits import with_first_rows_here


def _find_layout(site: Site, files: Sequence[File]) -> Layout:
    with with_first_rows_here(files) as near:
        return find_layout(near, site.settings.dialect, site.settings.choices)


def _describe(site: Site, files: list[File], training: Surveyed) -> None:
    training.survey.check()
    say(site.settings, describe_training(Training(files, training.survey, []), site.settings.scale))


def fit(settings: FitSettings) -> None:
    """Leave a stored model at the output. A later test row may have a gap in any column."""
    with ExitStack() as steps:
        site, files = Site(settings, steps), find_files(settings.train, settings.conf_path)
        layout = _find_layout(site, files)
        with drafting(site, settings.output) as (folder, draft):
            medians = range(len(layout.numeric))
            [training] = survey_tables(site, layout, site.reachable(files), [], medians)
            _describe(site, files, training)
            recipe = find_recipe(site, training)
            say(settings, describe_weights(recipe.encoder))
            store(site, training, recipe, folder, draft)


def _train(
    site: Site, files: list[File], tests: list[File], settings: PredictSettings
) -> tuple[RemoteFolder, Layout, Surveyed]:
    """Store a model for these test rows alone, so with medians only where they fill a gap."""
    layout, reached = _find_layout(site, files), site.reachable(files)
    training, queries = survey_tables(site, layout, reached, site.reachable(tests))
    _describe(site, files, training)
    survey = training.survey
    choose_max_k(
        settings, max(settings.max_k or settings.k or 0, settings.neighbors), survey.n_rows
    )
    match(queries.survey, Known(survey.labels, survey.texts), settings)
    gapped = {column for column, numbers in enumerate(survey.numbers) if numbers.n_gaps}
    if gapped := gapped | queries.survey.gapped:
        [training] = survey_tables(site, layout, reached, [], gapped)
    recipe = find_recipe(site, training)
    say(settings, describe_weights(recipe.encoder))
    folder, draft = site.new_folder(), site.new_local_folder()
    store(site, training, recipe, folder, draft)
    system = site.file_system(folder)
    system.upload([*draft.iterdir()], folder)
    return RemoteFolder.of_draft(system, folder, draft), layout, queries


def _reach_model(site: Site, location: str) -> RemoteFolder:
    folder = RemoteFolder.at(site.file_system(location), location)
    if URI.match(location):
        return folder
    if site.backend.sees_local_files:
        return folder._replace(uri=os.path.abspath(location))
    placed = site.place_files({file.name: file.uri for file in folder.files})
    return folder._replace(system=site.file_system(placed), uri=placed)


def predict(files: list[File], tests: list[File], settings: PredictSettings) -> None:
    """Write the results: as a folder of parts if the output is a URI, and otherwise as one file."""
    output, format_ = choose_output(settings.output, settings.format)
    with ExitStack() as steps:
        site, stream = Site(settings, steps), None
        if URI.match(output):
            system = site.file_system(output := output.rstrip("/"))
            attempts = steps.enter_context(new_output(system, output))
        else:
            stream = steps.enter_context(saved(output))
        if settings.model:
            folder = _reach_model(site, settings.model)
            model, stored = read_model(folder.manifest, folder.data_files())
            layout, settings = follow_model(model, stored, settings)
            [queries] = survey_tables(site, layout, [], site.reachable(tests))
            match(queries.survey, find_known(model), settings)
        else:
            folder, layout, queries = _train(site, files, tests, settings)
            model = read_model(folder.manifest, folder.data_files())[0]
        _say_plan(site, folder, model, queries, settings)
        in_tasks = replace(settings, jobs=1, memory=site.task_bytes("map") // 2)
        answering = Answering.of(model, layout, in_tasks, queries.survey.kept_names)
        conform = queries.survey.conformer()
        if stream is None:
            writer = PartWriter(answering, conform, system, attempts, format_)
            parts = search(site, folder, model, queries, writer)
            system.move([part.file.uri for part in parts], output)
            tally = _merged([part.tally for part in parts if part.tally])
        else:
            system = site.file_system(attempts := site.new_folder())
            writer = PartWriter(answering, conform, system, attempts, None)
            answers = fetch_answers(system, search(site, folder, model, queries, writer))
            chunks = map(conform, chain.from_iterable(open_all_chunks(tests, layout, True)))
            tally = answering.write(stream, paired(chunks, answers), names=names_of(model.source))
    if not is_standard_output(output):
        say(settings, [("Wrote", output)])
    show_scores(tally, settings, output)


def _say_plan(
    site: Site, folder: RemoteFolder, model: Model, queries: Surveyed, settings: PredictSettings
) -> None:
    *lines, (topic, plan) = describe_model(model, settings.model)
    if is_replicated(site, folder):
        plan = f"replicate: the whole model in {counted(len(queries.splits), 'map task')}"
    say(settings, [*lines, (topic, plan)])


def _merged(tallies: Sequence[Tally]) -> Tally:
    for tally in tallies[1:]:
        tallies[0].merge(tally)
    return tallies[0]
