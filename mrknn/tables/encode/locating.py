"""Find the columns of a model that was fitted in Python, and has seen no file, in a test file."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from mrknn.tables.encode.frames import Column
from mrknn.tables.errors import TableError, counted, listed, quoted
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import Kind
from mrknn.tables.schema.choices import Choices, find_ids
from mrknn.tables.schema.heading import LABEL_NAMES, Heading
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.numbers import find_decimal_mark
from mrknn.tables.schema.opening import read_rows

# Stands in for the name of the label, if the file has none.
NO_LABEL = "(label)"


def locate_columns(
    columns: Sequence[Column], is_table: bool, file: File, dialect: Dialect, choices: Choices
) -> Layout:
    """Return the layout of a test file whose chunks have these columns, in this order.

    Unless the model reads a table, it takes plain numbers, for which one embedding can stand.
    """
    own, names = replace(dialect, skip=dialect.skip_test), [column.name or "" for column in columns]
    with closing(read_rows(file, own, None, lambda own: range(len(own.names)), names)) as batches:
        heading, cells = next(batches)
    sample = cells.columns[: len(heading.names)]
    if not sample or not len(sample[0]):
        raise TableError(f"{file.name} has no rows of data.")
    decimal = dialect.decimal or find_decimal_mark(cells, sample)
    label = heading.label if choices.label is None else heading.choose(choices.label, "--label")
    left_out = {label, *heading.choose_all(choices.drop, "--drop")}
    free = [column for column in range(len(heading.names)) if column not in left_out]
    if all(names) and heading.named:
        places = _by_name(heading, names, free)
    else:
        if not is_table and Kind.VECTOR in heading.kinds:
            columns = [Column(None, Kind.VECTOR, width=len(columns))]
        places = _by_place(heading, sample, len(columns), free, label is None, choices, decimal)
    others = [column for column in free if column not in places]
    ids = find_ids(heading, sample, others, choices, decimal)
    if ids and ids[0] in (label, *places):
        raise TableError(f"--id: column {heading.title(ids[0])} is also the label or a feature.")
    if label is None:
        label = _guess_label(heading, [c for c in others if c not in ids], choices)
    if label is None:
        label, heading = len(heading.names), _with_label(heading)
    kinds = {place: column.kind for place, column in zip(places, columns, strict=True)}
    numeric = tuple(c for c in places if kinds[c] in (Kind.NUMBER, Kind.TIME))
    widths = zip(places, (column.width for column in columns), strict=True)
    return Layout(
        dialect,
        choices,
        heading,
        label,
        tuple(ids),
        numeric,
        text=tuple(c for c in places if kinds[c] == Kind.CATEGORY),
        vectors=tuple((c, width) for c, width in widths if kinds[c] == Kind.VECTOR),
        times=frozenset(c for c in numeric if kinds[c] == Kind.TIME),
        as_typed=frozenset(heading.choose_all(choices.categorical, "--categorical")),
        unseen=frozenset(),
        spellings=(),
        separator=cells.separator,
        decimal=decimal,
        is_frozen=True,
        origins=tuple(
            (c, own.origin) for c, own in zip(places, columns, strict=True) if own.origin
        ),
    )


def _by_name(heading: Heading, names: list[str], free: list[int]) -> list[int]:
    found = [[column for column in heading.find(name) if column in free] for name in names]
    if missing := [quoted(name) for name, own in zip(names, found, strict=True) if not own]:
        raise TableError(f"{heading.file} lacks column {listed(missing)}, which the model needs.")
    places = [place for own in found for place in own]
    if not len(names) == len(places) == len(set(places)):
        raise TableError(f"{heading.file} does not have one column for each of the model's names.")
    return places


def _by_place(
    heading: Heading,
    sample: list[pa.Array],
    n_wanted: int,
    free: list[int],
    may_end_in_label: bool,
    choices: Choices,
    decimal: str | None,
) -> list[int]:
    """Return the columns in order, less the ids and the label."""
    places = heading.choose_all(choices.features, "--features")
    if not places:
        # A first column that counts the rows is a feature if the model needs one more.
        asked = replace(choices, no_id=True) if len(free) == n_wanted else choices
        ids = {*find_ids(heading, sample, free, asked, decimal), *heading.spare}
        places = [column for column in free if column not in ids]
        if may_end_in_label and len(places) == n_wanted + 1:
            named = [c for name in LABEL_NAMES for c in heading.find(name) if c in places]
            places.remove((named or places[-1:])[0])
    if len(places) != n_wanted or not set(places) <= set(free):
        raise TableError(
            f"The model takes {counted(n_wanted, 'column')} in order, and {heading.file} has "
            f"{len(places):,}. Name them with --features, or the others with --label, --id and "
            "--drop."
        )
    return places


def _guess_label(heading: Heading, others: list[int], choices: Choices) -> int | None:
    """Return a column named like a label, or else a last one that could hardly be another."""
    named = [column for name in LABEL_NAMES for column in heading.find(name) if column in others]
    last = len(heading.names) - heading.n_partitions - 1
    # Any numbers could be scored, but only classes can match classes.
    is_clear = choices.task == "classify" or not heading.named
    return next(iter(named), last if is_clear and last in others else None)


def _with_label(heading: Heading) -> Heading:
    names, kinds = (*heading.names, NO_LABEL * heading.named), (*heading.kinds, Kind.UNKNOWN)
    return replace(heading, names=names, kinds=kinds, n_fields=heading.n_fields + 1)
