"""Search the training rows for the test rows: from memory, or from the files as they are read."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mrknn.backends import Backend
from mrknn.backends.engine import Batch, Engine
from mrknn.cli.settings import choose_metric, runs_tasks, shows_progress
from mrknn.cli.training import Training, can_reach
from mrknn.prediction.votes import VoteCounter
from mrknn.progress import progress_bar
from mrknn.search import Method, Workers
from mrknn.search.rows.dense import check_values
from mrknn.sources import ArraySource, Source
from mrknn.tables.encode.encoder import Encoder, number_values
from mrknn.tables.encode.source import TableSource
from mrknn.tables.schema.parsing import number_labels
from mrknn.tables.schema.queries import Queries

# `--memory` must hold this many copies of the rows: parsed, encoded, indexed, and room to work.
HELD_COPIES = 5
# When files are streamed, a block of rows and a batch of queries each get this part of it.
STREAMED_PARTS = 12


def hold(rows: NDArray[np.float64], backend: Backend, options: Namespace) -> ArraySource:
    """Return a source that keeps these rows in memory."""
    n_partitions = options.partitions or backend.count_partitions(*rows.shape)
    with Workers(options.jobs) as workers:
        return ArraySource(rows, Method(choose_metric(options)), n_partitions, workers)


class Search:
    """The training rows, ready to be searched.

    Attributes
    ----------
    counter : VoteCounter
        Turns the neighbours that `neighbors` finds into votes.
    """

    def __init__(
        self, training: Training, encoder: Encoder, backend: Backend, options: Namespace
    ) -> None:
        self._encoder, self._backend, self._options = encoder, backend, options
        files, survey, chunks = training
        classes = number_values(survey.labels.counts)
        self._source: Source
        codes = None
        if chunks:
            codes, rows = number_labels(chunks, classes), encoder.encode(chunks)
            chunks.clear()
            self._source = hold(rows, backend, options)
        else:
            method, part = Method(choose_metric(options)), options.memory // STREAMED_PARTS
            # Each batch of queries reads the files again.
            backend.batch_bytes = max(backend.batch_bytes, part)
            portable = can_reach(backend, files)
            self._source = TableSource(files, survey, encoder, method, part, portable)
        class_weights = None
        if options.class_weight:
            counts = np.array([survey.labels.counts[label] for label in classes])
            class_weights = survey.n_rows / (len(classes) * counts)
        self.counter = VoteCounter(codes, len(classes), class_weights)

    def neighbors(self, queries: Queries, k: int) -> Iterator[Batch]:
        """Yield the `k` nearest training rows to each test row, in order."""
        options, source = self._options, self._source

        def load(run: slice) -> NDArray[np.float64]:
            rows = self._encoder.encode(queries.chunks(run))
            with Workers(options.jobs) as workers:
                check_values(rows, workers)
            return rows

        shown = shows_progress(options)
        is_read_here = not runs_tasks(options) and options.backend != "multiprocessing"
        if not (isinstance(source, TableSource) and is_read_here):
            engine = Engine(source, self._backend, options.jobs, shown)
            yield from engine.search(load, queries.n_rows, k)
            return
        # The engine counts partitions, and a whole file is one: count training rows instead.
        batches = Engine(source, self._backend, options.jobs).search(load, queries.n_rows, k)
        n_done = 0
        while n_done < queries.n_rows:
            title = f"Searching from test row {n_done:,}" if n_done else "Searching"
            with progress_bar(title, shown, source.n_rows) as source.on_rows:
                batch = next(batches)
            n_done = batch.queries.stop
            yield batch
