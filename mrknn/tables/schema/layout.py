"""Decide what each column is for, from the first rows of the training files."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mrknn.tables.errors import TableError, listed, refuse
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import Kind, RawBatch, as_text, first_values, looks_numeric
from mrknn.tables.schema.choices import Choices, choose_label, find_ids, not_the_label, possible_ids
from mrknn.tables.schema.heading import Heading
from mrknn.tables.schema.numbers import FRACTION, ISO_TIME, VECTOR, as_lists, find_decimal_mark
from mrknn.tables.schema.opening import read_rows
from mrknn.tables.schema.spellings import meaning

# Further files are opened until the sample has this many rows.
SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Layout:
    """What each column of the first training file is for. Columns are numbered from 0.

    Attributes
    ----------
    ids : tuple of int
        The columns that identify rows, with the best key first.
    numeric, text : tuple of int
        The features that have one value in each row.
    vectors : tuple of (int, int)
        Each embedding's column and length. Its features are not scaled, and have no gaps.
    times : frozenset of int
        The numeric columns that hold dates or times, read as seconds.
    as_typed : frozenset of int
        The columns that the user or the format declared as categories. They are not questioned.
    unseen : frozenset of int
        The columns that are taken to be numeric only because their first rows are all gaps.
    spellings : tuple of (int, tuple of str)
        The numbers and booleans in the first rows of the label and of each text column.
    separator, decimal : str or None
        Those of the first training file. `decimal` is None if its first rows hold no fraction.
    is_frozen : bool
        Whether it is a stored model's, so that no option can change it.
    origins : tuple of (int, int)
        The numeric columns that are counted from somewhere other than 0, and from where.
    """

    dialect: Dialect
    choices: Choices
    heading: Heading
    label: int
    ids: tuple[int, ...]
    numeric: tuple[int, ...]
    text: tuple[int, ...]
    vectors: tuple[tuple[int, int], ...]
    times: frozenset[int]
    as_typed: frozenset[int]
    unseen: frozenset[int]
    spellings: tuple[tuple[int, tuple[str, ...]], ...]
    separator: str | None
    decimal: str | None
    is_frozen: bool = False
    origins: tuple[tuple[int, int], ...] = ()

    @property
    def features(self) -> list[int]:
        return sorted([*self.numeric, *self.text, *dict(self.vectors)])

    @property
    def n_vector_features(self) -> int:
        return sum(width for _, width in self.vectors)

    def to_json(self) -> dict[str, Any]:
        """Return the layout as values that `json.dumps` takes."""
        return asdict(self) | {name: sorted(getattr(self, name)) for name in _SETS}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layout":
        """Return the layout that `to_json` described. Raises ValueError if it is malformed."""
        try:
            values = _with_tuples(saved)
            heading = values["heading"]
            heading["kinds"] = tuple(map(Kind, heading["kinds"]))
            values |= {name: frozenset(values[name]) for name in _SETS}
            values |= {name: part(**values[name]) for name, part in _PARTS.items()}
            layout = cls(**values)
            columns = [layout.label, *layout.ids, *layout.features]
            if len({*columns} & {*range(len(heading["names"]))}) < len(columns):
                raise ValueError("a column is out of range, or has two uses")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The layout of the columns is malformed: {error}.") from None
        return layout


_SETS = "times", "as_typed", "unseen"
_PARTS = {"dialect": Dialect, "choices": Choices, "heading": Heading}


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value


def find_layout(files: Sequence[File], dialect: Dialect, choices: Choices) -> Layout:
    """Read the first rows of the training files, and decide."""
    choices = Choices(**_with_tuples(asdict(choices)))
    heading, cells, sample = _sample(files, dialect, choices)
    if len(heading.names) < 2:
        raise TableError(
            f"{heading.file} has one column, but a label and a feature are needed. If something "
            "other than , ; | or spaces separates its fields, name it with --separator."
        )
    decimal = dialect.decimal or find_decimal_mark(cells, sample)
    label, ids, used = _find_roles(heading, sample, choices, decimal)
    as_typed = set(heading.choose_all(choices.categorical, "--categorical"))
    as_typed |= {column for column in used if heading.kinds[column] == Kind.CATEGORY}
    kinds: dict[Kind, list[int]] = {kind: [] for kind in Kind}
    for c in used:
        kinds[Kind.TEXT if c in as_typed else _find_kind(heading.kinds[c], sample[c])].append(c)
    problems = [
        TableError(
            f"{heading.file}: column {heading.title(column)} holds neither numbers, text, times "
            f"nor lists of numbers. Leave it out with --drop {heading.argument(column)}.",
            "--drop",
            heading.word(column),
        )
        for column in kinds[Kind.OTHER]
    ]
    if not (choices.features or choices.id or choices.no_id):
        problems += possible_ids(heading, sample, kinds[Kind.NUMBER], decimal)
    refuse(problems)
    spelled = [label] * (choices.task == "classify") + kinds[Kind.TEXT] if len(files) > 1 else []
    return Layout(
        dialect,
        choices,
        heading,
        label,
        tuple(ids),
        numeric=tuple(sorted(kinds[Kind.NUMBER] + kinds[Kind.TIME] + kinds[Kind.UNKNOWN])),
        text=tuple(kinds[Kind.TEXT]),
        vectors=tuple((column, _length(sample[column])) for column in kinds[Kind.VECTOR]),
        times=frozenset(kinds[Kind.TIME]),
        as_typed=frozenset(as_typed),
        unseen=frozenset(kinds[Kind.UNKNOWN]),
        spellings=tuple((column, _spellings(cells.columns[column])) for column in spelled),
        separator=cells.separator,
        decimal=decimal,
    )


def _sample(
    files: Sequence[File], dialect: Dialect, choices: Choices
) -> tuple[Heading, RawBatch, list[pa.Array]]:
    """Return the first file's heading and batch, and the first rows of all by column."""
    needs = partial(_candidates, choices=choices)
    read = partial(read_rows, dialect=dialect, needs=needs, partitions=_partitions(files, choices))
    with closing(read(files[0], first=None)) as batches:
        first, cells = next(batches)
    if first.first_index is not None and len(files) > 1:
        # Each LIBSVM file names only the features that it has.
        indexes = first.indexes
        for file in [*files[1:], files[0]]:
            with closing(read(file, first=None, indexes=indexes)) as batches:
                first, cells = next(batches)
            indexes = first.indexes or indexes
    sample = cells.columns[: len(first.names)]
    for file in files[1:]:
        if not sample or len(sample[0]) >= SAMPLE_ROWS:
            break
        with closing(
            read(file, first=first, needs=partial(_matching, first, needs(first)))
        ) as rows:
            heading, more = next(rows)
        first = replace(first, n_numbers=first.n_numbers or heading.n_numbers)
        for column, place in enumerate(first.match(heading)):
            if place is not None:
                sample[column] = _joined(sample[column], more.columns[place])
    if not sample or not len(sample[0]):
        raise TableError(f"{first.file} has no rows of data.")
    return first, cells, sample


def _partitions(files: Sequence[File], choices: Choices) -> list[str]:
    """Return the folders' columns that differ among the files, and any that the user may mean."""
    own, others = files[0].partitions, [file.partitions for file in files[1:]]
    varying = [name for name in own if any(each.get(name) != own[name] for each in others)]
    named = [choices.label or "", *choices.features, *choices.drop, *choices.categorical]
    return varying + [name for entry in named for name in entry.split(",")]


def _candidates(heading: Heading, choices: Choices) -> set[int]:
    """Return the columns that could be used, so that no others are read."""
    columns = set(heading.choose_all(choices.features, "--features") or range(len(heading.names)))
    columns |= {0, *heading.spare, choose_label(heading, choices)}
    return columns - set(heading.choose_all(choices.drop, "--drop"))


def _matching(first: Heading, columns: set[int], heading: Heading) -> list[int | None]:
    places = first.match(heading)
    return [places[column] for column in columns]


def _joined(left: pa.Array, right: pa.Array) -> pa.Array:
    parts = [left, right]
    return pa.concat_arrays(parts if left.type == right.type else list(map(as_text, parts)))


def _find_roles(
    heading: Heading, sample: list[pa.Array], choices: Choices, decimal: str | None
) -> tuple[int, list[int], list[int]]:
    """Return the label, the ids and the features."""
    features = set(heading.choose_all(choices.features, "--features"))
    dropped = set(heading.choose_all(choices.drop, "--drop"))
    label = choose_label(heading, choices)
    if label in features | dropped:
        raise TableError(
            f"Column {heading.title(label)} is the label, so it cannot be "
            f"{'a feature' if label in features else 'dropped'}. Name another with --label."
        )
    if heading.kinds[label] in (Kind.VECTOR, Kind.OTHER):
        cause = f"column {heading.title(label)} holds several values in each row"
        likely = [c for c, kind in enumerate(heading.kinds) if kind in (Kind.TEXT, Kind.CATEGORY)]
        raise not_the_label(heading, cause, likely)
    free = [column for column in range(len(heading.names)) if column not in {label, *dropped}]
    ids = find_ids(heading, sample, [c for c in free if c not in features], choices, decimal)
    if ids and ids[0] in {label, *features}:
        raise TableError(f"--id: column {heading.title(ids[0])} is also the label or a feature.")
    used = [c for c in free if (c in features if features else c not in (*ids, *heading.spare))]
    if not used:
        left_out = listed([heading.title(column) for column in ids])
        raise TableError(
            f"{heading.file} has no column left to use as a feature."
            + f" Taken as ids: column {left_out}. Name any feature with --features." * bool(ids)
        )
    return label, ids, used


def _find_kind(declared: Kind, cells: pa.Array) -> Kind:
    """Return what a column holds, which is UNKNOWN if it has only gaps."""
    if declared not in (Kind.UNKNOWN, Kind.TEXT):
        return declared
    if declared == Kind.UNKNOWN and looks_numeric(cells):
        return Kind.NUMBER
    values = first_values(cells)

    def are_most(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.fullmatch(value)) for value in values) > len(values)

    # Whole numbers are declared as strings because they are codes. Fractions never are codes.
    patterns = {Kind.TIME: ISO_TIME, Kind.VECTOR: VECTOR, Kind.NUMBER: FRACTION}
    found = (kind for kind, pattern in patterns.items() if are_most(pattern))
    return next(found, Kind.TEXT if values else declared)


def _length(cells: pa.Array) -> int:
    """Return the usual length of a column's lists."""
    lengths = pc.list_value_length(as_lists(cells[:SAMPLE_ROWS])).fill_null(0)
    return max(pc.mode(lengths)[0]["mode"].as_py(), 1)


def _spellings(cells: pa.Array) -> tuple[str, ...]:
    return tuple(sorted(value for value in first_values(cells) if meaning(value) is not None))
