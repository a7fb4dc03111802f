"""Turn a file's cells into numbers, categories, labels and keys."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, listed, quoted
from mrknn.tables.read.files import File
from mrknn.tables.read.formats import read_cells
from mrknn.tables.read.raw import RawBatch, as_text, is_gap, is_number_like, tidy
from mrknn.tables.schema.heading import Heading, split_heading
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.numbers import (
    FRACTION,
    LARGEST_NUMBER,
    THOUSANDS,
    NotANumber,
    find_decimal_mark,
    parse_numbers,
)

JOINED_CELLS = 2**14


class Words(NamedTuple):
    """A text column: some values, which may repeat, and each row's place among them."""

    values: list[str]
    codes: NDArray[np.int32]

    def numbered(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """Return each row's number, or -1 if its value has none."""
        return np.array([numbers.get(value, -1) for value in self.values], np.int32)[self.codes]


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
    place : callable
        Says where a row is, for a message.
    """

    numbers: NDArray[np.float64]
    texts: list[Words]
    labels: Words | None
    keys: pa.Array | None
    place: Callable[[int], str]

    @property
    def n_rows(self) -> int:
        return self.numbers.shape[1]

    def cut(self, start: int, stop: int) -> "Chunk":
        """Return the features and labels of a run of the rows."""
        texts = [Words(values, codes[start:stop]) for values, codes in self.texts]
        labels = self.labels and Words(self.labels.values, self.labels.codes[start:stop])
        numbers = self.numbers[:, start:stop]
        return Chunk(numbers, texts, labels, None, lambda row: self.place(start + row))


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


@dataclass(frozen=True)
class Parser:
    """Parses the batches of one file.

    Attributes
    ----------
    heading : Heading
        This file's.
    places : list of int or None
        Where this file has each column of the layout.
    key : int or None
        This file's column of ids, if they are wanted.
    decimal : str or None
        None if the first rows hold no fraction. Each batch then shows its own mark.
    """

    layout: Layout
    heading: Heading
    places: list[int | None]
    key: int | None
    decimal: str | None

    @classmethod
    def of(cls, layout: Layout, heading: Heading, cells: RawBatch, is_test: bool) -> "Parser":
        """Match a file, given its first rows, to the layout."""
        first = layout.heading
        places = first.match(heading, layout.label if is_test else None)
        needed = [*layout.numeric, *layout.text] + [layout.label] * (not is_test)
        if missing := [column for column in needed if places[column] is None]:
            fix = ""
            if is_test and len(missing) == 1:
                name = first.argument(missing[0])
                fix = f" If it is the label, use --label {name}. Otherwise use --drop {name}."
            titles = listed(list(map(first.title, missing)))
            raise TableError(f"{heading.file} lacks column {titles}, which {first.file} has.{fix}")
        numeric = [cells.columns[places[column] or 0] for column in layout.numeric]
        usual = layout.decimal if cells.separator == layout.separator else None
        decimal = layout.dialect.decimal or find_decimal_mark(cells, numeric, usual)
        key = _find_key(layout, heading, places) if is_test else None
        return cls(layout, heading, places, key, decimal if cells.separator else ".")

    def parse(self, cells: RawBatch) -> Chunk:
        layout = self.layout
        columns = [None if place is None else cells.columns[place] for place in self.places]
        numeric = [columns[column] for column in layout.numeric]
        decided = replace(self, decimal=self.decimal or find_decimal_mark(cells, numeric) or ".")
        numbers = decided._parse_numbers(cells, numeric)
        texts = [_words(columns[column], _category) for column in layout.text]
        labels = None if columns[layout.label] is None else _words(columns[layout.label], tidy)
        keys = None
        if self.key is not None:
            keys = pc.utf8_trim_whitespace(as_text(cells.columns[self.key]))
        return Chunk(numbers, texts, labels, keys, cells._replace(columns=[]).place)

    def _parse_numbers(self, cells: RawBatch, columns: list[pa.Array]) -> NDArray[np.float64]:
        n_rows = len(cells.lines)
        numbers = np.empty((len(columns), n_rows))
        # The columns of a wide text file are short, so several are converted in one call.
        step = max(JOINED_CELLS // n_rows, 1) if cells.separator else 1
        for first in range(0, len(columns), step):
            joined = pa.concat_arrays(columns[first : first + step]) if step > 1 else columns[first]
            try:
                values = parse_numbers(joined, self.decimal)
            except NotANumber as fault:
                later, row = divmod(fault.row, n_rows)
                raise self._not_a_number(cells, row, self.layout.numeric[first + later]) from None
            numbers[first : first + step] = values.reshape(-1, n_rows)
        return numbers

    def _not_a_number(self, cells: RawBatch, row: int, column: int) -> TableError:
        text = tidy(as_text(cells.columns[self.places[column] or 0])[row].as_py())
        is_wordy = bool(cells.separator) and not any(map(is_number_like, cells.row(row)))
        return TableError(
            f"{cells.place(row)}, column {self.layout.heading.title(column)}: {quoted(text)} "
            f"cannot be read as a number. {self._advice(text, column, is_wordy)}"
        )

    def _advice(self, text: str, column: int, is_wordy_row: bool) -> str:
        layout, heading = self.layout, self.layout.heading
        if _is_too_large(text):
            return f"Numbers must lie within ±{LARGEST_NUMBER:g}."
        fraction = FRACTION.fullmatch(text)
        if fraction and (mark := fraction[1]) != self.decimal and not THOUSANDS.fullmatch(text):
            return f"If '{mark}' is the decimal mark throughout, use --decimal '{mark}'."
        if is_number_like(text):
            fix = f"Save numbers like -1234{self.decimal}5, with no units or thousands marks."
        elif column in layout.unseen:
            fix = f"The column is empty in the first rows of {heading.file}."
        elif is_wordy_row and len(layout.numeric) > 1:
            return "The line has no numbers at all: if it holds units or a header, remove it."
        else:
            fix = "Correct the cell, or empty it."
        return (
            f"{fix} If the column holds categories, use --categorical {heading.argument(column)}."
        )


def open_chunks(
    file: File, layout: Layout, is_test: bool = False
) -> tuple[Parser, Iterator[Chunk]]:
    """Return a file's parser and its chunks. A test file has keys, and may lack labels."""
    dialect = replace(layout.dialect, skip=layout.dialect.skip_test) if is_test else layout.dialect
    batches = read_cells(file, dialect)
    heading, cells = split_heading(next(batches), dialect, layout.heading)
    parser = Parser.of(layout, heading, cells, is_test)

    def parse_all() -> Iterator[Chunk]:
        with closing(batches):
            for batch in chain([cells], batches):
                if len(batch.lines):
                    yield parser.parse(batch)

    return parser, parse_all()


def _find_key(layout: Layout, heading: Heading, places: list[int | None]) -> int | None:
    """Return the test file's column of ids."""
    name = layout.choices.id
    if layout.choices.no_id:
        return None
    if name and heading.named and layout.heading.named and not name.isdecimal():
        return heading.choose(name, "--id")
    own = [column for column in heading.find("id") if column not in places]
    shared = [places[column] for column in layout.ids]
    keys = shared[:1] if name else own + shared
    return next((key for key in keys if key is not None), None)


def _category(text: str) -> str:
    text = tidy(text)
    # Parquet, pandas and spreadsheets each spell booleans in their own way.
    if text.lower() in ("true", "false"):
        return text.lower()
    return "" if is_gap(text) else text


def _words(column: pa.Array, clean: Callable[[str], str]) -> Words:
    coded = as_text(column).dictionary_encode()
    return Words(list(map(clean, coded.dictionary.to_pylist())), coded.indices.to_numpy())


def _is_too_large(text: str) -> bool:
    try:
        return abs(float(text)) > LARGEST_NUMBER
    except ValueError:
        return False
