"""Gather what scaling needs from the training rows, and refuse columns that would mislead."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.workers import Workers
from mrknn.tables.errors import TableError, quoted, refuse
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import GAP_WORDS, Kind, are_numeric, is_gap, is_number_like
from mrknn.tables.schema.choices import not_the_label
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.numbers import FRACTION
from mrknn.tables.schema.parsing import Chunk, Words, open_chunks
from mrknn.tables.schema.spellings import find_lookalikes
from mrknn.tables.schema.statistics import Statistics

MOST_CATEGORIES = 2_000_000
MOST_CLASSES = 100_000
# A column's first values are enough to tell what it holds, and to quote a place.
JUDGED_VALUES = 5000
# A column names its rows, rather than grouping them, if this share of its values are distinct.
NEARLY_ALL = 0.8
FEWEST_JUDGED = 15
# Statistics are updated for this many numbers at a time, which repays merging the counts.
PENDING_NUMBERS = 2**22
NUMBER_NS = 8


class Vocabulary:
    """The values of a text column: how often each occurs, and where the first few first do."""

    def __init__(self, known: Iterable[str] = (), elsewhere: str = "a later row") -> None:
        self.counts: Counter[str] = Counter(iter(known))
        self._places: dict[str, str] = {}
        self._elsewhere = elsewhere

    def add(self, words: Words, chunk: Chunk) -> None:
        counts, get = self.counts, self.counts.get
        for value, count in zip(words.values, np.bincount(words.codes).tolist(), strict=True):
            counts[value] = get(value, 0) + count
        if len(self._places) < min(len(counts), JUDGED_VALUES):
            first_rows = np.unique(words.codes, return_index=True)[1][:JUDGED_VALUES].tolist()
            for value, row in zip(words.values, first_rows, strict=False):
                if value not in self._places:
                    self._places[value] = chunk.place(row)

    def merge(self, other: "Vocabulary") -> None:
        self.counts.update(other.counts)
        if len(self._places) < JUDGED_VALUES:
            self._places = other._places | self._places

    def respelled(self, respell: Callable[[str], str]) -> "Vocabulary":
        other = Vocabulary()
        for value, count in self.counts.items():
            other.counts[respell(value)] += count
        other._places = {respell(value): place for value, place in reversed(self._places.items())}
        return other

    def place(self, value: str) -> str:
        """Return where a value first occurs, for a message."""
        return self._places.get(value, self._elsewhere)

    @property
    def first_values(self) -> list[str]:
        return list(filter(None, islice(self.counts, JUDGED_VALUES)))

    @property
    def is_nearly_all_distinct(self) -> bool:
        n_values = len(self.counts) - ("" in self.counts)
        n_filled = self.counts.total() - self.counts[""]
        return n_values >= FEWEST_JUDGED and n_values > NEARLY_ALL * n_filled


def misspellings(layout: Layout, column: int, *vocabularies: Vocabulary) -> Iterator[TableError]:
    """Yield an error if a text column has what looks like one category spelled in two ways."""
    owners = {value: own for own in vocabularies for value in own.counts}
    if column not in layout.as_typed and (pair := find_lookalikes(owners)):
        first, second = (f"{quoted(value)} ({owners[value].place(value)})" for value in pair)
        yield TableError(
            f"Column {layout.heading.title(column)} has both {first} and {second}. Spell them "
            f"alike or, if they differ, use --categorical {layout.heading.argument(column)}.",
            "--categorical",
            layout.heading.word(column),
        )


class Survey:
    """The statistics of some training rows.

    Attributes
    ----------
    file_rows : list of int
        The number of rows in each file.
    numbers : list of Statistics
    texts : list of Vocabulary
    labels : Vocabulary
        Empty in regression.
    """

    def __init__(self, layout: Layout, with_sums: bool, n_jobs: int | None = 1) -> None:
        self.layout, self._n_jobs = layout, n_jobs
        self.file_rows: list[int] = []
        self.texts = [Vocabulary() for _ in layout.text]
        self.labels = Vocabulary()
        self._numbers = [Statistics(len(layout.numeric), with_sums) for _ in layout.numeric]
        self._pending: list[NDArray[np.float64]] = []
        self._n_pending = 0

    @property
    def n_rows(self) -> int:
        return sum(self.file_rows)

    @property
    def numbers(self) -> list[Statistics]:
        self.add_pending()
        return self._numbers

    def add_file(self, chunks: Iterable[Chunk]) -> None:
        """Take in the rows of the next file."""
        self.file_rows.append(0)
        for chunk in chunks:
            self.file_rows[-1] += chunk.n_rows
            for vocabulary, words in zip(self.texts, chunk.texts, strict=True):
                vocabulary.add(words, chunk)
            if chunk.labels:
                self.labels.add(chunk.labels, chunk)
            refuse(self._excesses())
            self._pending.append(chunk.numbers)
            self._n_pending += chunk.numbers.size + chunk.n_rows
            if self._n_pending >= PENDING_NUMBERS:
                self.add_pending()

    def add_pending(self) -> None:
        """Bring the statistics up to date, and let go of the rows that were waiting for that."""

        def add(columns: slice) -> None:
            for column in range(columns.start, columns.stop):
                self._numbers[column].add(np.concatenate([part[column] for part in self._pending]))

        if self._pending:
            n_rows = sum(part.shape[1] for part in self._pending)
            with Workers(self._n_jobs) as workers:
                workers.map(add, workers.split(len(self._numbers), n_rows * NUMBER_NS))
        self._pending, self._n_pending = [], 0

    def merge(self, other: "Survey") -> None:
        """Take in the survey of the files that follow."""
        self.file_rows += other.file_rows
        for statistics, others in zip(self.numbers, other.numbers, strict=True):
            statistics.merge(others)
        for vocabulary, more in zip(self.texts, other.texts, strict=True):
            vocabulary.merge(more)
        self.labels.merge(other.labels)

    def check(self, is_whole: bool = True) -> None:
        """Raise TableError if a column is not what it was taken for.

        Unless every row has been seen, it is too soon to say that the label holds no classes.
        """
        refuse(self._excesses())
        doubts = list(self._doubts_of_label()) if is_whole else []
        refuse([*(doubts or self._missing_labels()), *self._doubts_of_texts()])

    def _excesses(self) -> Iterator[TableError]:
        if len(self.labels.counts) > MOST_CLASSES:
            yield self._not_classes(f"over {MOST_CLASSES:,} different values")
        for column, vocabulary in zip(self.layout.text, self.texts, strict=True):
            if len(vocabulary.counts) > MOST_CATEGORIES:
                yield self._not_categories(column, f"over {MOST_CATEGORIES:,} different values")

    def _missing_labels(self) -> Iterator[TableError]:
        layout = self.layout
        for label in self.labels.counts:
            is_meant = label.lower() in GAP_WORDS or (label and layout.label in layout.as_typed)
            if is_gap(label) and not is_meant:
                yield TableError(
                    f"{self.labels.place(label)}: the label, in column "
                    f"{layout.heading.title(layout.label)}, is "
                    f"{f'{quoted(label)}, which marks a gap' if label else 'empty'}. Fill it in or "
                    "remove the row. If another column is the label, name it with --label."
                )

    def _doubts_of_label(self) -> Iterator[TableError]:
        layout, classes = self.layout, self.labels.first_values
        if layout.choices.label is not None or layout.label in layout.as_typed or not classes:
            return
        if self.labels.is_nearly_all_distinct:
            yield self._not_classes("a different value in nearly every row")
        elif layout.heading.kinds[layout.label] == Kind.CATEGORY:
            return
        elif len(self.labels.counts) == 1 < self.n_rows:
            yield self._not_classes(f"the one value {quoted(classes[0])}")
        elif len(classes) > 2 and all(is_number_like(text) or is_gap(text) for text in classes):
            is_fraction = (FRACTION.fullmatch(text.rstrip("0")) for text in classes)
            are_many = len(classes) > max(FEWEST_JUDGED, (2 * self.n_rows) ** 0.5)
            if any(is_fraction) or (are_many and layout.heading.label is None):
                yield self._not_classes(f"{len(self.labels.counts):,} different numbers")

    def _doubts_of_texts(self) -> Iterator[TableError]:
        layout, heading = self.layout, self.layout.heading
        for column, vocabulary in zip(layout.text, self.texts, strict=True):
            if column in layout.as_typed:
                continue
            values = vocabulary.first_values
            if heading.kinds[column] != Kind.TEXT and are_numeric(values):
                word = next((value for value in values if not is_number_like(value)), values[0])
                yield TableError(
                    f"{vocabulary.place(word)}, column {heading.title(column)}: {quoted(word)} is "
                    "text, but other rows hold numbers. Correct it or, if the column holds "
                    f"categories, use --categorical {heading.argument(column)}.",
                    "--categorical",
                    heading.word(column),
                )
            elif vocabulary.is_nearly_all_distinct:
                yield self._not_categories(column, "different text in nearly every row")
            else:
                yield from misspellings(layout, column, vocabulary)

    def _not_classes(self, what: str) -> TableError:
        layout, classes = self.layout, self.labels.first_values
        texts = zip(layout.text, self.texts, strict=True)
        return not_the_label(
            layout.heading,
            f"column {layout.heading.title(layout.label)} has {what}",
            [c for c, text in texts if len(text.counts) > 1 and not text.is_nearly_all_distinct],
            ", or predict a number with --task regress"
            * (len(classes) > 1 and are_numeric(classes)),
        )

    def _not_categories(self, column: int, what: str) -> TableError:
        heading = self.layout.heading
        example = self.texts[self.layout.text.index(column)].first_values[0]
        return TableError(
            f"{heading.file}: column {heading.title(column)} has {what}, such as "
            f"{quoted(example)}, so it does not hold categories. Leave it out with --drop "
            f"{heading.argument(column)}, or use --id if it names the rows.",
            "--drop",
            heading.word(column),
        )


def survey_file(
    layout: Layout, with_sums: bool, file: File, medians: Container[int] | None = None
) -> Survey:
    """Survey one file in a task, with the `medians` of some numeric columns, by default all."""
    survey, count = Survey(layout, with_sums), len(layout.numeric)
    if medians is not None:
        survey.numbers[:] = [Statistics(count, with_sums, at in medians) for at in range(count)]
    survey.add_file(open_chunks(file, layout)[1])
    survey.add_pending()
    return survey
