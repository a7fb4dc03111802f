"""A batch of a file's cells, and what a cell's text can mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.tables.errors import TableError

# Of the marks of a gap, these words can also be meant as labels.
GAP_WORDS = ("na", "n/a", "nan", "null")
GAPS = ("", "?", "#n/a", "\\n", "<na>", "<null>", *GAP_WORDS)
# The longest row of a text file.
MOST_ROW_BYTES = 2 * 2**20
MOST_COLUMNS = 100_000
# Readers that can choose yield about this many cells at a time.
BATCH_CELLS = 2**20
# A number in any dress, readable or not: 1.5e3, 1,234.5, (12), 12-, $12, 12%, 12 kg.
NUMBER_LIKE = re.compile(
    r"""[-+\N{MINUS SIGN}('$£¥\u20a0-\u20c0\ ]* [.,]?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\ ]*
    ([eE][-+]?\d+)? ([-)%$£¥\u20a0-\u20c0\ ]* | \ [^\d\s]{1,7})""",
    re.VERBOSE,
)
# 72kg, but not 4th. It takes a few values with one unit to tell them from codes such as 3B.
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*(?!th$)([^\d\s.,+-]{1,7})")
FEWEST_WITH_UNIT = 3
# A column is numeric if more than this share of its distinct values are numbers.
NUMERIC_SHARE = 0.25
JUDGED_VALUES = 200
# A failed conversion is slow, so a few cells are tried first.
TRIAL_CELLS = 32


class Kind(StrEnum):
    """What a column holds."""

    UNKNOWN = "unknown"
    NUMBER = "number"
    TIME = "time"
    VECTOR = "vector"
    CATEGORY = "category"
    # Strings, which may be categories, names or prose.
    TEXT = "text"
    OTHER = "other"


class Declared(NamedTuple):
    """What a format says of its columns, which are numbered from 0.

    Attributes
    ----------
    names : tuple of str
    kinds : tuple of Kind
    label : int or None
    spare : tuple of int
        The columns that are neither label nor feature, such as pandas' index.
    first_index : int or None
        For LIBSVM, the index of the feature in the first column.
    """

    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    label: int | None = None
    spare: tuple[int, ...] = ()
    first_index: int | None = None


class RawBatch(NamedTuple):
    """Consecutive rows of a file, without its blank ones.

    Attributes
    ----------
    file : str
    columns : list of Arrow arrays
        Text, unless the format has types. A column that was not read is all null.
    lines : ndarray of shape (n_rows,)
        The line on which each row starts or, if the format has no lines, its row number.
    format : str
    separator : str or None
        That of delimited text.
    declared : Declared or None
        None if any column names are in the first row.
    """

    file: str
    columns: list[pa.Array]
    lines: NDArray[np.int64]
    format: str
    separator: str | None = None
    declared: Declared | None = None

    def place(self, row: int) -> str:
        """Return where a row is, for a message."""
        unit = "row" if self.format in ("parquet", "feather", "orc", "excel") else "line"
        return f"{self.file}, {unit} {self.lines[row]}"

    def row(self, row: int) -> list[str]:
        """Return one row of a batch of text."""
        return [tidy(column[row].as_py()) for column in self.columns]

    def without_first_row(self) -> "RawBatch":
        return self._replace(columns=[column[1:] for column in self.columns], lines=self.lines[1:])


def check_width(file: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise TableError(
            f"{file} has over {MOST_COLUMNS:,} columns. Save so many numbers as one list column."
        )


def tidy(text: str) -> str:
    """Drop the differences that cannot be seen: padding, kinds of space, how accents are stored."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return text.strip().strip("\0").strip()


def is_gap(text: str) -> bool:
    return text.lower() in GAPS


def is_number_like(text: str) -> bool:
    return NUMBER_LIKE.fullmatch(text) is not None


def are_numeric(values: Collection[str]) -> bool:
    """Return whether a column with these distinct values, gaps aside, is meant to hold numbers."""
    units = Counter(match[1] for match in map(WITH_UNIT.fullmatch, values) if match)
    n_alike = max(units.values(), default=0)
    if n_alike >= FEWEST_WITH_UNIT and 2 * n_alike > len(values):
        return True
    return sum(map(is_number_like, values)) > NUMERIC_SHARE * len(values)


def kind_of(type_: pa.DataType) -> Kind:
    """Return what a column of an Arrow type holds."""
    types = pa.types
    if isinstance(type_, pa.BaseExtensionType):
        return kind_of(type_.storage_type)
    if types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_):
        return Kind.NUMBER
    if types.is_boolean(type_) or types.is_dictionary(type_):
        return Kind.CATEGORY
    if types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_):
        return Kind.VECTOR if kind_of(type_.value_type) == Kind.NUMBER else Kind.OTHER
    if types.is_nested(type_) or types.is_interval(type_):
        return Kind.OTHER
    if types.is_temporal(type_):
        return Kind.TIME
    return Kind.UNKNOWN if types.is_null(type_) else Kind.TEXT


def as_text(column: pa.Array) -> pa.Array:
    """Return a column as strings, with an empty one for each null or NaN."""
    if pa.types.is_nested(column.type):
        return pa.array(["" if cell is None else str(cell) for cell in column.to_pylist()], "str")
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    text = column if pa.types.is_string(column.type) else pc.cast(column, pa.string())
    return text.fill_null("") if text.null_count else text


def first_values(column: pa.Array) -> set[str]:
    """Return enough of a column's distinct values, gaps aside, to tell what it holds."""
    values = pc.unique(as_text(column))[:JUDGED_VALUES].to_pylist()
    return {value for value in map(tidy, values) if not is_gap(value)}


def as_floats(text: pa.Array) -> pa.Array | None:
    """Return a text column as float64, or None unless every cell is a plain number."""
    try:
        return pc.cast(text, pa.float64())
    except pa.ArrowInvalid:
        return None


def looks_numeric(column: pa.Array) -> bool | None:
    """Return whether a column is meant to hold numbers, or None if it has only gaps."""
    if len(column) and pa.types.is_string(column.type):
        plain = as_floats(column[:TRIAL_CELLS])
        if plain is not None and not np.isnan(plain.to_numpy(zero_copy_only=False)[0]):
            return True
    values = first_values(column)
    return are_numeric(values) if values else None


def contains_any(column: pa.Array, characters: str) -> bool:
    """Return False if, at a glance at its bytes, no cell of a text column has these characters."""
    text = column.buffers()[2].to_pybytes() if pa.types.is_string(column.type) else b""
    return any(character in text for character in characters.encode())


def is_blank(column: pa.Array) -> NDArray[np.bool_]:
    """Return which cells of a text column hold nothing but spaces."""
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0


def without_blank_rows(cells: RawBatch) -> RawBatch:
    blank = np.ones(len(cells.lines), bool)
    for column in cells.columns:
        blank &= is_blank(column)
        if not blank.any():
            return cells
    kept = pa.array(~blank)
    columns = [column.filter(kept) for column in cells.columns]
    return cells._replace(columns=columns, lines=cells.lines[~blank])
