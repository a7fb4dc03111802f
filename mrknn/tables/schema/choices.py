"""What the user says of the columns, and the label and ids that follow from it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.tables.errors import ANY_COLUMN, TableError, counted
from mrknn.tables.read.raw import as_text
from mrknn.tables.schema.heading import LABEL_NAMES, Heading, fold
from mrknn.tables.schema.numbers import NotANumber, parse_numbers

FEWEST_COUNTED_ROWS = 3
# Whole numbers that nearly all differ are no accident in this many rows. If all differ, fewer
# rows will do, in a range so narrow that this many equal pairs would be expected.
TOO_MANY_FOR_CHANCE = 50
DISTINCT_IDS = 0.9
EXPECTED_PAIRS = 7
ID_LIKE_NAME = re.compile(r".*([ _.-][iI][dD]|[a-z]I[dD])")


@dataclass(frozen=True)
class Choices:
    """The columns that the user named. A list's entries may hold several, with commas between.

    Attributes
    ----------
    task : {"classify", "regress"}
        Whether the label is a class or a number.
    keep : sequence of str
        Columns of the test file that its chunks carry along.
    training_ids : bool
        Whether training chunks have keys too.
    """

    label: str | None = None
    id: str | None = None
    no_id: bool = False
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    task: str = "classify"
    keep: Sequence[str] = ()
    training_ids: bool = False


def choose_label(heading: Heading, choices: Choices) -> int:
    """Return the column that the user or the format names, or else the file's own last."""
    if choices.label is not None:
        return heading.choose(choices.label, "--label")
    if heading.label is not None:
        return heading.label
    label = max({0, *range(len(heading.names) - heading.n_partitions)} - {*heading.spare} or {0})
    if label in heading.find("id") + heading.unnamed:
        raise not_the_label(heading, "the last column is called 'id' or has no name")
    named = heading.find("label") + heading.find("target")
    if named and fold(heading.names[label]) not in LABEL_NAMES:
        cause = f"column {heading.title(named[0])} is named like a label, unlike the last column"
        raise not_the_label(heading, cause)
    return label


def not_the_label(
    heading: Heading, cause: str, likely: Sequence[int] = (), other_fix: str = ""
) -> TableError:
    """Return the question which column is the label. `likely` ones hold a few classes."""
    named = [c for name in LABEL_NAMES for c in heading.find(name) if c < len(heading.names) - 1]
    guesses = named or (likely if len(likely) == 1 else [])
    return TableError(
        f"{heading.file}: {cause}, so mrknn cannot tell the label. Name the label column with "
        f"--label{other_fix}.",
        "--label",
        heading.word(guesses[0]) if guesses else ANY_COLUMN,
    )


def _whole_numbers(column: pa.Array, decimal: str | None) -> NDArray[np.float64] | None:
    try:
        parse_numbers(column[:1], decimal)
        values = parse_numbers(column, decimal)
    except (NotANumber, pa.ArrowException):
        return None
    return values if (values == np.floor(values)).all() else None


def _counts_rows(values: NDArray[np.float64]) -> bool:
    return len(values) >= FEWEST_COUNTED_ROWS and values[0] in (0, 1) and all(np.diff(values) == 1)


def find_ids(
    heading: Heading, sample: list[pa.Array], free: list[int], choices: Choices, decimal: str | None
) -> list[int]:
    """Return the columns, of the `free` ones, that identify rows, with the best key first."""
    ends = 0, len(heading.names) - heading.n_partitions - 1
    ids = heading.find("id") + [column for column in heading.unnamed if column in ends]
    ids += [c for c in heading.spare if len(as_text(sample[c]).unique()) == len(sample[c])]
    values = None if choices.no_id or heading.indexes else _whole_numbers(sample[0], decimal)
    if values is not None and _counts_rows(values):
        ids = [*ids, 0]
    ids = [column for column in ids if column in free]
    # An id that is named may be in the test file alone.
    if choices.id and (heading.find(choices.id) or choices.id.isdecimal() or not heading.named):
        ids.insert(0, heading.choose(choices.id, "--id"))
    return list(dict.fromkeys(ids))


def possible_ids(
    heading: Heading, sample: list[pa.Array], numeric: Sequence[int], decimal: str | None
) -> Iterator[TableError]:
    """Yield a question for each feature that could be an id."""
    for column in () if heading.indexes else numeric:
        if column and not ID_LIKE_NAME.fullmatch(heading.names[column]):
            continue
        values = _whole_numbers(sample[column], decimal)
        if values is None:
            continue
        n_rows, n_distinct = len(values), len(sample[column].unique())
        is_crowded = n_rows * (n_rows - 1) / 2 / (np.ptp(values) + 1) >= EXPECTED_PAIRS
        if (n_distinct == n_rows and is_crowded) or (
            n_rows >= TOO_MANY_FOR_CHANCE and n_distinct >= DISTINCT_IDS * n_rows
        ):
            option = "--id" if n_distinct == n_rows else "--drop"
            yield TableError(
                f"{heading.file}: column {heading.title(column)} holds {n_distinct:,} different "
                f"whole numbers in its first {counted(n_rows, 'row')}, like an id. Use {option} "
                f"{heading.argument(column)} if it is one, or --no-id if it is a feature.",
                option,
                heading.word(column),
            )
