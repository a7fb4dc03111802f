"""Turn parsed rows into the numbers that are searched: fill gaps, scale, spread out categories."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mrknn.tables.schema.parsing import Chunk
from mrknn.tables.schema.statistics import Statistics
from mrknn.tables.schema.survey import Survey

# Columns are turned into rows this many numbers at a time, which stay in the cache.
TILE_NUMBERS = 2**15


@dataclass(frozen=True)
class Scaling:
    """For each numeric column, `x` or `fill` in its place becomes `(x - offset) / span`."""

    fills: NDArray[np.float64]
    offsets: NDArray[np.float64]
    spans: NDArray[np.float64]

    @classmethod
    def of(cls, columns: Sequence[Statistics], scale: str) -> "Scaling":
        """Return the "minmax", "standard" or "none" scaling of columns with these statistics."""
        terms = np.array([_terms(column, scale) for column in columns]).reshape(-1, 3)
        return cls(*terms.T[:, :, None])

    @classmethod
    def fitted(cls, numbers: NDArray[np.float64], scale: str) -> "Scaling":
        """Return the scaling of an array of shape (n_columns, n_rows)."""
        columns = [Statistics(len(numbers), scale == "standard") for _ in numbers]
        for column, values in zip(columns, numbers, strict=True):
            column.add(values)
        return cls.of(columns, scale)

    @classmethod
    def identity(cls, n_columns: int) -> "Scaling":
        """Return the scaling that leaves numbers and gaps as they are."""
        return cls(*(np.full((n_columns, 1), term) for term in (np.nan, 0.0, 1.0)))

    def apply(self, numbers: NDArray[np.float64], rows: NDArray[np.float64]) -> None:
        """Fill and scale an array of shape (n_columns, n_rows) into the first columns of `rows`."""
        step = max(TILE_NUMBERS // max(len(numbers), 1), 1)
        for start in range(0, len(rows), step):
            tile = numbers[:, start : start + step]
            scaled = np.where(np.isnan(tile), self.fills, tile)
            scaled -= self.offsets
            with np.errstate(over="ignore"):
                scaled /= self.spans
            rows[start : start + step, : len(numbers)] = scaled.T


def _terms(column: Statistics, scale: str) -> tuple[float, float, float]:
    if not column.n_values:
        return 0, 0, np.inf
    offset, span = 0.0, 1.0
    if scale == "minmax":
        offset, span = column.lowest, column.highest - column.lowest
    elif scale == "standard":
        offset, span = column.mean_and_deviation()
    return column.median, offset, span or 1.0


@dataclass(frozen=True)
class Encoder:
    """Makes rows of the scaled numbers, then any embeddings, then one column for each category.

    A row has `mark` in the column of its category. Two marks make a distance of 1, so a mismatch
    counts as much as the full range of a min-max scaled column.

    Attributes
    ----------
    scaling : Scaling
    categories : list of dict
        For each text column, the number of each of its training values.
    power : float
        The metric's Minkowski power.
    n_vector_features : int
    has_spare : bool
        Whether a last column holds the marks of the categories that no training row has.
    """

    scaling: Scaling
    categories: list[dict[str, int]]
    power: float
    n_vector_features: int = 0
    has_spare: bool = False

    @classmethod
    def of(cls, survey: Survey, scale: str, power: float) -> "Encoder":
        categories = [number_values(vocabulary.counts) for vocabulary in survey.texts]
        scaling = Scaling.of(survey.numbers, scale)
        return cls(scaling, categories, power, survey.layout.n_vector_features)

    @property
    def n_features(self) -> int:
        n_numbers = len(self.scaling.fills) + self.n_vector_features
        return n_numbers + sum(map(len, self.categories)) + self.has_spare

    def encode(self, chunks: Sequence[Chunk]) -> NDArray[np.float64]:
        """Return consecutive chunks as an array of shape (n_rows, n_features)."""
        rows = np.zeros((sum(chunk.n_rows for chunk in chunks), self.n_features))
        start = 0
        for chunk in chunks:
            self._fill(rows[start : start + chunk.n_rows], chunk)
            start += chunk.n_rows
        return rows

    def _fill(self, rows: NDArray[np.float64], chunk: Chunk) -> None:
        self.scaling.apply(chunk.numbers, rows)
        first = len(chunk.numbers) + self.n_vector_features
        if chunk.vectors is not None:
            rows[:, len(chunk.numbers) : first] = chunk.vectors
        mark = 0.5 ** (1 / self.power)
        n_unseen = np.zeros(len(rows))
        for words, categories in zip(chunk.texts, self.categories, strict=True):
            codes = words.numbered(categories)
            seen = np.flatnonzero(codes >= 0)
            rows[seen, first + codes[seen]] = mark
            n_unseen += codes < 0
            first += len(categories)
        if self.has_spare:
            rows[:, -1] = np.where(n_unseen > 0, mark * n_unseen ** (1 / self.power), 0)


def number_values(values: Iterable[str]) -> dict[str, int]:
    """Number distinct values in sorted order, as scikit-learn numbers classes."""
    return {value: number for number, value in enumerate(sorted(values))}
