"""A training set held in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mrknn.jit.workers import even_slices
from mrknn.search import Method, Workers
from mrknn.search.dense.distinct import DistinctIndex
from mrknn.sources.base import Block, IndexedBlock, Shape, Source
from mrknn.sources.partitioning import Partitioning, box_of, choose_splits, count_sampled

# Indexes number their rows in 32 bits.
MOST_PARTITION_ROWS = 2**30


def spread_sample(n_rows: int, count: int) -> Any:
    """Return different row numbers, evenly spread but in no fixed rhythm."""
    draws = np.arange(count)
    starts = np.append(draws, count) * n_rows // count
    return starts[:-1] + (draws * 0.618034 % 1 * np.diff(starts)).astype(np.int64)


class ArraySource(Source):
    """Rows copied into one index for each partition. The indexes are the only copy."""

    is_indexed = True

    def __init__(self, whole: Block, method: Method, n_partitions: int, workers: Workers) -> None:
        self.shape = Shape.of(whole, method)
        n_partitions = 1 if method.metric.is_precomputed else min(n_partitions, whole.rows.shape[0])
        self._hold(
            [block.indexed(method, workers) for block in self._cut(whole, n_partitions, workers)]
        )

    @classmethod
    def holding(cls, shape: Shape, blocks: list[IndexedBlock]) -> "ArraySource":
        """Return a source of partitions that have been indexed."""
        source = cls.__new__(cls)
        source.shape = shape
        source._hold(blocks)
        return source

    def _hold(self, blocks: list[IndexedBlock]) -> None:
        self.held, self.sizes = blocks, [block.searcher.n_rows for block in blocks]
        self.has_copies = any(isinstance(block.searcher, DistinctIndex) for block in blocks)

    def _cut(self, whole: Block, n_partitions: int, workers: Workers) -> Iterator[Block]:
        """Yield each partition: a region of space if boxes prune, and otherwise a run of rows."""
        n_rows, splits = whole.rows.shape[0], None
        if n_rows > MOST_PARTITION_ROWS:
            n_partitions = max(n_partitions, -(-n_rows // MOST_PARTITION_ROWS))
        elif n_partitions == 1:
            yield whole
            return
        else:
            drawn = spread_sample(n_rows, count_sampled(n_rows, self.n_features, n_partitions))
            splits = choose_splits(whole.rows[drawn], n_partitions, self.method, workers)
        if splits is None:
            yield from map(whole.take, even_slices(n_rows, n_partitions))
            return
        boxes = []
        for group, share in zip(splits.group(whole.rows, workers), splits.shares, strict=True):
            for run in even_slices(len(group), share):
                block = whole.take(group[run])
                boxes.append(box_of(block.rows))
                yield block
        self.partitioning = Partitioning.of(splits, boxes)

    def blocks(self, partition: int) -> Iterator[Block]:
        yield self.held[partition].take(slice(0, self.sizes[partition]))

    def _readable(self, partition: int) -> Iterator[IndexedBlock]:
        yield self.held[partition]

    def indexes(self, partition: int, workers: Workers) -> Iterator[IndexedBlock]:
        yield self.held[partition]
