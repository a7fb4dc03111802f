"""`mrknn predict`: a `Model` of the training files answers the test file.

Nothing here imports scikit-learn, which takes longer than most whole jobs.
"""

import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from mrknn.backends import Backend
from mrknn.cli.results import WRITERS, Contents, choose_output
from mrknn.cli.saving import check_outputs, is_standard_output, saved
from mrknn.cli.scores import Scores, check_plot, plot_scores, print_scores
from mrknn.cli.settings import PredictSettings
from mrknn.cli.summary import describe_test, describe_training, say
from mrknn.cli.training import (
    Training,
    can_reach,
    choose_max_k,
    fit_encoder,
    fit_model,
    read_here,
    read_in_tasks,
)
from mrknn.jit.workers import even_slices
from mrknn.prediction.batches import Answerer
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.targets import Question
from mrknn.prediction.votes import Votes
from mrknn.search import Rows
from mrknn.tables.encode.encoder import Encoder, number_values
from mrknn.tables.errors import counted
from mrknn.tables.read.files import File, find_files
from mrknn.tables.schema.layout import find_layout
from mrknn.tables.schema.parsing import number_labels
from mrknn.tables.schema.queries import Queries

# Votes are written about this many cells at a time.
WRITTEN_CELLS = 2**19


def run(settings: PredictSettings) -> None:
    output, output_format = choose_output(settings.output, settings.format)
    check_plot(settings.plot)
    files, test = _find_inputs(settings)
    check_outputs([output, settings.plot], [*files, test])
    runtime = settings.open_runtime()
    with closing(runtime.backend), saved(output) as stream:
        training, queries = _read(files, test, settings, runtime.backend)
        survey = training.survey
        max_k = choose_max_k(settings, settings.max_k or settings.k, survey.n_rows)
        n_unseen = queries.count_unseen(survey)
        say(settings, describe_training(training, settings.scale))
        say(settings, describe_test(queries, survey, n_unseen))
        if settings.plot and not queries.n_labelled:
            raise ValueError(f"--plot draws the accuracy, but {test.name} has no labels to score.")
        encoder = fit_encoder(training, settings)
        model = fit_model(training, encoder, settings, runtime)
        tally = _Tally(model, encoder, queries, max_k, settings)
        contents = Contents(list(tally.classes), None if settings.k else max_k, settings.proba)
        WRITERS[output_format](stream, contents, tally.answers(runtime))
    if not is_standard_output(output):
        say(settings, [("Wrote", output)])
    if queries.n_labelled:
        accuracies = tally.n_right[None] / queries.n_labelled
        scores = Scores("accuracy", tally.ks, [settings.weights], accuracies)
        print_scores(scores, sys.stderr if is_standard_output(output) else sys.stdout)
        if settings.plot:
            plot_scores(scores, settings.plot)


def _find_inputs(settings: PredictSettings) -> tuple[list[File], File]:
    files, tests = find_files(settings.train), find_files([settings.test])
    if len(tests) > 1:
        raise ValueError(
            f"--test takes one file, but {settings.test} is {counted(len(tests), 'file')}."
        )
    if len(files) > 1 and tests[0].location in {file.location for file in files}:
        raise ValueError(
            f"{tests[0].name} is the test file and also one of the training files, so each of its "
            "rows would find itself."
        )
    return files, tests[0]


def _read(
    files: list[File], test: File, settings: PredictSettings, backend: Backend
) -> tuple[Training, Queries]:
    in_tasks = settings.runs_tasks and can_reach(backend, files)
    decide = partial(find_layout, dialect=settings.dialect, choices=settings.choices)
    # Even the first rows of a remote Parquet file cannot be had without fetching it.
    is_fetched = in_tasks and files[0].is_remote and files[0].is_parquet
    layout = backend.apply(decide, [files])[0] if is_fetched else decide(files)
    queries = Queries(test, layout)
    if in_tasks:
        return read_in_tasks(files, layout, settings, backend), queries
    return read_here(files, layout, settings), queries


class _Tally:
    """Gives the model the test rows as it asks for them, and counts its right answers."""

    def __init__(
        self, model: Model, encoder: Encoder, queries: Queries, max_k: int, asked: PredictSettings
    ) -> None:
        self.shape = queries.n_rows, encoder.n_features
        self.classes = number_values(model.targets.classes[0])
        self.ks = range(asked.k if asked.k and not asked.max_k else 1, max_k + 1)
        self.n_right = np.zeros(len(self.ks), np.int64)
        self._model, self._encoder, self._queries, self._asked = model, encoder, queries, asked

    def __getitem__(self, run: slice) -> Rows:
        rows = self._encoder.encode(self._queries.chunks(run))
        return self._model.checked(rows, self._asked.jobs)

    def answers(self, runtime: Runtime) -> Iterator[tuple[pa.Array, Votes]]:
        """Yield the keys and votes of the test rows, in order."""
        asked, ks = self._asked, self.ks
        question = Question(ks[-1], ks[0], asked.weights, asked.proba)
        row_cells = len(ks) * (1 + len(self.classes) * asked.proba)
        written = [ks.index(asked.k)] if asked.k else slice(None)
        answerer = Answerer(self._model.targets.rule, [question])
        for span, (winners, shares) in self._model.batches(self, question, answerer, runtime):
            assert isinstance(span, slice)
            if self._queries.n_labelled:
                truth = number_labels(self._queries.chunks(span), self.classes)
                self.n_right += (winners == truth[:, None]).sum(axis=0)
            n_parts = min(-(-len(winners) * row_cells // WRITTEN_CELLS), len(winners))
            for part in even_slices(len(winners), n_parts):
                keys = self._queries.keys(slice(span.start + part.start, span.start + part.stop))
                yield keys, Votes(winners[part][:, written], shares[part][:, written])
