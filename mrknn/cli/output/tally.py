"""Count how right the predictions are. Tallies of parts merge exactly."""

import math
from collections import Counter
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.tables.schema.parsing import Chunk
from mrknn.tables.schema.statistics import exact_sums


class ClassTally:
    """Right answers for each K and, if it `has_matrix`, each label's predictions.

    Attributes
    ----------
    n_rows : int
        The rows that have a label.
    n_known : int
        Those whose label is a class.
    """

    def __init__(self, ks: range, classes: list[str], has_matrix: bool) -> None:
        self.ks, self.classes, self._has_matrix = ks, classes, has_matrix
        self.n_rows = self.n_known = 0
        self._numbers = {label: number for number, label in enumerate(classes)}
        self._n_right = np.zeros(len(ks), np.int64)
        self._pairs: list[Counter[tuple[str, int]]] = [Counter() for _ in ks]

    def add(self, chunk: Chunk, winners: NDArray[np.int32]) -> None:
        """Take in some rows, and their winners for each K."""
        if not chunk.labels:
            return
        truths, (values, codes) = chunk.labels.numbered(self._numbers), chunk.labels
        self.n_rows += int((chunk.labels.numbered({"": 0}) < 0).sum())
        self.n_known += int((truths >= 0).sum())
        self._n_right += (winners == truths[:, None]).sum(axis=0)
        n_classes = np.int64(len(self.classes))
        for pairs, found in zip(self._pairs, winners.T, strict=True) if self._has_matrix else ():
            cells, counts = np.unique(codes * n_classes + found, return_counts=True)
            for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
                code, winner = divmod(cell, len(self.classes))
                pairs[values[code], winner] += count

    def merge(self, other: Any) -> None:
        self.n_rows += other.n_rows
        self.n_known += other.n_known
        self._n_right += other._n_right
        for pairs, more in zip(self._pairs, other._pairs, strict=True):
            pairs.update(more)

    def scores(self) -> dict[str, NDArray[np.float64]]:
        """Return each K's score by name, or nothing if no label is a class."""
        return {"accuracy": self._n_right / self.n_rows} if self.n_known else {}

    def matrix(self, k: int) -> tuple[list[str], NDArray[np.int64]]:
        """Return the classes and other labels, and how often each (row) was given each (column)."""
        pairs = self._pairs[self.ks.index(k)]
        labels = self.classes + sorted({label for label, _ in pairs} - {"", *self.classes})
        rows = {label: row for row, label in enumerate(labels)}
        counts = np.zeros((len(labels), len(labels)), np.int64)
        for (label, winner), count in pairs.items():
            if label:
                counts[rows[label], winner] = count
        return labels, counts


class ErrorTally:
    """The squared errors of each K's predictions, over the `n_rows` that have a label."""

    def __init__(self, ks: range) -> None:
        self.ks, self.n_rows = ks, 0
        # The labels, their squares, and each K's squared errors.
        self._sums = [Fraction(0)] * (2 + len(ks))

    def _add(self, n_rows: int, sums: list[Fraction]) -> None:
        self.n_rows += n_rows
        self._sums = [own + more for own, more in zip(self._sums, sums, strict=True)]

    def add(self, chunk: Chunk, means: NDArray[np.float64]) -> None:
        """Take in some rows, and their predictions for each K."""
        if chunk.targets is not None:
            rows = np.isfinite(chunk.targets)
            truths = chunk.targets[rows]
            errors = [exact_sums(found - truths)[1] for found in means[rows].T]
            self._add(len(truths), [*exact_sums(truths), *errors])

    def merge(self, other: Any) -> None:
        self._add(other.n_rows, other._sums)

    def scores(self) -> dict[str, NDArray[np.float64]]:
        """Return each K's scores by name. R squared is NaN if the labels are all the same."""
        if not self.n_rows:
            return {}
        total, squares, *errors = self._sums
        variance = float(squares / self.n_rows - (total / self.n_rows) ** 2)
        means = np.array([float(error / self.n_rows) for error in errors])
        return {"rmse": np.sqrt(means), "r2": 1 - means / (variance or math.nan)}


Tally = ClassTally | ErrorTally
