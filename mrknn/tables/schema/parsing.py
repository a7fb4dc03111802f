"""Turn a file's cells into numbers, categories, labels and keys."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, refuse
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import GAPS, RawBatch, as_text, is_gap, tidy
from mrknn.tables.schema.advice import not_a_number, not_a_target, not_a_vector
from mrknn.tables.schema.heading import Heading
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.matching import match_columns
from mrknn.tables.schema.numbers import (
    NotANumber,
    count_numbers,
    count_times,
    find_decimal_mark,
    parse_numbers,
    parse_vectors,
)
from mrknn.tables.schema.opening import ahead, read_rows
from mrknn.tables.schema.spellings import Spellings

JOINED_CELLS = 2**16
MOST_NAMED_COLUMNS = 30
# Matches whatever cleaning could change. With this many values, it repays looking first.
UNTIDY = rf"(?i)[^ -~]|^ | $|^({'|'.join(map(re.escape, GAPS))}|true|false)$"
MANY_VALUES = 200


class Words(NamedTuple):
    """A text column: some values, which may repeat, and each row's place among them."""

    values: list[str]
    codes: NDArray[np.int32]

    def numbered(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """Return each row's number, or -1 if its value has none."""
        return np.fromiter(map(numbers.get, self.values, repeat(-1)), np.int32)[self.codes]

    def respelled(self, respell: Callable[[str], str]) -> "Words":
        return Words(list(map(respell, self.values)), self.codes)


class Chunk(NamedTuple):
    """Consecutive rows of a file, parsed but not yet filled or scaled.

    Attributes
    ----------
    numbers : ndarray of shape (n_numeric_columns, n_rows)
        NaN marks a gap.
    texts : list of Words
        "" marks a gap.
    labels : Words or None
    keys : Arrow array or None
        Ids, in the type that the file gives them.
    place : callable
        Says where a row is, for a message.
    vectors : ndarray of shape (n_rows, n_vector_features) or None
        The embeddings, side by side, as float32 or float64.
    targets : ndarray of shape (n_rows,) or None
        Stands in for `labels` in regression. NaN marks a test row that has none.
    kept : tuple of Arrow arrays
        The test file's columns that `Choices.keep` names.
    """

    numbers: NDArray[np.float64]
    texts: list[Words]
    labels: Words | None
    keys: pa.Array | None
    place: Callable[[int], str]
    vectors: NDArray[Any] | None = None
    targets: NDArray[np.float64] | None = None
    kept: tuple[pa.Array, ...] = ()

    @property
    def n_rows(self) -> int:
        return self.numbers.shape[1]

    @property
    def n_bytes(self) -> int:
        """About what the chunk takes, with its rows' labels and line numbers."""
        parts = self.numbers, self.vectors, self.keys, *self.kept
        n_codes = self.n_rows * (len(self.texts) + 4)
        return 4 * n_codes + sum(part.nbytes for part in parts if part is not None)

    def cut(self, start: int, stop: int) -> "Chunk":
        """Return a run of the rows."""
        run = slice(start, stop)
        keys, vectors, targets = (
            None if part is None else part[run] for part in (self.keys, self.vectors, self.targets)
        )
        return Chunk(
            self.numbers[:, run],
            [Words(values, codes[run]) for values, codes in self.texts],
            self.labels and Words(self.labels.values, self.labels.codes[run]),
            keys,
            lambda row: self.place(start + row),
            vectors,
            targets,
            tuple(column[run] for column in self.kept),
        )


def regroup(chunks: Iterable[Chunk], n_rows: int) -> Iterator[list[Chunk]]:
    """Yield the rows of consecutive chunks in groups of `n_rows`, and then the rest."""
    group: list[Chunk] = []
    room = n_rows
    for chunk in chunks:
        start = 0
        while start < chunk.n_rows:
            group.append(chunk.cut(start, start + room))
            start += group[-1].n_rows
            room -= group[-1].n_rows
            if not room:
                yield group
                group, room = [], n_rows
    if group:
        yield group


def number_labels(chunks: Iterable[Chunk], classes: Mapping[str, int]) -> NDArray[np.int32]:
    """Return the class number of each labelled row, or -1 if its label is not a class."""
    return np.concatenate([chunk.labels.numbered(classes) for chunk in chunks if chunk.labels])


@dataclass(frozen=True, eq=False)
class Parser:
    """Parses the batches of one file.

    Attributes
    ----------
    heading : Heading
        This file's.
    places, key, kept
        Where this file has the columns that are wanted, as in `Places`.
    decimal : str or None
        None if the first rows hold no fraction. Each batch then shows its own mark.
    """

    layout: Layout
    heading: Heading
    places: list[int | None]
    key: int | None
    kept: list[int]
    decimal: str | None
    is_test: bool

    @classmethod
    def of(cls, layout: Layout, heading: Heading, cells: RawBatch, is_test: bool) -> "Parser":
        """Match a file, given its first rows, to the layout."""
        places, key, kept = match_columns(layout, heading, is_test)
        numeric = [cells.columns[places[column] or 0] for column in layout.numeric]
        is_alike = (cells.format, cells.separator) == (layout.heading.format, layout.separator)
        decimal = layout.dialect.decimal if cells.format in ("csv", "whitespace") else "."
        decimal = decimal or find_decimal_mark(cells, numeric, layout.decimal if is_alike else None)
        return cls(layout, heading, places, key, kept, decimal, is_test)

    def parse(self, cells: RawBatch) -> Chunk:
        layout = self.layout
        columns = [None if place is None else cells.columns[place] for place in self.places]
        numeric, label = [columns[column] for column in layout.numeric], columns[layout.label]
        decimal = self.decimal or find_decimal_mark(cells, numeric) or "."
        numbers = self._parse_numbers(cells, numeric, decimal)
        texts = [self._words(columns[column], column, _category) for column in layout.text]
        labels = targets = keys = None
        if label is not None and layout.choices.task == "regress":
            targets = self._parse_targets(cells, label)
        elif label is not None:
            labels = self._words(label, layout.label, tidy)
        if self.key is not None:
            keys = cells.columns[self.key]
            keys = pc.utf8_trim_whitespace(keys) if pa.types.is_string(keys.type) else keys
        kept = tuple(cells.columns[column] for column in self.kept)
        place, vectors = cells._replace(columns=[]).place, self._parse_vectors(cells, columns)
        return Chunk(numbers, texts, labels, keys, place, vectors, targets, kept)

    def _words(self, cells: pa.Array, column: int, clean: Callable[[str], str]) -> Words:
        words, known = clean_words(cells, clean), dict(self.layout.spellings).get(column)
        # Test rows are respelled once every training value is known.
        if known and not self.is_test and self.heading.file != self.layout.heading.file:
            return words.respelled(Spellings(set(map(clean, known))))
        return words

    def _parse_numbers(
        self, cells: RawBatch, columns: list[pa.Array], decimal: str
    ) -> NDArray[np.float64]:
        n_rows, layout = len(cells.lines), self.layout
        numbers = np.empty((len(columns), n_rows))
        # The columns of a wide or small file are short, so several are converted in one call.
        step, n_done = JOINED_CELLS // n_rows, 0
        origins = dict(layout.origins)
        if (
            step > 1
            and not (layout.times or origins)
            and len({column.type for column in columns}) == 1
        ):
            with suppress(NotANumber):
                while joined := columns[n_done : n_done + step]:
                    values = parse_numbers(pa.concat_arrays(joined), decimal)
                    numbers[n_done : n_done + step] = values.reshape(-1, n_rows)
                    n_done += step
        faults = []
        for at in range(n_done, len(columns)):
            column, values = layout.numeric[at], columns[at]
            try:
                if column in layout.times:
                    numbers[at] = count_times(values, origins.get(column, 0))
                else:
                    numbers[at] = count_numbers(values, origins.get(column, 0), decimal)
            except NotANumber as fault:
                faults.append(not_a_number(layout, column, cells, values, fault.row, decimal))
                if len(faults) == MOST_NAMED_COLUMNS:
                    break
        refuse(faults)
        return numbers

    def _parse_vectors(self, cells: RawBatch, columns: list[pa.Array]) -> NDArray[Any] | None:
        blocks = []
        for column, width in self.layout.vectors:
            try:
                blocks.append(parse_vectors(columns[column], width))
            except NotANumber as fault:
                raise not_a_vector(self.layout, column, cells.place(fault.row)) from None
        return np.hstack(blocks) if len(blocks) > 1 else next(iter(blocks), None)

    def _parse_targets(self, cells: RawBatch, column: pa.Array) -> NDArray[np.float64]:
        try:
            targets = parse_numbers(column, self.decimal or find_decimal_mark(cells, [column]))
        except NotANumber as fault:
            raise not_a_target(self.layout, cells, column, fault.row) from None
        if not self.is_test and (gaps := np.isnan(targets)).any():
            raise not_a_target(self.layout, cells, column, int(gaps.argmax()))
        return targets


def _category(text: str) -> str:
    text = tidy(text)
    # Parquet, pandas and spreadsheets each spell booleans in their own way.
    if text.lower() in ("true", "false"):
        return text.lower()
    return "" if is_gap(text) else text


def clean_words(cells: pa.Array, clean: Callable[[str], str] = _category) -> Words:
    """Return a column as text, with each distinct value cleaned."""
    coded = as_text(cells).dictionary_encode()
    values = coded.dictionary.to_pylist()
    untidy: Iterable[int] = range(len(values))
    if len(values) > MANY_VALUES:
        untidy = pc.indices_nonzero(pc.match_substring_regex(coded.dictionary, UNTIDY)).tolist()
    for at in untidy:
        values[at] = clean(values[at])
    return Words(values, coded.indices.to_numpy())


def _read(
    files: Sequence[File], layout: Layout, is_test: bool
) -> Generator[tuple[Parser, RawBatch], None, None]:
    """Yield each file's parser with each of its batches, of which there is at least one."""
    dialect = replace(layout.dialect, skip=layout.dialect.skip_test) if is_test else layout.dialect

    def needs(heading: Heading) -> list[int | None]:
        places, key, kept = match_columns(layout, heading, is_test)
        return [key, *kept, *(places[column] for column in (layout.label, *layout.features))]

    for file in files:
        parser = None
        try:
            with closing(read_rows(file, dialect, layout.heading, needs)) as batches:
                for heading, cells in batches:
                    parser = parser or Parser.of(layout, heading, cells, is_test)
                    yield parser, cells
        except TableError as error:
            if is_test and error.fixes and error.fixes[0][0] == "--skip":
                error.fixes = [("--skip-test", error.fixes[0][1])]
            raise


def _parse(batches: Iterable[tuple[Parser, RawBatch]]) -> Iterator[Chunk]:
    return (parser.parse(cells) for parser, cells in batches if len(cells.lines))


def open_chunks(
    file: File, layout: Layout, is_test: bool = False
) -> tuple[Parser, Iterator[Chunk]]:
    """Return a file's parser and its chunks. A test file has keys, and may lack labels."""
    batches = ahead(_read([file], layout, is_test))
    first = next(batches)
    return first[0], _parse(chain([first], batches))


def open_all_chunks(
    files: Sequence[File], layout: Layout, is_test: bool = False
) -> Iterator[Iterator[Chunk]]:
    """Yield each file's chunks. The next file is opened while the last chunk of one is in use."""
    return (chunks for _, chunks in open_each(files, layout, is_test))


def open_each(
    files: Sequence[File], layout: Layout, is_test: bool = False
) -> Iterator[tuple[Parser, Iterator[Chunk]]]:
    """Do as `open_all_chunks`, and yield each file's parser too."""
    for parser, batches in groupby(ahead(_read(files, layout, is_test)), lambda pair: pair[0]):
        yield parser, _parse(batches)


def read_again(
    files: Sequence[File], file_rows: Sequence[int], layout: Layout, is_test: bool = False
) -> Iterator[Chunk]:
    """Yield the chunks of files whose rows have been counted."""
    opened = open_all_chunks(files, layout, is_test)
    for chunks, file, n_left in zip(opened, files, file_rows, strict=True):
        for chunk in chunks:
            if (n_left := n_left - chunk.n_rows) < 0:
                break
            yield chunk
        if n_left:
            raise TableError(f"{file.name} changed while it was being read.")
