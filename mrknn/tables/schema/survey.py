"""Gather what scaling needs from the training rows, and refuse columns that would mislead."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import are_numeric, is_number_like
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, Words, open_chunks
from mrknn.tables.schema.statistics import Statistics

# Each category is a column of the search.
MOST_CATEGORIES = 2000
MOST_CLASSES = 100_000
# A column names its rows, rather than grouping them, if this share of its values are distinct.
NEARLY_ALL = 0.8
FEWEST_JUDGED = 15
# Statistics are updated for this many numbers at a time, which repays merging the counts.
PENDING_NUMBERS = 2**22


class Vocabulary:
    """The values of a text column: how often each occurs, and where it first does."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.places: dict[str, str] = {}

    def add(self, words: Words, chunk: Chunk) -> None:
        for value, count in zip(words.values, np.bincount(words.codes).tolist(), strict=True):
            self.counts[value] += count
        if len(self.places) < len(self.counts):
            first_rows = np.unique(words.codes, return_index=True)[1].tolist()
            for value, row in zip(words.values, first_rows, strict=True):
                if value not in self.places:
                    self.places[value] = chunk.place(row)

    def merge(self, other: "Vocabulary") -> None:
        self.counts += other.counts
        self.places = other.places | self.places

    @property
    def is_nearly_all_distinct(self) -> bool:
        n_values = len(self.counts) - ("" in self.counts)
        n_filled = self.counts.total() - self.counts[""]
        return n_values >= FEWEST_JUDGED and n_values > NEARLY_ALL * n_filled


def find_lookalikes(values: Iterable[str]) -> tuple[str, str] | None:
    """Return two values that differ only in case, letter width, spacing or a final period."""
    seen: dict[str, str] = {}
    for value in values:
        bare = re.sub(r"\s+|(?<=\w)\.$", "", unicodedata.normalize("NFKC", value)).casefold()
        if seen.setdefault(bare, value) != value:
            return seen[bare], value
    return None


def check_spellings(layout: Layout, column: int, places: dict[str, str]) -> None:
    """Raise TableError if a text column has what looks like one category spelled in two ways."""
    if column not in layout.as_typed and (pair := find_lookalikes(places)):
        first, second = (f"{quoted(value)} ({places[value]})" for value in pair)
        raise TableError(
            f"Column {layout.heading.title(column)} has both {first} and {second}. Spell them "
            f"alike or, if they differ, use --categorical {layout.heading.argument(column)}."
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
    """

    def __init__(self, layout: Layout, with_sums: bool) -> None:
        self.layout = layout
        self.file_rows: list[int] = []
        self.numbers = [Statistics(len(layout.numeric), with_sums) for _ in layout.numeric]
        self.texts = [Vocabulary() for _ in layout.text]
        self.labels = Vocabulary()

    @property
    def n_rows(self) -> int:
        return sum(self.file_rows)

    def add_file(self, chunks: Iterable[Chunk]) -> None:
        """Take in the rows of the next file."""
        self.file_rows.append(0)
        pending: list[Chunk] = []
        for chunk in chunks:
            self.file_rows[-1] += chunk.n_rows
            self._add_words(chunk)
            pending.append(chunk)
            if sum(chunk.numbers.size + chunk.n_rows for chunk in pending) >= PENDING_NUMBERS:
                self._add_numbers(pending)
                pending.clear()
        if pending:
            self._add_numbers(pending)

    def _add_words(self, chunk: Chunk) -> None:
        assert chunk.labels is not None
        for vocabulary, words in zip(self.texts, chunk.texts, strict=True):
            vocabulary.add(words, chunk)
        self.labels.add(chunk.labels, chunk)
        if "" in self.labels.places:
            label = self.layout.heading.title(self.layout.label)
            raise TableError(
                f"{self.labels.places['']}: the label, in column {label}, is empty. Fill it in or "
                "remove the row. If another column is the label, name it with --label."
            )
        self._check_sizes()

    def _add_numbers(self, chunks: list[Chunk]) -> None:
        for column, statistics in enumerate(self.numbers):
            statistics.add(np.concatenate([chunk.numbers[column] for chunk in chunks]))

    def merge(self, other: "Survey") -> None:
        """Take in the survey of the files that follow."""
        self.file_rows += other.file_rows
        for statistics, others in zip(self.numbers, other.numbers, strict=True):
            statistics.merge(others)
        for vocabulary, more in zip(self.texts, other.texts, strict=True):
            vocabulary.merge(more)
        self.labels.merge(other.labels)

    def _check_sizes(self) -> None:
        if len(self.labels.counts) > MOST_CLASSES:
            raise self._not_classes(f"over {MOST_CLASSES:,} different values")
        for column, vocabulary in zip(self.layout.text, self.texts, strict=True):
            if len(vocabulary.counts) > MOST_CATEGORIES:
                raise self._not_categories(column, f"over {MOST_CATEGORIES:,} different values")

    def check(self) -> None:
        """Raise TableError if, with every row seen, a column is not what it was taken for."""
        layout, heading = self.layout, self.layout.heading
        self._check_sizes()
        if layout.choices.label is None and self.labels.is_nearly_all_distinct:
            raise self._not_classes("a different value in nearly every row")
        if layout.choices.label is None and len(self.labels.counts) == 1 < self.n_rows:
            raise self._not_classes(f"the one value {quoted(min(self.labels.counts))}")
        for column, vocabulary in zip(layout.text, self.texts, strict=True):
            if column in layout.as_typed:
                continue
            values = [value for value in vocabulary.counts if value]
            if are_numeric(values):
                word = next((value for value in values if not is_number_like(value)), values[0])
                raise TableError(
                    f"{vocabulary.places[word]}, column {heading.title(column)}: {quoted(word)} is "
                    "text, but other rows hold numbers. Correct it or, if the column holds "
                    f"categories, use --categorical {heading.argument(column)}."
                )
            if vocabulary.is_nearly_all_distinct:
                raise self._not_categories(column, "different text in nearly every row")
            check_spellings(layout, column, vocabulary.places)

    def _not_classes(self, what: str) -> TableError:
        heading = self.layout.heading
        return TableError(
            f"{heading.file}: column {heading.title(self.layout.label)} has {what}, so it is not "
            "taken as the label. Name the label column with --label."
        )

    def _not_categories(self, column: int, what: str) -> TableError:
        heading = self.layout.heading
        example = max(self.texts[self.layout.text.index(column)].counts, key=bool)
        return TableError(
            f"{heading.file}: column {heading.title(column)} has {what}, such as "
            f"{quoted(example)}, so it does not hold categories. Leave it out with --drop "
            f"{heading.argument(column)}, or use --id if it names the rows."
        )


def survey_file(layout: Layout, with_sums: bool, file: File) -> Survey:
    """Survey one file: the map step of the statistics job."""
    survey = Survey(layout, with_sums)
    survey.add_file(open_chunks(file, layout)[1])
    return survey
