"""`mrknn predict`: a `Model`, stored or made from training files, answers the test files.

Nothing here imports scikit-learn, which takes longer than most whole jobs.
"""

from contextlib import closing
from functools import partial
from pathlib import Path

from mrknn.cli import cluster
from mrknn.cli.answering import Answering
from mrknn.cli.frozen import find_known, open_frozen
from mrknn.cli.output.report import check_scoring, show_scores
from mrknn.cli.output.results import choose_output
from mrknn.cli.output.scores import check_plot
from mrknn.cli.saving import check_outputs, is_standard_output, saved
from mrknn.cli.settings import PredictSettings
from mrknn.cli.summary import (
    describe_model,
    describe_test,
    describe_training,
    describe_weights,
    say,
)
from mrknn.cli.training import (
    STREAMED_PARTS,
    can_reach,
    choose_max_k,
    fit_model,
    leave_in_files,
    make_recipe,
    read_here,
    read_in_tasks,
)
from mrknn.filesystems import LOCAL_URI
from mrknn.prediction.model import Model, Runtime
from mrknn.sources.stored.folder import MANIFEST
from mrknn.sources.stored.names import NameSpool, RowNames
from mrknn.tables.read.files import File, find_files
from mrknn.tables.schema.layout import Layout, find_layout
from mrknn.tables.schema.queries import Known, Queries, QuerySurvey

# A model, what its rows are called, the test rows, and the settings with a stored model's own.
Prepared = tuple[Model, RowNames | None, Queries, PredictSettings]


def run(settings: PredictSettings) -> None:
    output = choose_output(settings.output, settings.format)[0]
    check_plot(settings.plot)
    files, tests = find_inputs(settings)
    check_outputs([output, settings.plot, settings.report], [*files, *tests, *_stored(settings)])
    if cluster.is_wanted(settings):
        from mrknn.cli.cluster.commands import predict

        return predict(files, tests, settings)
    runtime = settings.open_runtime()
    with closing(runtime.backend), saved(output, settings.conf_path) as stream:
        model, names, queries, settings = (
            _open(tests, settings) if settings.model else _train(files, tests, settings, runtime)
        )
        say(settings, describe_model(model, settings.model))
        answering = Answering.of(model, queries.layout, settings, queries.kept_names)
        backend, parsed_bytes = runtime.backend, queries.row_bytes
        backend.batch_bytes = answering.choose_batch_bytes(model, backend.batch_bytes, parsed_bytes)
        batches = answering.search(model, queries.chunks(), queries.n_rows, runtime)
        tally = answering.write(stream, batches, names=names)
    if not is_standard_output(output):
        say(settings, [("Wrote", output)])
    show_scores(tally, settings, output)


def _stored(settings: PredictSettings) -> list[File]:
    """Return the files of a local model."""
    if not settings.model:
        return []
    folder = Path(settings.model.removeprefix(LOCAL_URI))
    return [File(str(path), str(path)) for path in [*folder.glob(MANIFEST), *folder.glob("*.bin")]]


def find_inputs(settings: PredictSettings) -> tuple[list[File], list[File]]:
    """Return the training files and the test files."""
    files, tests = (
        find_files(each, settings.conf_path) for each in (settings.train, settings.test)
    )
    locations = {file.location for file in files}
    for test in tests if len(files) + len(tests) > 2 else []:
        if test.location in locations:
            raise ValueError(
                f"{test.name} is a test file and also one of the training files, so each of its "
                "rows would find itself."
            )
    return files, tests


def _read_tests(tests: list[File], layout: Layout, settings: PredictSettings) -> Queries:
    return Queries(tests, layout, settings.memory // STREAMED_PARTS)


def match(queries: QuerySurvey, known: Known, settings: PredictSettings) -> None:
    """Check the test rows against the training rows, and describe them."""
    queries.match(known)
    say(settings, describe_test(queries, known))
    labels = (queries.labels.counts.keys() | known.labels.counts.keys()) - {""}
    check_scoring(settings, queries.n_labelled, len(labels))


def _open(tests: list[File], settings: PredictSettings) -> Prepared:
    model, layout, settings = open_frozen(settings)
    queries = _read_tests(tests, layout, settings)
    match(queries, find_known(model), settings)
    return model, getattr(model.source, "names", None), queries, settings


def _train(
    files: list[File], tests: list[File], settings: PredictSettings, runtime: Runtime
) -> Prepared:
    backend, needs_rows = runtime.backend, settings.regresses or settings.neighbors
    in_tasks = settings.runs_tasks and can_reach(backend, files) and not needs_rows
    decide = partial(find_layout, dialect=settings.dialect, choices=settings.choices)
    # Even the first rows of a remote Parquet file cannot be had without fetching it.
    is_fetched = in_tasks and files[0].is_remote and files[0].is_parquet
    layout = backend.apply(decide, [files])[0] if is_fetched else decide(files)
    queries = _read_tests(tests, layout, settings)
    in_cluster = partial(read_in_tasks, backend=backend, gapped=queries.gapped)
    read = in_cluster if in_tasks else read_here
    training = read(files, layout, settings)
    survey = training.survey
    n_neighbors = max(settings.max_k or settings.k or 0, settings.neighbors)
    choose_max_k(settings, n_neighbors, survey.n_rows)
    say(settings, describe_training(training, settings.scale))
    match(queries, Known(survey.labels, survey.texts), settings)
    recipe = make_recipe(training, settings)
    say(settings, describe_weights(recipe.encoder))
    if in_tasks:
        return leave_in_files(training, recipe), None, queries, settings
    names = NameSpool() if training.key_bytes else None
    model = fit_model(training, recipe, runtime, names)
    return model, names.close() if names else None, queries, settings
