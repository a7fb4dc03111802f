"""Build a stored model in a cluster.

1. The driver makes a `Cutting` from a sample of the rows.
2. Tasks `cut` their blocks, and the pieces are grouped by partition.
3. Tasks `store` each partition, with its index, in a data file of its own.
4. The driver, given only what those tasks say of their files, writes the manifest in `complete`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.errors import CoverageError
from mrknn.prediction.storing import Settings, describe, finish
from mrknn.search import Method, Rows, Workers
from mrknn.sources.base import Block, Shape, as_array
from mrknn.sources.partitioning import Partitioning, Splits, box_of, choose_splits
from mrknn.sources.stored.building import ROW_OVERHEAD_BYTES
from mrknn.sources.stored.folder import new_data_file, write_manifest
from mrknn.sources.stored.names import Run
from mrknn.sources.stored.source import Entry, blank_of


def count_partitions(n_rows: int, n_features: int, partition_bytes: int) -> int:
    """Return how many partitions of a size some dense rows need."""
    return ceil(n_rows * (8 * n_features + ROW_OVERHEAD_BYTES) / partition_bytes)


class StoredPartition(NamedTuple):
    """What the driver must know of a partition that a task wrote."""

    number: int
    entry: Entry
    shape: Shape
    box: NDArray[np.float64] | None


class Cutting(NamedTuple):
    """How rows are dealt to partitions: by region if there are `splits`, and otherwise by id."""

    method: Method
    n_rows: int
    n_partitions: int
    splits: Splits | None

    @classmethod
    def of(cls, sample: Rows, n_rows: int, n_partitions: int, method: Method) -> "Cutting":
        """Return a cutting of `n_rows`, some of which are the sample."""
        n_partitions = min(n_partitions, n_rows)
        with Workers() as alone:
            splits = choose_splits(sample, min(n_partitions, sample.shape[0]), method, alone)
        return cls(method, n_rows, sum(splits.shares) if splits else n_partitions, splits)

    @property
    def _shares(self) -> list[int]:
        return self.splits.shares if self.splits else [self.n_partitions]

    def cut(self, block: Block, workers: Workers) -> Iterator[tuple[int, Block]]:
        """Yield a block's rows by partition. Its ids must rise, but may leave gaps."""
        ids = as_array(block.ids, block.rows.shape[0])
        groups: Sequence[Any]
        groups = self.splits.group(block.rows, workers) if self.splits else [np.arange(len(ids))]
        firsts = accumulate(self._shares, initial=0)
        for group, share, first in zip(groups, self._shares, firsts, strict=False):
            turns = ids[group] % share
            order = group[turns.argsort(kind="stable")]
            for turn, own in enumerate(np.split(order, np.bincount(turns).cumsum()[:-1])):
                if len(own):
                    yield first + turn, block.take(own)

    def store(
        self, number: int, pieces: Iterable[Block], folder: Path, workers: Workers
    ) -> StoredPartition:
        """Index a partition, given its pieces in any order, and write it to a new file."""
        held = list(pieces)
        blanks = [piece.terms for piece in held if piece.terms]
        blank = blank_of(blanks) if blanks else None
        block = Block.joined(held)
        del held, blanks
        ids = as_array(block.ids, block.rows.shape[0])
        if (ids[1:] <= ids[:-1]).any():
            raise CoverageError(f"Training partition {number} was sent the same row twice.")
        writer = new_data_file(folder)
        with writer.stream:
            entry = Entry.write(writer, block.rows, block.indexed(self.method, workers))
        shape = Shape.of(block, self.method)._replace(blank=blank)
        return StoredPartition(number, entry, shape, box_of(block.rows) if self.splits else None)

    def complete(
        self,
        stored: Sequence[StoredPartition],
        targets: Any,
        encoder: Any,
        settings: Settings,
        folder: Path,
        names: Sequence[Run] = (),
    ) -> None:
        """Write a model's manifest, and the file that describes it. `targets` hold no rows."""
        stored = sorted(stored, key=lambda partition: partition.number)
        n_stored = sum(partition.entry.n_rows for partition in stored)
        if n_stored != self.n_rows or len({part.number for part in stored}) < len(stored):
            raise CoverageError(f"{n_stored:,} rows were stored, but there are {self.n_rows:,}.")
        shape = stored[0].shape
        if blanks := [part.shape.blank for part in stored if part.shape.blank]:
            shape = shape._replace(blank=blank_of(blanks))
        if self.splits:
            # A leaf of several partitions may have had no rows for some of them.
            leaves = np.repeat(np.arange(len(self._shares)), self._shares)
            shares = Counter(leaves[[part.number for part in stored]].tolist())
            if len(shares) < len(self._shares):
                raise CoverageError("The rows that were stored are not those that were sampled.")
            splits = self.splits._replace(shares=list(shares.values()))
            partitioning = Partitioning.of(splits, [part.box for part in stored])
            shape = shape._replace(partitioning=partitioning)
        description = describe(shape, targets, encoder, None, settings)
        entries = [partition.entry for partition in stored]
        write_manifest(folder, finish(new_data_file(folder), description, entries, names))
