"""From chunks of test rows to written results, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from mrknn.backends.engine import Answer
from mrknn.cli.frozen import class_names
from mrknn.cli.output.report import needs_matrix
from mrknn.cli.output.results import WRITERS, Contents, Results, choose_output
from mrknn.cli.output.tally import ClassTally, ErrorTally, Tally
from mrknn.cli.settings import PredictSettings
from mrknn.cli.training import choose_max_k
from mrknn.jit.workers import even_slices
from mrknn.mapreduce.hits import NEIGHBOR_BYTES
from mrknn.prediction.batches import Answerer
from mrknn.prediction.listing import Lister
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.targets import Question
from mrknn.search import Method, Rows, Workers
from mrknn.sources.stored.names import RowNames
from mrknn.sources.stored.source import StoredSource
from mrknn.tables.encode.encoder import Encoder
from mrknn.tables.read.raw import as_text
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk
from mrknn.tables.schema.queries import Respeller

# Results are written about this many cells at a time.
WRITTEN_CELLS = 2**19
# A batch is held beside the one before it, and beside its parts for each partition.
BATCH_COPIES = 3

# Consecutive test rows, with the answer to them.
Batches = Iterable[tuple[list[Chunk], Answer]]


@dataclass(frozen=True)
class Answering:
    """All that turns test chunks into queries, and answers into results. It holds no rows.

    Attributes
    ----------
    encoder : Encoder or None
        None if the model takes rows of numbers as they are.
    ks : range
        Those that are scored.
    """

    layout: Layout
    encoder: Encoder | None
    method: Method
    answerer: Answerer
    ks: range
    contents: Contents
    settings: PredictSettings

    @classmethod
    def of(
        cls, model: Model, layout: Layout, settings: PredictSettings, kept_names: Sequence[str] = ()
    ) -> "Answering":
        k, n_listed, n_rows = settings.k, settings.neighbors, model.source.n_rows
        max_k = choose_max_k(settings, settings.max_k or k, n_rows)
        ks = range(k if k and not settings.max_k else 1, max_k + 1)
        n_searched = choose_max_k(settings, max(max_k, n_listed), n_rows)
        question = Question(n_searched, ks[0], settings.weights, settings.proba, ties=settings.ties)
        classes = class_names(model)
        if settings.proba and not classes:
            raise ValueError("--proba is for classes, and this model predicts a number.")
        contents = Contents(classes, None if k else max_k, settings.proba, n_listed, kept_names)
        contents.check()
        answerer = (Lister if n_listed else Answerer)(model.targets.rule, [question])
        return cls(layout, model.encoder, model.source.method, answerer, ks, contents, settings)

    @property
    def question(self) -> Question:
        return self.answerer.questions[0]

    def respell(self, chunk: Chunk) -> Chunk:
        """Return a chunk that has not been through `Queries.match` as if it had."""
        categories = self.encoder.categories if self.encoder else []
        return Respeller(set(self.contents.classes), categories)(chunk)

    def rows(self, chunks: Sequence[Chunk]) -> Rows:
        """Return consecutive chunks as checked queries."""
        if self.encoder and self.encoder.scale:
            rows = self.encoder.encode(chunks)
        else:
            parts = [c.numbers.T if c.vectors is None else c.vectors for c in chunks]
            rows = np.ascontiguousarray(np.concatenate(parts))
            rows = self.encoder.transform(rows) if self.encoder else rows
        with Workers(self.settings.jobs) as workers:
            self.method.check(rows, workers)
        return rows

    def choose_batch_bytes(self, model: Model, usual: int, parsed_bytes: int) -> int:
        """Return a backend's `batch_bytes`, given its usual ones and the size of a parsed row.

        Partitions on disk leave all of `--memory` to the queries, and the more of those visit a
        partition at once, the more they share in the cache.
        """
        source = model.source
        if isinstance(source, StoredSource) and source.n_partitions > 1:
            usual = max(usual, self.settings.memory // BATCH_COPIES)
        counted = source.row_bytes + NEIGHBOR_BYTES * (self.question.k + 2)
        return max(usual * counted // (counted + parsed_bytes), 1)

    def search(
        self, model: Model, chunks: Iterator[Chunk], n_rows: int, runtime: Runtime
    ) -> Batches:
        """Answer so many rows, which are read as the model asks for them."""
        feed = _Feed(self, chunks, (n_rows, model.source.n_features))
        for _, answer in model.batches(feed, self.question, self.answerer, runtime):
            yield feed.taken, answer
        # A file that has grown says so as it ends.
        next(chunks, None)

    def write(
        self, stream: IO[bytes], batches: Batches, first_row: int = 0, names: RowNames | None = None
    ) -> Tally:
        """Write a whole file of results, and return how right they were."""
        settings, classes = self.settings, self.contents.classes
        tally: Tally = ErrorTally(self.ks)
        if classes:
            tally = ClassTally(self.ks, classes, needs_matrix(settings))

        def results() -> Iterator[Results]:
            row = first_row
            for chunks, answer in batches:
                start = 0
                for chunk in chunks:
                    own = [part[start : start + chunk.n_rows] for part in answer]
                    tally.add(chunk, own[0][:, : len(self.ks)])
                    start += chunk.n_rows
                yield from self._results(chunks, answer, range(row, row + start), names)
                row += start

        WRITERS[choose_output(settings.output, settings.format)[1]](
            stream, self.contents, results()
        )
        return tally

    def _results(
        self, chunks: list[Chunk], answer: Answer, numbers: range, names: RowNames | None
    ) -> Iterator[Results]:
        contents, k, n_rows = self.contents, self.settings.k, len(numbers)
        if chunks[0].keys is None:
            keys = as_text(pa.array(np.arange(numbers.start, numbers.stop)))
        else:
            keys = pa.concat_arrays([chunk.keys for chunk in chunks])
        kept = list(map(pa.concat_arrays, zip(*(chunk.kept for chunk in chunks), strict=True)))
        written = slice(self.ks.index(k), self.ks.index(k) + 1) if k else slice(len(self.ks))
        n_parts = -(-n_rows * len(contents.column_names) // WRITTEN_CELLS)
        for part in even_slices(n_rows, min(n_parts, n_rows)):
            predictions = answer[0][part, written]
            shares = answer[1][part, written] if contents.proba else predictions[:, :0]
            listed = [each[part, : contents.n_neighbors] for each in answer[-3:]]
            yield Results(
                keys[part],
                predictions,
                shares.reshape(len(predictions), -1),
                self._neighbors(listed, names) if contents.n_neighbors else [],
                [cells[part] for cells in kept],
            )

    def _neighbors(self, listed: list[Any], names: RowNames | None) -> list[pa.Array]:
        """Return the id, label and distance of the nearest rows, then of the next, and so on."""
        distances, ids, known = (each.T.ravel() for each in listed)
        classes, n_rows = self.contents.classes, len(listed[0])
        columns = [
            names.take(ids) if names else pa.array(ids),
            pa.array(classes).take(known) if classes else pa.array(known),
            pa.array(distances),
        ]
        return [cells[at : at + n_rows] for at in range(0, len(ids), n_rows) for cells in columns]


class _Feed:
    """Stands in for the queries, whose runs are asked for in order. `taken` is the last run."""

    def __init__(self, answering: Answering, chunks: Iterator[Chunk], shape: tuple[int, int]):
        self.shape, self.taken = shape, list[Chunk]()
        self._answering, self._chunks = answering, chunks
        self._rest: Chunk | None = None

    def __getitem__(self, run: slice) -> Rows:
        self.taken, room = [], run.stop - run.start
        while room:
            chunk = self._rest or next(self._chunks)
            self.taken.append(chunk.cut(0, room))
            self._rest = chunk.cut(room, chunk.n_rows) if chunk.n_rows > room else None
            room -= self.taken[-1].n_rows
        return self._answering.rows(self.taken)
