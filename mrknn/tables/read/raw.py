"""A batch of a file's cells, and what a cell's text can mean."""

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

GAPS = ("", "na", "n/a", "nan", "null", "?")
# A number in any dress, readable or not: 1.5e3, 1,234.5, (12), 12-, $12, 12%, 12 kg.
NUMBER_LIKE = re.compile(
    r"""[-+\N{MINUS SIGN}('$€£¥\ ]* [.,]?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\ ]*
    ([eE][-+]?\d+)? ([-)%$€£¥\ ]* | \ [^\d\s]{1,7})""",
    re.VERBOSE,
)
# A column is numeric if more than this share of its distinct values are numbers.
NUMERIC_SHARE = 0.25
JUDGED_VALUES = 200
# A failed conversion is slow, so a few cells are tried first.
TRIAL_CELLS = 32


class RawBatch(NamedTuple):
    """Consecutive rows of a file, without its blank ones.

    Attributes
    ----------
    file : str
    columns : list of Arrow arrays
        Text for a delimited file. Parquet columns keep their types.
    lines : ndarray of shape (n_rows,)
        The line on which each row starts, or its row number in a Parquet file.
    separator : str or None
        None for Parquet.
    names : tuple of str or None
        Column names that the format itself holds.
    """

    file: str
    columns: list[pa.Array]
    lines: NDArray[np.int64]
    separator: str | None = None
    names: tuple[str, ...] | None = None

    def place(self, row: int) -> str:
        """Return where a row is, for a message."""
        return f"{self.file}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def row(self, row: int) -> list[str]:
        """Return one row of a delimited file."""
        return [tidy(column[row].as_py()) for column in self.columns]

    def without_first_row(self) -> "RawBatch":
        return self._replace(columns=[column[1:] for column in self.columns], lines=self.lines[1:])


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
    return sum(map(is_number_like, values)) > NUMERIC_SHARE * len(values)


def as_text(column: pa.Array) -> pa.Array:
    """Return a column as strings, with an empty one for each null or NaN."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    text = column if pa.types.is_string(column.type) else pc.cast(column, pa.string())
    return text.fill_null("") if text.null_count else text


def first_values(column: pa.Array) -> set[str]:
    """Return enough of a column's distinct values, gaps aside, to tell what it holds."""
    values = as_text(pc.unique(column)[:JUDGED_VALUES]).to_pylist()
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
