"""Decide what each column is for, from the first rows of the training files."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, counted, listed, quoted
from mrknn.tables.read.delimited import Dialect
from mrknn.tables.read.files import File
from mrknn.tables.read.formats import read_cells
from mrknn.tables.read.raw import as_text, looks_numeric
from mrknn.tables.schema.heading import Heading, split_heading
from mrknn.tables.schema.numbers import (
    NotANumber,
    find_decimal_mark,
    holds_numbers,
    parse_numbers,
)

# Further files are opened until the sample has this many rows.
SAMPLE_ROWS = 200
FEWEST_COUNTED_ROWS = 3
# Whole numbers that all differ are no accident in this many rows, or in fewer if their range is
# so narrow that this many equal pairs would be expected.
TOO_MANY_FOR_CHANCE = 50
EXPECTED_PAIRS = 7
ID_LIKE_NAME = re.compile(r".*([ _.-][iI][dD]|[a-z]I[dD])")


@dataclass(frozen=True)
class Choices:
    """The columns that the user named. A list's entries may hold several, with commas between."""

    label: str | None = None
    id: str | None = None
    no_id: bool = False
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()


@dataclass(frozen=True)
class Layout:
    """What each column of the first training file is for. Columns are numbered from 0.

    Attributes
    ----------
    ids : tuple of int
        The columns that identify rows, with the best key first.
    numeric, text : tuple of int
        The features.
    as_typed : frozenset of int
        The text columns that the user declared, whose values are not questioned.
    unseen : frozenset of int
        The columns that are taken to be numeric only because their first rows are all gaps.
    separator, decimal : str or None
        Those of the first training file. `decimal` is None if its first rows hold no fraction.
    """

    dialect: Dialect
    choices: Choices
    heading: Heading
    label: int
    ids: tuple[int, ...]
    numeric: tuple[int, ...]
    text: tuple[int, ...]
    as_typed: frozenset[int]
    unseen: frozenset[int]
    separator: str | None
    decimal: str | None


def find_layout(files: Sequence[File], dialect: Dialect, choices: Choices) -> Layout:
    """Read the first rows of the training files, and decide."""
    heading, sample, separator, decimal = _sample(files, dialect)
    width = len(heading.names)
    if width < 2:
        raise TableError(
            f"{heading.file} has one column, but a label and a feature are needed. If something "
            "other than , ; | or a tab separates its fields, name it with --separator."
        )
    features, dropped, as_typed = (
        _choose_all(heading, getattr(choices, name), f"--{name}")
        for name in ("features", "drop", "categorical")
    )
    label = _choose_label(heading, choices, features, dropped)
    free = [column for column in range(width) if column not in {label, *dropped}]
    ids = _find_ids(heading, sample, [c for c in free if c not in features], choices, decimal)
    if ids and ids[0] in {label, *features}:
        raise TableError(f"--id: column {heading.title(ids[0])} is also the label or a feature.")
    used = [c for c in free if c not in ids and (c in features or not features)]
    if not used:
        left_out = listed([heading.title(column) for column in ids])
        raise TableError(
            f"{heading.file} has no column left to use as a feature."
            + f" Taken as ids: column {left_out}. Name any feature with --features." * bool(ids)
        )
    if not (features or choices.id or choices.no_id):
        _refuse_possible_ids(heading, sample, [c for c in used if c not in as_typed], decimal)
    kinds = {c: c not in as_typed and _is_numeric(heading, c, sample[c]) for c in used}
    numeric = [column for column in used if kinds[column] is not False]
    text = [column for column in used if kinds[column] is False]
    unseen = frozenset(column for column in used if kinds[column] is None)
    roles = tuple(ids), tuple(numeric), tuple(text), frozenset(as_typed), unseen
    return Layout(dialect, choices, heading, label, *roles, separator, decimal)


def _sample(
    files: Sequence[File], dialect: Dialect
) -> tuple[Heading, list[pa.Array], str | None, str | None]:
    """Return the first file's heading, the first rows by column, the separator and decimal mark."""
    first = None
    for file in files:
        with closing(read_cells(file, dialect)) as batches:
            heading, cells = split_heading(next(batches), dialect, first)
        if first is None:
            first, first_cells, sample = heading, cells, cells.columns[: len(heading.names)]
        else:
            first = replace(first, n_numbers=first.n_numbers or heading.n_numbers)
            for column, place in enumerate(first.match(heading)):
                if place is not None:
                    sample[column] = _joined(sample[column], cells.columns[place])
        if len(sample[0]) >= SAMPLE_ROWS:
            break
    assert first is not None
    if not len(sample[0]):
        raise TableError(f"{first.file} has no rows of data.")
    decimal = dialect.decimal or find_decimal_mark(first_cells, sample)
    return first, sample, first_cells.separator, decimal


def _joined(left: pa.Array, right: pa.Array) -> pa.Array:
    parts = [left, right]
    return pa.concat_arrays(parts if left.type == right.type else list(map(as_text, parts)))


def _choose_all(heading: Heading, entries: Sequence[str], option: str) -> set[int]:
    names = [
        name for entry in entries for name in ([entry] if heading.find(entry) else entry.split(","))
    ]
    return {heading.choose(name.strip(), option) for name in names}


def _choose_label(heading: Heading, choices: Choices, features: set[int], dropped: set[int]) -> int:
    if choices.label is not None:
        label = heading.choose(choices.label, "--label")
    else:
        label = len(heading.names) - 1
        # pandas saves a DataFrame's index as the last column of a Parquet file.
        label -= heading.is_typed and label in heading.unnamed
        if label in heading.find("id") + heading.unnamed:
            raise TableError(
                f"{heading.file}: the last column is called 'id' or has no name, so it is not "
                "taken as the label. Name the label column with --label."
            )
    if label in features | dropped:
        raise TableError(
            f"Column {heading.title(label)} is the label, so it cannot be "
            f"{'a feature' if label in features else 'dropped'}. Name another with --label."
        )
    return label


def _whole_numbers(column: pa.Array, decimal: str | None) -> NDArray[np.float64] | None:
    try:
        values = parse_numbers(column, decimal)
    except (NotANumber, pa.ArrowException):
        return None
    return values if (values == np.floor(values)).all() else None


def _counts_rows(values: NDArray[np.float64]) -> bool:
    return len(values) >= FEWEST_COUNTED_ROWS and values[0] in (0, 1) and all(np.diff(values) == 1)


def _find_ids(
    heading: Heading, sample: list[pa.Array], free: list[int], choices: Choices, decimal: str | None
) -> list[int]:
    ends = 0, len(heading.names) - 1
    ids = heading.find("id") + [column for column in heading.unnamed if column in ends]
    values = None if choices.no_id else _whole_numbers(sample[0], decimal)
    if values is not None and _counts_rows(values):
        ids = [*ids, 0]
    ids = [column for column in ids if column in free]
    # An id that is named may be in the test file alone.
    if choices.id and (heading.find(choices.id) or choices.id.isdecimal() or not heading.named):
        ids.insert(0, heading.choose(choices.id, "--id"))
    return list(dict.fromkeys(ids))


def _refuse_possible_ids(
    heading: Heading, sample: list[pa.Array], used: list[int], decimal: str | None
) -> None:
    for column in used:
        if column and not ID_LIKE_NAME.fullmatch(heading.names[column]):
            continue
        values = _whole_numbers(sample[column], decimal)
        if values is None or len(sample[column].unique()) < len(values):
            continue
        expected_pairs = len(values) * (len(values) - 1) / 2 / (np.ptp(values) + 1)
        if len(values) >= TOO_MANY_FOR_CHANCE or expected_pairs >= EXPECTED_PAIRS:
            raise TableError(
                f"{heading.file}: column {heading.title(column)} holds a different whole number in "
                f"each of its first {counted(len(values), 'row')}, like an id. Use --id "
                f"{heading.argument(column)} if it is one, or --no-id if it is a feature."
            )


def _is_numeric(heading: Heading, column: int, cells: pa.Array) -> bool | None:
    """Return None if there is nothing to tell by."""
    if pa.types.is_nested(cells.type):
        raise TableError(
            f"{heading.file}: column {heading.title(column)} holds {quoted(str(cells.type))}, not "
            f"numbers or text. Leave it out with --drop {heading.argument(column)}."
        )
    is_numeric = holds_numbers(cells) or looks_numeric(cells)
    return bool(is_numeric) if heading.is_typed else is_numeric
