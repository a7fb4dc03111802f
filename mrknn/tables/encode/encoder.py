"""Turn parsed rows into the numbers that are searched, and say how to measure them.

A row holds the numbers and times with their gaps filled, then any embeddings, which are never
scaled, and then the categories. It has two forms:

- *Raw*, if the metric takes scales. Numbers stay as they are and a category is one code, so equal
  differences stay equal. The metric multiplies each difference by its column's weight over its
  span, and counts a mismatch of categories as that column's weight.
- *Spread*, for other metrics. Numbers are scaled here, and each category has a feature of its own.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search import Metric, Rows
from mrknn.tables.encode.frames import Column, Table, read_table, title
from mrknn.tables.errors import TableError
from mrknn.tables.read.raw import Kind
from mrknn.tables.schema.parsing import Chunk
from mrknn.tables.schema.statistics import Statistics
from mrknn.tables.schema.survey import Survey

SCALES = ("minmax", "standard", "none")
# Columns are turned into rows this many numbers at a time, which stay in the cache.
TILE_NUMBERS = 2**15
MOST_SPREAD_CATEGORIES = 2000
ROW_ORDER = {Kind.NUMBER: 0, Kind.TIME: 0, Kind.VECTOR: 1, Kind.CATEGORY: 2}
POWERS = {"manhattan": 1, "euclidean": 2, "chebyshev": math.inf}


@dataclass
class Summary:
    """What an encoder needs to know of the training rows. Summaries of parts merge exactly."""

    columns: tuple[Column, ...]
    scale: str
    numbers: list[Statistics]
    categories: list[set[str]]

    @classmethod
    def of(cls, table: Table, scale: str) -> "Summary":
        """Summarise a table."""
        numbers, texts = table.chunk.numbers, table.chunk.texts
        statistics = [Statistics(len(numbers), scale == "standard") for _ in numbers]
        for column, values in zip(statistics, numbers, strict=True):
            column.add(values)
        used = [
            {values[code] for code in np.bincount(codes).nonzero()[0].tolist()}
            for values, codes in texts
        ]
        return cls(table.columns, scale, statistics, used)

    @classmethod
    def of_files(cls, survey: Survey, scale: str) -> "Summary":
        """Summarise the files that were surveyed."""
        layout, names = survey.layout, survey.layout.heading.names
        widths, features = dict(layout.vectors), layout.features
        kinds = dict.fromkeys(layout.text, Kind.CATEGORY) | dict.fromkeys(layout.times, Kind.TIME)
        kinds |= dict.fromkeys(widths, Kind.VECTOR)
        is_named = len({names[at] for at in features} - {""}) == len(features)
        columns = [
            Column(
                names[at] if is_named else None, kinds.get(at, Kind.NUMBER), 0, widths.get(at, 1)
            )
            for at in features
        ]
        categories = [set(vocabulary.counts) for vocabulary in survey.texts]
        return cls(tuple(columns), scale, survey.numbers, categories)

    def merge(self, other: "Summary") -> None:
        """Take in other rows, which were read with the same columns."""
        for statistics, others in zip(self.numbers, other.numbers, strict=True):
            statistics.merge(others)
        for values, more in zip(self.categories, other.categories, strict=True):
            values.update(more)


def _terms(column: Statistics, scale: str) -> tuple[float, float, float]:
    if not column.n_values:
        return 0, 0, np.inf
    offset, span = 0.0, 1.0
    if scale == "minmax":
        offset, span = column.lowest, column.highest - column.lowest
    elif scale == "standard":
        offset, span = column.mean_and_deviation()
    return column.median, offset, span or 1.0


def power_of(metric: Metric) -> float:
    """Return the power to which a metric raises differences: 2 unless it says otherwise."""
    if metric.name == "minkowski":
        return float(metric.params["p"])
    return POWERS.get(metric.name, 2) if isinstance(metric.name, str) else 2


@dataclass(frozen=True)
class Encoder:
    """Makes rows from tables like the training rows'. It holds all that this needs.

    Attributes
    ----------
    columns : tuple of Column
    scale : str or None
        None if the input is not a table but rows of numbers, which only need weighing.
    fills, offsets, spans : ndarray of shape (n_numeric_columns,)
        `x`, or `fill` in place of a gap, stands for `(x - offset) / span`.
    categories : list of dict
        For each column of categories, the number of each of its training values.
    is_raw : bool
    power : float
        The metric's. A spread category is marked so that two marks make a distance of 1, and a
        mismatch counts as much as the full range of a min-max scaled column.
    weights : ndarray of shape (n_columns,) or None
        A factor on each column's differences.
    """

    columns: tuple[Column, ...]
    scale: str | None
    fills: NDArray[np.float64]
    offsets: NDArray[np.float64]
    spans: NDArray[np.float64]
    categories: list[dict[str, int]]
    is_raw: bool
    power: float
    weights: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, summary: Summary, metric: Metric) -> "Encoder":
        """Return the encoder of these training rows, for a search under this metric."""
        columns, scale, is_raw = summary.columns, summary.scale, metric.takes_scales
        places = [place for place, column in enumerate(columns) if column.kind == Kind.CATEGORY]
        for place, values in zip(places, summary.categories, strict=True):
            if len(values) > MOST_SPREAD_CATEGORIES and not is_raw:
                raise TableError(
                    f"Column {title(columns[place].name, place)} has {len(values):,} categories, "
                    f"but this metric takes at most {MOST_SPREAD_CATEGORIES:,} in a column. Use "
                    "the euclidean or manhattan metric, or leave the column out."
                )
        terms = np.array([_terms(column, scale) for column in summary.numbers]).reshape(-1, 3)
        fills, offsets, spans = terms.T.copy()
        categories = list(map(number_values, summary.categories))
        return cls(columns, scale, fills, offsets, spans, categories, is_raw, power_of(metric))

    @classmethod
    def of_rows(cls, rows: Rows, names: Sequence[str] | None, metric: Metric) -> "Encoder":
        """Return the encoder that leaves rows of numbers as they are, until it has weights."""
        zeros = np.zeros(rows.shape[1])
        columns = tuple(map(Column, [None] * len(zeros) if names is None else names))
        is_raw = metric.takes_scales and isinstance(rows, np.ndarray)
        return cls(columns, None, zeros, zeros, zeros + 1, [], is_raw, power_of(metric))

    def state(self) -> dict[str, Any]:
        """Return the encoder as dicts, lists, strings, numbers, None and arrays of floats."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        columns = [column._asdict() | {"kind": column.kind.value} for column in self.columns]
        return state | {"columns": columns, "categories": list(map(list, self.categories))}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoder":
        """Return the encoder that gave this `state`."""
        columns = tuple(
            Column(**column | {"kind": Kind(column["kind"])}) for column in state["columns"]
        )
        categories = list(map(number_values, state["categories"]))
        return replace(cls(**state), columns=columns, categories=categories)

    @property
    def n_numbers(self) -> int:
        """How many of a row's features come before the categories."""
        return sum(column.width for column in self.columns) - len(self.categories)

    @property
    def n_features(self) -> int:
        n_codes = len(self.categories) if self.is_raw else sum(map(len, self.categories))
        return self.n_numbers + n_codes

    def owners(self) -> NDArray[np.intp]:
        """Return the column that each feature of a raw row comes from."""
        order = np.argsort([ROW_ORDER[column.kind] for column in self.columns], kind="stable")
        return order.repeat([self.columns[at].width for at in order])

    def _row_weights(self) -> NDArray[np.float64]:
        if self.weights is None:
            return np.ones(self.n_numbers + len(self.categories))
        return self.weights[self.owners()]

    def scales(self) -> NDArray[np.float64]:
        """Return the factor on each difference between raw rows."""
        scales = self._row_weights()
        with np.errstate(over="ignore"):
            scales[: len(self.spans)] /= self.spans
        return np.minimum(scales, sys.float_info.max)

    def scaled(self, metric: Metric) -> Metric:
        """Return the metric to search the rows with, given the one that was asked for."""
        scales = self.scales()
        if not self.is_raw or ((scales == 1).all() and not self.categories):
            return metric
        return metric.scaled(scales, np.arange(len(scales)) >= self.n_numbers)

    def transform(self, table: Any) -> Rows:
        """Return the rows of a Python table. Without a `scale`, it must be checked rows."""
        if self.scale is not None:
            return self.encode([read_table(table, self.columns, self.categories).chunk])
        if self.is_raw or self.weights is None:
            return table
        if isinstance(table, np.ndarray):
            return table * self.weights
        rows = table.astype(np.float64)
        rows.data *= self.weights[rows.indices]
        return rows

    def encode(self, chunks: Sequence[Chunk]) -> NDArray[np.floating]:
        """Return consecutive chunks as an array of shape (n_rows, n_features)."""
        n_numeric, n_numbers = len(self.fills), self.n_numbers
        is_weighed = not self.is_raw and self.weights is not None
        if not (n_numeric or self.categories or is_weighed):
            return np.concatenate([chunk.vectors for chunk in chunks])
        rows = np.zeros((sum(chunk.n_rows for chunk in chunks), self.n_features))
        start = 0
        for chunk in chunks:
            part = rows[start : start + chunk.n_rows]
            self._put_numbers(chunk.numbers, part)
            if chunk.vectors is not None:
                part[:, n_numeric:n_numbers] = chunk.vectors
            if chunk.texts:
                self._put_categories(chunk, part[:, n_numbers:])
            start += chunk.n_rows
        if is_weighed:
            rows[:, :n_numbers] *= self._row_weights()[:n_numbers]
        return rows

    def _put_numbers(self, numbers: NDArray[np.float64], rows: NDArray[np.float64]) -> None:
        n_numeric = len(numbers)
        step = max(TILE_NUMBERS // max(n_numeric, 1), 1)
        for start in range(0, len(rows), step):
            tile = rows[start : start + step, :n_numeric]
            tile[:] = numbers[:, start : start + step].T
            np.copyto(tile, self.fills, where=np.isnan(tile))
            if not self.is_raw:
                tile -= self.offsets
                with np.errstate(over="ignore"):
                    tile /= self.spans

    def _put_categories(self, chunk: Chunk, rows: NDArray[np.float64]) -> None:
        """A category that no training row has is -1, or has no mark."""
        first, weights = 0, self._row_weights()[self.n_numbers :]
        for words, categories, weight in zip(chunk.texts, self.categories, weights, strict=True):
            codes = words.numbered(categories)
            if self.is_raw:
                rows[:, first] = codes
                first += 1
            else:
                seen = np.flatnonzero(codes >= 0)
                rows[seen, first + codes[seen]] = weight * 0.5 ** (1 / self.power)
                first += len(categories)


def number_values(values: Iterable[str]) -> dict[str, int]:
    """Number distinct values in sorted order, as scikit-learn numbers classes."""
    return {value: number for number, value in enumerate(sorted(values))}
