"""Turn a column of cells into numbers, times or vectors, or name the cell that is not one."""

import re
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.raw import (
    GAPS,
    TRIAL_CELLS,
    Kind,
    RawBatch,
    as_floats,
    as_text,
    contains_any,
    first_values,
    kind_of,
)

# The search's own limit: beyond it, squares overflow.
LARGEST_NUMBER = 1e150
FRACTION = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
CLOCK = r"\d\d:\d\d:\d\d(\.\d+)?"
ISO_TIME = re.compile(rf"\d{{4}}-\d\d-\d\d([T ]\d\d:[-+\d:.]+Z?)?|{CLOCK}")
VECTOR = re.compile(r"\[[-+\d.eE]*[\s,][-+\d.eE\s,]+\]")
HALF_BITS = 32
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TIME_TYPES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]


class NotANumber(Exception):
    """The cell in `row` cannot be searched as a number."""

    def __init__(self, row: int) -> None:
        self.row = row


def find_decimal_mark(
    cells: RawBatch, columns: list[pa.Array], usual: str | None = None
) -> str | None:
    """Return the decimal mark of numeric columns, or None if they hold no fraction.

    `usual` is the mark of files like this one.
    """
    if cells.separator == "," or cells.format not in ("csv", "whitespace"):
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
    # Spreadsheets mark thousands with points, and they write only these separators.
    if cells.separator not in (";", "\t") and "," not in doubtful:
        return "."
    mark, value = doubtful.popitem()
    raise TableError(
        f"{cells.file}: {quoted(value)} could be a fraction or thousands. For a fraction, use "
        f"--decimal '{mark}'. Otherwise save the numbers without thousands separators.",
        "--decimal",
        mark,
    )


def parse_numbers(column: pa.Array, decimal: str | None) -> NDArray[np.float64]:
    """Return a column's numbers, with NaN for its gaps. Raises NotANumber."""
    if kind_of(column.type) == Kind.NUMBER and not pa.types.is_decimal(column.type):
        numbers = pc.cast(column, pa.float64(), safe=False)
    else:
        text = as_text(column)
        if decimal == ",":
            # A point would then mark thousands, and must not pass for a decimal mark.
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        numbers = as_floats(text[:TRIAL_CELLS]) and as_floats(text)
        if numbers is None:
            numbers = _convert_untidy(text, as_floats)
    values = numbers.to_numpy(zero_copy_only=False)
    if (too_large := np.abs(values) > LARGEST_NUMBER).any():
        raise NotANumber(int(too_large.argmax()))
    return values


def _convert_untidy(text: pa.Array, convert: Callable[[pa.Array], pa.Array | None]) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(GAPS)), None, text)
    converted = convert(text)
    if converted is None:
        rows = range(len(text))
        raise NotANumber(bisect_left(rows, True, key=lambda r: convert(text[: r + 1]) is None))
    return converted


def parse_times(column: pa.Array) -> NDArray[np.float64]:
    """Return seconds since 1970 or since midnight, with NaN for gaps. Raises NotANumber.

    Text must follow ISO 8601. A time without a zone is taken as UTC.
    """
    if kind_of(column.type) != Kind.TIME:
        column = _convert_untidy(as_text(column), _as_times)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    rate = TICKS_A_SECOND[column.type.unit]
    # Dividing in two steps gives the same float whatever the unit.
    seconds, rest = np.divmod(ticks.fill_null(0).to_numpy(), rate)
    return np.where(column.is_null().to_numpy(False), np.nan, seconds + rest / rate)


def count_numbers(column: pa.Array, origin: int, decimal: str = ".") -> NDArray[np.float64]:
    """Do as `parse_numbers`, counting from an origin before the last digits are lost."""
    if origin and pa.types.is_string(column.type):
        with suppress(NotANumber):
            column = _convert_untidy(column, _as_integers)
    if not (origin and pa.types.is_integer(column.type)):
        numbers = parse_numbers(column, decimal)
        return numbers - origin if origin else numbers
    # The halves are subtracted apart, so that nothing overflows and only their sum rounds.
    whole = column.fill_null(0).to_numpy()
    highs, lows = np.divmod(whole.astype(f"{whole.dtype.kind}8"), 2**HALF_BITS)
    high, low = map(float, divmod(origin, 2**HALF_BITS))
    values = (highs - high) * 2.0**HALF_BITS + (lows - low)
    return np.where(column.is_null().to_numpy(False), np.nan, values)


def count_times(column: pa.Array, origin: int) -> NDArray[np.float64]:
    """Do as `parse_times`, counting from an origin before the last digits are lost."""
    if kind_of(column.type) != Kind.TIME:
        column = _convert_untidy(as_text(column), _as_times)
    if not (origin and pa.types.is_timestamp(column.type)):
        return parse_times(column) - origin
    ticks = pc.subtract_checked(column.view(pa.int64()), origin * TICKS_A_SECOND[column.type.unit])
    return parse_times(ticks.view(column.type))


def _as_integers(text: pa.Array) -> pa.Array | None:
    for kind in pa.int64(), pa.uint64():
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    return None


def _as_times(text: pa.Array) -> pa.Array | None:
    if re.fullmatch(CLOCK, next(filter(None, (cell.as_py() for cell in text)), "")):
        text = pc.replace_substring_regex(text, f"^{CLOCK}$", r"1970-01-01 \0")
    for type_ in TIME_TYPES:
        with suppress(pa.ArrowInvalid):
            text[:TRIAL_CELLS].cast(type_)
            return text.cast(type_)
    return None


def as_lists(column: pa.Array) -> pa.Array:
    """Return a column of lists as it is, and text such as [0.5, 1] as lists of text."""
    if kind_of(column.type) == Kind.VECTOR:
        return column
    spaced = pc.replace_substring(pc.utf8_trim(as_text(column), "[] \r\n"), ",", " ")
    return pc.ascii_split_whitespace(spaced)


def parse_vectors(column: pa.Array, width: int) -> NDArray[Any]:
    """Return lists of numbers as an array of shape (n_rows, width). Raises NotANumber."""
    lists = as_lists(column)
    if (misfits := pc.list_value_length(lists).fill_null(0).to_numpy() != width).any():
        raise NotANumber(int(misfits.argmax()))
    cells = lists.flatten()
    try:
        values = cells.to_numpy(False) if cells.type == pa.float32() else parse_numbers(cells, ".")
    except NotANumber as fault:
        raise NotANumber(fault.row // width) from None
    if not (is_finite := np.isfinite(values)).all():
        raise NotANumber(int(is_finite.argmin()) // width)
    return values.reshape(-1, width)
