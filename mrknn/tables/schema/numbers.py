"""Turn a column of cells into numbers, or name the cell that is not one."""

import re
from bisect import bisect_left

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.raw import (
    GAPS,
    TRIAL_CELLS,
    RawBatch,
    as_floats,
    as_text,
    contains_any,
    first_values,
)

# The search's own limit: beyond it, squares overflow.
LARGEST_NUMBER = 1e150
FRACTION = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class NotANumber(Exception):
    """The cell in `row` cannot be searched as a number."""

    def __init__(self, row: int) -> None:
        self.row = row


def holds_numbers(column: pa.Array) -> bool:
    """Return whether a column's type is numeric, as a Parquet column's can be."""
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(is_kind(column.type) for is_kind in kinds)


def find_decimal_mark(
    cells: RawBatch, columns: list[pa.Array], usual: str | None = None
) -> str | None:
    """Return the decimal mark of numeric columns, or None if they hold no fraction.

    `usual` is the mark of files like this one.
    """
    if cells.separator in (",", None):
        return "."
    marked = [
        column.filter(pc.match_substring_regex(column, "[.,]"))
        for column in columns
        if contains_any(column, ".,")
    ]
    clear = {".": 0, ",": 0}
    doubtful = {}
    for value in sorted(set().union(*map(first_values, marked))):
        if match := FRACTION.fullmatch(value):
            if THOUSANDS.fullmatch(value):
                doubtful[match[1]] = value
            else:
                clear[match[1]] += 1
    if any(clear.values()):
        return max(clear, key=clear.__getitem__)
    if usual or not doubtful:
        return usual
    # Only where semicolons separate fields does a point commonly mark thousands.
    if cells.separator != ";" and "," not in doubtful:
        return "."
    mark, value = doubtful.popitem()
    raise TableError(
        f"{cells.file}: {quoted(value)} could be a fraction or thousands. For a fraction, use "
        f"--decimal '{mark}'. Otherwise save the numbers without thousands separators."
    )


def parse_numbers(column: pa.Array, decimal: str | None) -> NDArray[np.float64]:
    """Return a column's numbers, with NaN for its gaps. Raises NotANumber."""
    if holds_numbers(column) and not pa.types.is_decimal(column.type):
        numbers = pc.cast(column, pa.float64(), safe=False)
    else:
        text = as_text(column)
        if decimal == ",":
            # A point would then mark thousands, and must not pass for a decimal mark.
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        numbers = as_floats(text[:TRIAL_CELLS]) and as_floats(text)
        if numbers is None:
            numbers = _convert_untidy(text)
    values = numbers.to_numpy(zero_copy_only=False)
    if (too_large := np.abs(values) > LARGEST_NUMBER).any():
        raise NotANumber(int(too_large.argmax()))
    return values


def _convert_untidy(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(GAPS)), None, text)
    numbers = as_floats(text)
    if numbers is None:
        rows = range(len(text))
        raise NotANumber(bisect_left(rows, True, key=lambda r: as_floats(text[: r + 1]) is None))
    return numbers
