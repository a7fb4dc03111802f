"""Say why a cell cannot be read, and what to do about it."""

import pyarrow as pa

from mrknn.tables.errors import TableError, counted, quoted
from mrknn.tables.read.raw import (
    WITH_UNIT,
    RawBatch,
    as_text,
    first_values,
    is_gap,
    is_number_like,
    tidy,
)
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.numbers import FRACTION, LARGEST_NUMBER, THOUSANDS

# With more values than this, a column of numbers is hardly meant as categories.
FEW_VALUES = 20


def _cell(column: pa.Array, row: int) -> str:
    return tidy(as_text(column[row : row + 1])[0].as_py())


def _is_too_large(text: str) -> bool:
    try:
        return abs(float(text)) > LARGEST_NUMBER
    except ValueError:
        return False


def not_a_number(
    layout: Layout, column: int, cells: RawBatch, values: pa.Array, row: int, decimal: str
) -> TableError:
    """Return the error for a cell of a numeric column."""
    heading, text = layout.heading, _cell(values, row)
    what = "a time" if column in layout.times else "a number"
    cause = (
        f"{cells.place(row)}, column {heading.title(column)}: {quoted(text)} cannot be read as "
        f"{what}."
    )
    fraction = FRACTION.fullmatch(text)
    if column in layout.times:
        fix = "Save times like 2024-01-31 18:30:00, with a zone in all rows or in none."
    elif _is_too_large(text):
        return TableError(f"{cause} Numbers must lie within ±{LARGEST_NUMBER:g}.")
    elif fraction and (mark := fraction[1]) != decimal and not THOUSANDS.fullmatch(text):
        fix = f"If '{mark}' is the decimal mark throughout, use --decimal '{mark}'."
        return TableError(f"{cause} {fix}", "--decimal", mark)
    elif is_number_like(text) or WITH_UNIT.fullmatch(text):
        fix = f"Save numbers like -1234{decimal}5, with no units or thousands marks."
    elif column in layout.unseen:
        fix = f"The column is empty in the first rows of {heading.file}."
    elif len(layout.numeric) > 1 and not any(is_number_like(_cell(c, row)) for c in cells.columns):
        return TableError(
            f"{cells.place(row)} has no numbers at all: if it holds units or a header, remove it."
        )
    else:
        fix = "Correct the cell, or empty it."
    name = heading.argument(column)
    option = "--categorical" if len(first_values(values)) <= FEW_VALUES else "--drop"
    return TableError(
        f"{cause} {fix} If the column holds categories, use --categorical {name}. To leave it out, "
        f"use --drop {name}.",
        # Where the first training file has numbers, it is more likely the cell that is wrong.
        *([option, heading.word(column)] if cells.file == heading.file else []),
    )


def not_a_vector(layout: Layout, column: int, place: str) -> TableError:
    heading, width = layout.heading, dict(layout.vectors)[column]
    return TableError(
        f"{place}, column {heading.title(column)}: the cell is not a list of "
        f"{counted(width, 'finite number')}, as the first training rows are. Correct it or, if "
        f"the column is no embedding, use --drop {heading.argument(column)}.",
        "--drop",
        heading.word(column),
    )


def not_a_target(layout: Layout, cells: RawBatch, values: pa.Array, row: int) -> TableError:
    text = _cell(values, row)
    cause = f"is {quoted(text)}, but --task regress needs a number. Correct it"
    return TableError(
        f"{cells.place(row)}: the label, in column {layout.heading.title(layout.label)}, "
        f"{'is empty. Fill it in' if is_gap(text) else cause} or remove the row. If another column "
        "is the label, name it with --label."
    )
