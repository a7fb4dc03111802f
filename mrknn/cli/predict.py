"""`mrknn predict`: the classifier's engine and vote, over table files.

Nothing here imports scikit-learn, which takes longer than most whole jobs.
"""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from mrknn.backends import Backend
from mrknn.backends.engine import Batch
from mrknn.cli.results import WRITERS, Contents, choose_output
from mrknn.cli.saving import check_outputs, saved
from mrknn.cli.scores import Scores, check_plot, plot_scores, print_scores
from mrknn.cli.searching import HELD_COPIES, Search
from mrknn.cli.settings import choose_backend, choose_power, gather, runs_tasks
from mrknn.cli.summary import describe_test, describe_training, say
from mrknn.cli.training import Training, can_reach, choose_max_k, read_here, read_in_tasks
from mrknn.jit.workers import even_slices
from mrknn.prediction.votes import Votes
from mrknn.tables.encode.encoder import Encoder, number_values
from mrknn.tables.errors import counted
from mrknn.tables.read.delimited import Dialect
from mrknn.tables.read.files import File, find_files
from mrknn.tables.schema.layout import Choices, find_layout
from mrknn.tables.schema.parsing import number_labels
from mrknn.tables.schema.queries import Queries

# Votes are counted and written about this many cells at a time.
WRITTEN_CELLS = 2**19


def run(options: Namespace) -> None:
    output, output_format = choose_output(options.output, options.format)
    check_plot(options.plot)
    files, test = _find_inputs(options)
    check_outputs([output, options.plot], [*files, test])
    with closing(choose_backend(options)) as backend, saved(output) as stream:
        training, queries = _read(files, test, options, backend)
        survey = training.survey
        max_k = choose_max_k(options, options.max_k or options.k, survey.n_rows)
        n_unseen = queries.count_unseen(survey)
        say(options, describe_training(training, options.scale))
        say(options, describe_test(queries, survey, n_unseen))
        encoder = Encoder.of(survey, options.scale, choose_power(options))
        search = Search(training, replace(encoder, has_spare=n_unseen > 0), backend, options)
        tally = _Tally(search, queries, number_values(survey.labels.counts), max_k, options)
        contents = Contents(list(tally.classes), None if options.k else max_k, options.proba)
        WRITERS[output_format](stream, contents, tally.answers())
    if output != "-":
        say(options, [("Wrote", output)])
    if queries.n_labelled:
        accuracies = tally.n_right[None] / queries.n_labelled
        scores = Scores("accuracy", tally.ks, [options.weights], accuracies)
        print_scores(scores, sys.stderr if output == "-" else sys.stdout)
        if options.plot:
            plot_scores(scores, options.plot)


def _find_inputs(options: Namespace) -> tuple[list[File], File]:
    files, tests = find_files(options.train), find_files([options.test])
    if len(tests) > 1:
        raise ValueError(
            f"--test takes one file, but {options.test} is {counted(len(tests), 'file')}."
        )
    if len(files) > 1 and tests[0].location in {file.location for file in files}:
        raise ValueError(
            f"{tests[0].name} is the test file and also one of the training files, so each of its "
            "rows would find itself."
        )
    return files, tests[0]


def _read(
    files: list[File], test: File, options: Namespace, backend: Backend
) -> tuple[Training, Queries]:
    in_tasks = runs_tasks(options) and can_reach(backend, files)
    decide = partial(
        find_layout, dialect=gather(Dialect, options), choices=gather(Choices, options)
    )
    # Even the first rows of a remote Parquet file cannot be had without fetching it.
    is_fetched = in_tasks and files[0].is_remote and files[0].is_parquet
    layout = backend.apply(decide, [files])[0] if is_fetched else decide(files)
    queries = Queries(test, layout)
    if options.plot and not queries.n_labelled:
        raise ValueError(f"--plot draws the accuracy for each K, but {test.name} has no labels.")
    if in_tasks:
        return read_in_tasks(files, layout, options, backend), queries
    return read_here(files, layout, options, options.memory // HELD_COPIES), queries


class _Tally:
    """Votes on each batch of neighbours, and counts the right answers for each K."""

    def __init__(
        self,
        search: Search,
        queries: Queries,
        classes: dict[str, int],
        max_k: int,
        options: Namespace,
    ) -> None:
        self.classes = classes
        self.ks = range(options.k if options.k and not options.max_k else 1, max_k + 1)
        self.n_right = np.zeros(len(self.ks), np.int64)
        self._search, self._queries, self._options = search, queries, options

    def answers(self) -> Iterator[tuple[list[str], Votes]]:
        """Yield the keys and votes of the test rows, in order."""
        row_cells = len(self.ks) * (1 + len(self.classes) * self._options.proba)
        for batch in self._search.neighbors(self._queries, self.ks[-1]):
            n_queries, first = len(batch.ids), batch.queries.start
            n_parts = min(-(-n_queries * row_cells // WRITTEN_CELLS), n_queries)
            for part in even_slices(n_queries, n_parts):
                run = slice(first + part.start, first + part.stop)
                yield (
                    self._queries.keys(run),
                    self._vote(Batch(run, batch.distances[part], batch.ids[part])),
                )

    def _vote(self, batch: Batch) -> Votes:
        options = self._options
        votes = self._search.counter.vote(
            batch.distances,
            batch.ids,
            options.weights,
            first_k=self.ks[0],
            shares=options.proba,
            n_jobs=options.jobs,
        )
        if self._queries.n_labelled:
            truth = number_labels(self._queries.chunks(batch.queries), self.classes)
            self.n_right += (votes.winners == truth[:, None]).sum(axis=0)
        if not options.k:
            return votes
        column = [self.ks.index(options.k)]
        return Votes(votes.winners[:, column], votes.shares[:, column])
