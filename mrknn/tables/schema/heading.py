"""Tell a header from a row of data, and match each file's columns to the first file's."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import quote

import numpy as np
import pyarrow as pa

from mrknn.tables.errors import TableError, counted, how_to_skip, listed, quoted
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.raw import (
    Declared,
    Kind,
    RawBatch,
    as_floats,
    is_blank,
    is_gap,
    is_number_like,
    looks_numeric,
    tidy,
)

# What pandas calls an index that has no name.
PLACEHOLDER = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
JUDGED_ROWS = 1000
TITLE_ROWS = 10
LABEL_NAMES = ("label", "target", "class", "category", "species", "outcome")


def fold(name: str) -> str:
    """Return a column's name without what varies between copies of it: case and word breaks."""
    return re.sub(r"[\s_]+|(?<=\w)-", "", name).casefold()


@dataclass(frozen=True)
class Heading:
    """The columns of a file.

    Attributes
    ----------
    file : str
    names : tuple of str
        One for each column, but for empty ones at the end. All are "" without a header.
    named : bool
    n_fields : int
        The number of columns, with the empty ones at the end.
    n_numbers : int
        How many numbers the first row of data has.
    format : str
    kinds, label, spare, first_index
        What the format declares, as in `Declared`.
    n_partitions : int
        How many of the last columns come from the names of folders.
    """

    file: str
    names: tuple[str, ...]
    named: bool
    n_fields: int
    n_numbers: int
    format: str
    kinds: tuple[Kind, ...]
    label: int | None = None
    spare: tuple[int, ...] = ()
    first_index: int | None = None
    n_partitions: int = 0

    @classmethod
    def of(cls, file: str, format_: str, declared: Declared) -> "Heading":
        names = tuple(_name(tidy(name)) for name in declared.names)
        n_numbers = declared.kinds.count(Kind.NUMBER)
        return cls(file, names, any(declared.names), len(names), n_numbers, format_, *declared[1:])

    @property
    def indexes(self) -> range:
        """The LIBSVM indexes of the features."""
        if self.first_index is None or self.label is None:
            return range(1, 1)
        return range(self.first_index, self.first_index + self.label)

    def title(self, column: int) -> str:
        """Return what messages call a column."""
        return quoted(self.names[column]) if self.names[column] else str(column + 1)

    def word(self, column: int) -> str:
        """Return how an option names a column."""
        name = self.names[column]
        is_plain = name.isprintable() and not name.startswith("-") and self.find(name) == [column]
        return name if is_plain else str(column + 1)

    def argument(self, column: int) -> str:
        """Return how to name a column in a shell."""
        return quote(self.word(column))

    @property
    def unnamed(self) -> list[int]:
        """The columns that a header leaves without a name."""
        return [column for column, name in enumerate(self.names) if self.named and not name]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            if name:
                places.setdefault(fold(name), []).append(column)
        return places

    def find(self, name: str) -> list[int]:
        """Return the columns of exactly this name, or else those of nearly this name."""
        alike = self._places.get(fold(name), [])
        return [column for column in alike if self.names[column] == name] or alike

    def choose(self, name: str, option: str) -> int:
        """Return the column that an option names, or numbers from 1."""
        found = self.find(tidy(name))
        if len(found) > 1:
            raise TableError(
                f"{option}: {self.file} has {len(found)} columns called {quoted(name)}. Give the "
                f"number of one: {listed([str(column + 1) for column in found])}."
            )
        if found:
            return found[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        known = f"Its columns are {listed(list(map(self.title, range(len(self.names)))), 30)}"
        if not self.named:
            known = f"It has no header, so give a number from 1 to {len(self.names)}"
        raise TableError(f"{option}: {self.file} has no column {quoted(name)}. {known}.")

    def choose_all(self, entries: Sequence[str], option: str) -> list[int]:
        """Return the columns that an option's entries name. An entry may have commas between."""
        names = [
            name
            for entry in entries
            for name in ([entry] if self.find(entry) else entry.split(","))
        ]
        return list(dict.fromkeys(self.choose(name.strip(), option) for name in names))

    def match(self, other: "Heading", label: int | None = None) -> list[int | None]:
        """Return where another file has each of these columns. It may lack the `label` column."""
        width = len(self.names)
        if self.named and other.named and self.names != other.names:
            return [self._match_name(column, other) for column in range(width)]
        if self.indexes and other.indexes:
            features = [other.indexes.index(index) for index in self.indexes]
            return [*features, *range(len(other.indexes), len(other.names))][:width]
        places: list[int | None] = list(range(width))
        if label is not None and other.label is None and len(other.names) < width:
            lacks_label = other.n_fields in (width - 1, self.n_fields - 1)
            if lacks_label:
                return [*places[:label], None, *places[label:-1]]
        if not len(other.names) <= width <= other.n_fields:
            raise TableError(
                f"{other.file} has {counted(len(other.names), 'column')} and {self.file} has "
                f"{width}. Without a header in both, their columns must come in the same order."
            )
        label = self.label if label is None else label
        if label is not None and other.label in places and not self.named:
            places.remove(other.label)
            places.insert(label, other.label)
        return places

    def _match_name(self, column: int, other: "Heading") -> int | None:
        name = self.names[column]
        if not name:
            own, others = (heading.unnamed for heading in (self, other))
            return others[own.index(column)] if len(own) == len(others) else None
        found = other.find(name)
        if len(found) > 1 or (found and self.find(other.names[found[0]]) != [column]):
            raise TableError(
                f"The columns of {other.file} cannot be matched to those of {self.file}, because "
                f"more than one is called {quoted(name)}."
            )
        return found[0] if found else None


def split_heading(
    cells: RawBatch, dialect: Dialect, first: Heading | None = None
) -> tuple[Heading, RawBatch]:
    """Return a file's heading, and its first batch without the header.

    `first` is the heading of the first training file, if this is another.
    """
    if cells.declared is not None:
        return Heading.of(cells.file, cells.format, cells.declared), cells
    top, place, n_fields = cells.row(0), cells.place(0), len(cells.columns)
    header, is_guess = dialect.header, dialect.header is None
    if header is None:
        if first is None:
            header = _starts_with_header(cells)
        else:
            header = first.named if first.file == cells.file else _repeats_header(top, first)
    if is_guess and not header and first is not None and first.named:
        _refuse_title(cells, first)
        if dialect.skip:
            raise TableError(
                f"{place} does not hold the column names, though {first.file} has them there. The "
                "skipped lines may be rows of data."
            )
    rows = cells.without_first_row() if header else cells
    width = n_fields
    while width > 1 and not top[width - 1] and is_blank(cells.columns[width - 1]).all():
        width -= 1
    for column in range(1, width - 1):
        if header and is_guess and not top[column] and not is_blank(rows.columns[column]).all():
            line = _line_of_names(cells, width)
            raise TableError(
                f"{place}: column {column + 1} has no name. If the column names are further "
                f"down, {how_to_skip(line)}. If they are on this line, "
                "use --header.",
                *(["--skip", str(line - 1)] if 2 * sum(map(bool, top)) <= width else ["--header"]),
            )
    names = tuple(map(_name, top[:width])) if header else ("",) * width
    n_numbers = sum(map(is_number_like, rows.row(0))) if len(rows.lines) else 0
    kinds = (Kind.UNKNOWN,) * width
    return Heading(cells.file, names, header, n_fields, n_numbers, cells.format, kinds), rows


def _name(text: str) -> str:
    return "" if PLACEHOLDER.fullmatch(text) else text


def _line_of_names(cells: RawBatch, width: int) -> int:
    rows = range(min(len(cells.lines), JUDGED_ROWS))
    return int(cells.lines[next((row for row in rows if all(cells.row(row)[1:width])), 1)])


def _refuse_title(cells: RawBatch, first: Heading) -> None:
    """Raise TableError if the first file's header stands a few rows down in this one."""
    for row in range(1, min(len(cells.lines), TITLE_ROWS)):
        if 2 * sum(bool(first.find(text)) for text in cells.row(row)) > len(cells.columns):
            raise TableError(
                f"{cells.place(row)} holds the column names, but there are lines above it. To "
                f"pass over them, {how_to_skip(int(cells.lines[row]))}.",
                "--skip",
                str(cells.lines[row] - 1),
            )


def _repeats_header(top: list[str], first: Heading) -> bool:
    words = [text for text in top if not is_gap(text) and not is_number_like(text)]
    has_numbers = any(map(is_number_like, top))
    if not first.named:
        return not has_numbers and first.n_numbers > 1 and len(words) >= len(first.names) - 1
    n_known = sum(bool(first.find(text)) for text in top)
    if has_numbers:
        return 2 * n_known > len(top) and any(first.find(word) for word in words or top)
    return n_known > 0 or not first.n_numbers or len(words) >= len(top)


def _starts_with_header(cells: RawBatch) -> bool:
    """Compare each cell of the first row with the column below it."""
    top = cells.row(0)
    signs = Counter(
        _sign(text, column[1:]) for text, column in zip(top, cells.columns, strict=True)
    )
    filled = [text for text in top if text]
    if not any(map(is_number_like, filled)):
        n_odd, n_new = signs["word over numbers"], signs["new"] + signs["only new"]
        if n_odd > 1 or n_odd + n_new > 2 * signs["recurs"]:
            return True
        if signs["recurs"] > n_new:
            return False
        if len(cells.lines) == 1 or len(filled) == 1 or fold(top[-1]) in (*LABEL_NAMES, "y"):
            return True
    elif signs["recurs"] or not (signs["word over numbers"] or _could_name(filled, signs)):
        return False
    raise TableError(
        f"{cells.place(0)}: {quoted((cells.separator or ' ').join(top))} could be column names or "
        "data. Say which with --header or --no-header.",
        "--header",
    )


def _could_name(filled: list[str], signs: Counter[str]) -> bool:
    """Return whether a row with numbers may be names: years, wavelengths or pandas' 0, 1, 2."""
    if len(filled) > 2 and filled == list(map(str, range(len(filled)))):
        return True
    if signs["only new"] or any(fold(text) in LABEL_NAMES for text in filled):
        return True
    numbers = as_floats(pa.array(list(filter(is_number_like, filled))))
    steps = np.diff(numbers.to_numpy()) if numbers and signs["new"] else []
    return len(steps) > 1 and abs(np.sign(steps).sum()) == len(steps)


def _sign(text: str, below: pa.Array) -> str:
    if is_gap(text) or is_number_like(text):
        return "none"
    if looks_numeric(below):
        return "word over numbers"
    counts = Counter(map(tidy, below[:JUDGED_ROWS].to_pylist()))
    if text in counts or below.index(text).as_py() >= 0:
        return "recurs"
    if len(counts) == counts.total():
        return "none"
    return "only new" if counts.total() >= 20 and min(counts.values()) > 1 else "new"
