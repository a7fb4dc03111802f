"""The test files: their rows, keys and any labels.

They are read once to be checked and counted, so that a refusal comes before any search or output.
Unless they are small, they are read again to be answered.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mrknn.tables.errors import TableError, refuse
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import as_text, is_gap
from mrknn.tables.schema.keys import KEY_FIX, KeyChecker
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, Parser, open_each, read_again
from mrknn.tables.schema.spellings import Spellings
from mrknn.tables.schema.survey import MOST_CATEGORIES, Vocabulary, misspellings


class Known(NamedTuple):
    """The classes and categories of the training rows, and whether their medians are known."""

    labels: Vocabulary
    texts: list[Vocabulary]
    fills_gaps: bool = True


class Respeller:
    """Spells a test chunk's labels and categories as the training rows do: 1.0 as 1.

    A label that marks a gap, and is no class, becomes "".
    """

    def __init__(self, classes: Collection[str], categories: Sequence[Collection[str]]) -> None:
        self._classes, self._as_class = classes, Spellings(classes)
        self.as_categories = list(map(Spellings, categories))

    def label(self, text: str) -> str:
        return "" if is_gap(text) and text not in self._classes else self._as_class(text)

    def __call__(self, chunk: Chunk) -> Chunk:
        pairs = zip(chunk.texts, self.as_categories, strict=True)
        texts = [words.respelled(respell) for words, respell in pairs]
        labels = chunk.labels and chunk.labels.respelled(self.label)
        return chunk._replace(texts=texts, labels=labels)


def _conformed(varying: Collection[int], respell: Respeller | None, chunk: Chunk) -> Chunk:
    carried = enumerate([chunk.keys, *chunk.kept])
    keys, *kept = (as_text(cells) if at in varying else cells for at, cells in carried)
    chunk = chunk._replace(keys=keys, kept=tuple(kept))
    return respell(chunk) if respell else chunk


class QuerySurvey:
    """What some test rows hold. Surveys of parts merge.

    Attributes
    ----------
    parsers : list of Parser
        One for each file.
    texts : list of Vocabulary
    labels : Vocabulary
        Empty if no file has a column of classes.
    n_rows, n_gaps : int
    gapped : set of int
        Which of the numeric columns have a gap.
    n_labelled : int
        The rows that can be scored. After `match`, there are none unless a label is a class.
    """

    def __init__(self, files: Sequence[File], layout: Layout) -> None:
        self.files, self.layout, self.parsers = files, layout, list[Parser]()
        self.texts, self.labels = [Vocabulary() for _ in layout.text], Vocabulary()
        self.n_rows = self.n_gaps = self.n_labelled = 0
        self.gapped: set[int] = set()
        self._respell: Respeller | None = None
        # The types that the key and each kept column come in.
        self._types: set[tuple[int, pa.DataType]] = set()

    def add_file(self, parser: Parser) -> None:
        self.parsers.append(parser)
        if (parser.key is None) != (self.parsers[0].key is None):
            files = [self.parsers[0].heading.file, parser.heading.file]
            keyed, bare = files if parser.key is None else files[::-1]
            raise TableError(f"{keyed} has ids, but {bare} has none. {KEY_FIX}", "--no-id")

    def add(self, chunk: Chunk) -> None:
        gaps = np.isnan(chunk.numbers).sum(axis=1)
        self.n_rows += chunk.n_rows
        self.n_gaps += int(gaps.sum())
        self.gapped.update(np.flatnonzero(gaps).tolist())
        if chunk.targets is not None:
            self.n_labelled += int(np.isfinite(chunk.targets).sum())
        carried = enumerate([chunk.keys, *chunk.kept])
        self._types.update((at, cells.type) for at, cells in carried if cells is not None)
        columns = self.layout.label, *self.layout.text
        for column, own, words in zip(
            columns, [self.labels, *self.texts], [chunk.labels, *chunk.texts], strict=True
        ):
            if words:
                own.add(words, chunk)
            if len(own.counts) > MOST_CATEGORIES:
                raise TableError(
                    f"{chunk.place(0)}: column {self.layout.heading.title(column)} of the test "
                    f"rows has over {MOST_CATEGORIES:,} different values."
                )

    def merge(self, other: "QuerySurvey") -> None:
        """Take in the survey of the rows that follow."""
        for parser in other.parsers:
            if parser.heading.file != self.parsers[-1].heading.file:
                self.add_file(parser)
        for own, more in zip([self.labels, *self.texts], [other.labels, *other.texts], strict=True):
            own.merge(more)
        self.n_rows += other.n_rows
        self.n_gaps += other.n_gaps
        self.n_labelled += other.n_labelled
        self.gapped |= other.gapped
        self._types |= other._types

    def _count_labelled(self) -> None:
        if counts := self.labels.counts:
            self.n_labelled = counts.total() - counts[""]

    @property
    def kept_names(self) -> list[str]:
        """What the kept columns are called. One without a name goes by its number."""
        parser = self.parsers[0]
        return [parser.heading.names[column] or str(column + 1) for column in parser.kept]

    def match(self, known: Known) -> None:
        """Spell labels and categories as the training rows do. Refuses what look like slips."""
        classes = known.labels.counts
        pairs = zip([known.labels, *known.texts], [self.labels, *self.texts], strict=True)
        if any(own.counts.keys() - seen.counts.keys() for seen, own in pairs):
            self._respell = respell = Respeller(classes, [seen.counts for seen in known.texts])
            self.labels = self.labels.respelled(respell.label)
            self.texts = list(map(Vocabulary.respelled, self.texts, respell.as_categories))
        self._count_labelled()
        if self.labels.counts and classes.keys().isdisjoint(self.labels.counts):
            self.n_labelled = 0
        refuse(
            error
            for column, seen, own in zip(self.layout.text, known.texts, self.texts, strict=True)
            if own.counts.keys() - seen.counts.keys()
            for error in misspellings(self.layout, column, seen, own)
        )

    def count_unseen(self, known: Known) -> int:
        """Return how many cells, after `match`, hold a category that no training row has."""
        return sum(
            own.counts[value]
            for seen, own in zip(known.texts, self.texts, strict=True)
            for value in own.counts.keys() - seen.counts.keys()
        )

    def conformer(self) -> Callable[[Chunk], Chunk]:
        """Return what respells a chunk, and makes text of a key or kept column of varying type."""
        places = [at for at, _ in self._types]
        return partial(_conformed, {at for at in places if places.count(at) > 1}, self._respell)


class Queries(QuerySurvey):
    """The rows of test files. They are held in memory if they take at most `most_bytes`.

    `row_bytes` is the mean size of a parsed row.
    """

    def __init__(self, files: Sequence[File], layout: Layout, most_bytes: int = 0) -> None:
        super().__init__(files, layout)
        self._file_rows: list[int] = []
        self._held: list[Chunk] = []
        keys, n_bytes = KeyChecker(), 0
        for parser, chunks in open_each(files, layout, is_test=True):
            self.add_file(parser)
            self._file_rows.append(0)
            for chunk in chunks:
                self.add(chunk)
                self._file_rows[-1] += chunk.n_rows
                if parser.key is not None:
                    keys.add(chunk, parser.heading.title(parser.key))
                self._held.append(chunk)
                if (n_bytes := n_bytes + chunk.n_bytes) > most_bytes:
                    self._held.clear()
        if not self.n_rows:
            raise TableError(f"{files[0].name} has no rows of data.")
        self.row_bytes = n_bytes // self.n_rows
        self._count_labelled()
        keys.check(self.chunks())

    def chunks(self) -> Iterator[Chunk]:
        """Yield the rows in order, conformed."""
        chunks = self._held or read_again(self.files, self._file_rows, self.layout, True)
        return map(self.conformer(), chunks)
