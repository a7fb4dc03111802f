"""The test file: its rows, their keys and any labels."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from mrknn.tables.errors import TableError, quoted, refuse
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import as_text, is_gap
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, open_chunks
from mrknn.tables.schema.spellings import Spellings
from mrknn.tables.schema.survey import Survey, Vocabulary, misspellings


class Respeller:
    """Spells a test chunk's labels and categories as the training rows do: 1.0 as 1.

    A label that marks a gap, and is no class, becomes "".
    """

    def __init__(self, classes: Collection[str], categories: Sequence[Collection[str]]) -> None:
        self._classes, self._as_class = classes, Spellings(classes)
        self._as_categories = list(map(Spellings, categories))

    def _label(self, text: str) -> str:
        return "" if is_gap(text) and text not in self._classes else self._as_class(text)

    def __call__(self, chunk: Chunk) -> Chunk:
        pairs = zip(chunk.texts, self._as_categories, strict=True)
        texts = [words.respelled(respell) for words, respell in pairs]
        labels = chunk.labels and chunk.labels.respelled(self._label)
        return chunk._replace(texts=texts, labels=labels)


class Queries:
    """The parsed rows of a test file, held in memory.

    Attributes
    ----------
    parser : Parser
    texts : list of Vocabulary
    labels : Vocabulary
        Empty if the file has no label column.
    n_rows, n_gaps : int
    n_labelled : int
        The rows that can be scored. After `match`, there are none unless a label is a class.
    """

    def __init__(self, file: File, layout: Layout) -> None:
        self.parser, chunks = open_chunks(file, layout, is_test=True)
        self._chunks = list(chunks)
        self._starts = [0, *accumulate(chunk.n_rows for chunk in self._chunks)]
        self.n_rows = self._starts[-1]
        if not self.n_rows:
            raise TableError(f"{file.name} has no rows of data.")
        self._count_words()
        self.n_gaps = sum(int(np.isnan(chunk.numbers).sum()) for chunk in self._chunks)
        self._keys = None
        if self.parser.key is not None:
            keys: list[pa.Array] = [chunk.keys for chunk in self._chunks]
            texts = list(map(as_text, keys))
            self._check_keys(pa.chunked_array(texts), self.parser.key)
            self._keys = pa.chunked_array(texts if len({k.type for k in keys}) > 1 else keys)

    def _count_words(self) -> None:
        self.texts, self.labels = [Vocabulary() for _ in self.parser.layout.text], Vocabulary()
        self.n_labelled = 0
        for chunk in self._chunks:
            for vocabulary, words in zip(self.texts, chunk.texts, strict=True):
                vocabulary.add(words, chunk)
            if chunk.labels:
                self.labels.add(chunk.labels, chunk)
            if chunk.targets is not None:
                self.n_labelled += int(np.isfinite(chunk.targets).sum())
        self.n_labelled += self.labels.counts.total() - self.labels.counts[""]

    def _place(self, row: int) -> str:
        at = bisect_right(self._starts, row) - 1
        return self._chunks[at].place(row - self._starts[at])

    def _check_keys(self, keys: pa.ChunkedArray, column: int) -> None:
        title = self.parser.heading.title(column)
        fix = "Name another id column with --id, or key the output by row number with --no-id."
        if (row := keys.index("").as_py()) >= 0:
            raise TableError(
                f"{self._place(row)}: the id, in column {title}, is empty. {fix}", "--no-id"
            )
        if len(keys.unique()) == len(keys):
            return
        first_rows: dict[str, int] = {}
        for row, key in enumerate(keys.to_pylist()):
            if (first := first_rows.setdefault(key, row)) != row:
                raise TableError(
                    f"{self._place(row)}: the id {quoted(key)}, in column {title}, is also at "
                    f"{self._place(first)}. {fix}",
                    "--no-id",
                )

    def match(self, survey: Survey) -> None:
        """Spell labels and categories as the training rows do. Refuses what look like slips."""
        classes = survey.labels.counts
        pairs = zip([survey.labels, *survey.texts], [self.labels, *self.texts], strict=True)
        if any(own.counts.keys() - known.counts.keys() for known, own in pairs):
            respell = Respeller(classes, [known.counts for known in survey.texts])
            self._chunks = list(map(respell, self._chunks))
            self._count_words()
        if self.labels.counts and classes.keys().isdisjoint(self.labels.counts):
            self.n_labelled = 0
        layout = survey.layout
        refuse(
            error
            for column, known, own in zip(layout.text, survey.texts, self.texts, strict=True)
            if own.counts.keys() - known.counts.keys()
            for error in misspellings(layout, column, known, own)
        )

    def count_unseen(self, survey: Survey) -> int:
        """`match` the survey, and return how many cells hold a category that it lacks."""
        self.match(survey)
        return sum(
            own.counts[value]
            for known, own in zip(survey.texts, self.texts, strict=True)
            for value in own.counts.keys() - known.counts.keys()
        )

    def chunks(self, run: slice) -> list[Chunk]:
        """Return a run of the rows."""
        return [
            chunk.cut(max(run.start - start, 0), run.stop - start)
            for chunk, start in zip(self._chunks, self._starts, strict=False)
            if start < run.stop and run.start < start + chunk.n_rows
        ]

    def keys(self, run: slice) -> pa.Array:
        """Return the ids of a run of the rows, in their own type, or their numbers as text."""
        if self._keys is None:
            return as_text(pa.array(np.arange(run.start, run.stop)))
        return self._keys[run].combine_chunks()
