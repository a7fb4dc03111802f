"""The first pass of a fit: count the rows and labels, and find how to encode the features."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import functions

from mrknn.spark.features import Features, as_numbers, check_columns, escaped
from mrknn.spark.folders import check_visible
from mrknn.spark.records import (
    Batches,
    Frame,
    Record,
    Records,
    collect,
    guarded_step,
    reduce_by_key,
)
from mrknn.tables.encode.encoder import Summary
from mrknn.tables.encode.frames import Column, read_table
from mrknn.tables.errors import TableError, quoted

MOST_CLASSES = 1_000_000
# Each numeric column's statistics are merged under its number, and all else under this key.
REST = -1


class Roles(NamedTuple):
    """What a DataFrame's columns are for. `label` holds classes, or else numbers to average."""

    features: Features
    label: str
    has_classes: bool
    weight: str | None

    def select(self, frame: Frame) -> Frame:
        """Return just these columns."""
        weights = [self.weight] if self.weight else []
        check_columns(frame, [self.label], "label_col")
        check_columns(frame, weights, "weight_col")
        names = dict.fromkeys([*self.features.names, self.label, *weights])
        return frame.select(*map(escaped, names))

    def labels(self, batch: pa.RecordBatch) -> Any:
        """Return checked classes as an Arrow array, or numbers as a NumPy one."""
        if not self.has_classes:
            return _finite(self.label, batch)
        cells = batch[self.label]
        if cells.null_count:
            raise TableError(f"Column {quoted(self.label)} has a null in place of a label.")
        if pa.types.is_floating(cells.type):
            if ((values := _finite(self.label, batch)) % 1).any():
                raise TableError(
                    f"Column {quoted(self.label)} holds fractions, which are not classes. To "
                    "predict numbers, use SparkMRKNNRegressor."
                )
            return pa.array(values + 0.0)
        return cells

    def weights(self, batch: pa.RecordBatch) -> NDArray[np.float64] | None:
        """Return the rows' checked weights."""
        if not self.weight:
            return None
        if ((weights := _finite(self.weight, batch)) < 0).any():
            raise TableError(f"Column {quoted(self.weight)} holds a negative weight.")
        return weights


def _finite(name: str, batch: pa.RecordBatch) -> NDArray[np.float64]:
    try:
        values = as_numbers(name, batch[name])
    except TableError:
        values = np.empty((0, 0))
    if values.shape[1] != 1 or not np.isfinite(values).all():
        raise TableError(f"Column {quoted(name)} must hold a finite number in each row.")
    return values[:, 0].astype(np.float64)


@dataclass
class Census:
    """What some rows hold. Rows of weight 0 are not counted, but shape the encoding and classes."""

    n_rows: int = 0
    widths: set[int] = field(default_factory=set)
    counts: Counter[Any] = field(default_factory=Counter)
    summary: Summary | None = None

    def merge(self, other: "Census") -> "Census":
        """Take in other rows."""
        self.n_rows += other.n_rows
        self.widths |= other.widths
        self.counts.update(other.counts)
        if len(self.widths) > 1:
            raise TableError(
                f"Some rows have {min(self.widths)} features, and others {max(self.widths)}."
            )
        if len(self.counts) > MOST_CLASSES:
            raise TableError(f"There are more than {MOST_CLASSES:,} different labels.")
        if self.summary and other.summary:
            self.summary.merge(other.summary)
        self.summary = self.summary or other.summary
        return self


def _extremes(frame: Frame, name: str) -> list[Any]:
    """Return three aggregates of a column, from which its kind and origin follow as from all."""
    column, kind = functions.col(escaped(name)), frame.schema[name].dataType.simpleString()
    if kind == "string":
        column = functions.when(functions.trim(column) != "", column)
    elif kind != "bigint" and not kind.startswith("timestamp"):
        return [functions.first(column, ignorenulls=True)] * 3
    third = column
    if kind.startswith("timestamp"):
        third = functions.when(
            functions.date_format(column, "SSSSSS").substr(4, 3) != "000", column
        )
    return [functions.min(column), functions.max(column), functions.min(third)]


def _decide(batches: Batches, features: Features) -> Records:
    for batch in features.joined(batches):
        yield Record(0, read_table(features.read(batch, True)).columns)


def _decide_columns(frame: Frame, features: Features) -> tuple[Column, ...]:
    """Return the columns of a table, whatever the order of its rows."""
    if features.is_array:
        witnesses = frame.limit(1)
    else:
        named = [[cell.alias(name) for cell in _extremes(frame, name)] for name in features.names]
        rows = functions.array(*(functions.struct(*cells) for cells in zip(*named, strict=True)))
        witnesses = frame.agg(rows.alias("rows")).select(functions.inline("rows"))
    return collect(guarded_step(witnesses, _decide, features)).get(0, ())


def _count(
    batches: Batches, roles: Roles, scale: str | None, columns: tuple[Column, ...], folder: Path
) -> Records:
    check_visible(folder)
    census = Census()
    for batch in roles.features.joined(batches):
        table, weights = roles.features.read(batch, scale is not None), roles.weights(batch)
        voters = np.ones(len(batch), bool) if weights is None else weights > 0
        part, labels = Census(int(voters.sum()), {table.shape[1]}), roles.labels(batch)
        if roles.has_classes:
            coded = pc.dictionary_encode(labels)
            counts = np.bincount(coded.indices.to_numpy()[voters], minlength=len(coded.dictionary))
            part.counts.update(
                dict(zip(coded.dictionary.to_pylist(), counts.tolist(), strict=True))
            )
        if scale is not None:
            part.summary = Summary.of(read_table(table, columns), scale)
        census.merge(part)
    if census.summary:
        yield from (Record(*pair) for pair in enumerate(census.summary.numbers))
        census.summary.numbers = []
    yield Record(REST, census)


def _merge(key: int, parts: Iterator[Any]) -> Any:
    whole = next(parts)
    for part in parts:
        whole.merge(part)
    return whole if key == REST else whole.settled()


def take_census(frame: Frame, roles: Roles, scale: str | None, folder: Path) -> Census:
    """Return what a DataFrame holds, merged in the cluster. Each task checks it sees `folder`."""
    columns = () if scale is None else _decide_columns(frame, roles.features)
    merged = reduce_by_key(guarded_step(frame, _count, roles, scale, columns, folder), None, _merge)
    census = merged.pop(REST, Census())
    if not census.n_rows:
        raise ValueError(f"The DataFrame has no rows{' of any weight' * bool(census.widths)}.")
    if census.summary:
        census.summary.numbers = list(merged.values())
    return census
