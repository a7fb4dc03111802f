"""A training set held in memory."""

from collections.abc import Iterator

import numpy as np

from mrknn.jit.workers import even_slices
from mrknn.search import Method, Rows, Workers
from mrknn.sources.base import Block, IndexedBlock, Source, join_rows

# Indexes number their rows in 32 bits.
MOST_PARTITION_ROWS = 2**30


class ArraySource(Source):
    """Rows copied into one index for each partition. The indexes are the only copy."""

    def __init__(self, rows: Rows, method: Method, n_partitions: int, workers: Workers) -> None:
        self.method = method
        self.n_rows, self.n_features = rows.shape
        self.is_sparse = not isinstance(rows, np.ndarray)
        self._row_bytes = 16 * rows.nnz // self.n_rows if self.is_sparse else 8 * self.n_features
        if method.metric.is_precomputed:
            n_partitions = 1
        fewest = -(-self.n_rows // MOST_PARTITION_ROWS)
        self.n_partitions = max(min(n_partitions, self.n_rows), fewest)
        self._runs = even_slices(self.n_rows, self.n_partitions)
        parts = (rows[run] for run in self._runs) if self.n_partitions > 1 else [rows]
        self._indexes = [method.build(part, workers) for part in parts]

    @property
    def row_bytes(self) -> int:
        return self._row_bytes

    def blocks(self, partition: int) -> Iterator[Block]:
        index = self._indexes[partition]
        yield Block(index.rows(0, index.n_rows), self._runs[partition].start)

    def indexes(self, partition: int, workers: Workers) -> Iterator[IndexedBlock]:
        yield IndexedBlock(self._indexes[partition], self._runs[partition].start)

    def rows(self, start: int, stop: int) -> Rows:
        parts = [
            index.rows(max(start, run.start) - run.start, min(stop, run.stop) - run.start)
            for index, run in zip(self._indexes, self._runs, strict=True)
            if run.start < stop and start < run.stop
        ]
        return join_rows(parts)
