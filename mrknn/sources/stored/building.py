"""Store any number of rows as indexed partitions, holding about one partition in memory at a time.

Rows are spilled to a temporary file by the leaf of the partitioning that they fall in. Then each
leaf is read back, indexed and written.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrknn.jit.workers import even_slices
from mrknn.search import Method, Workers
from mrknn.sources.arrays import spread_sample
from mrknn.sources.base import Block, Shape
from mrknn.sources.partitioning import Partitioning, Splits, box_of, choose_splits, count_sampled
from mrknn.sources.stored.sections import Writer
from mrknn.sources.stored.source import Entry, blank_of

# What a row takes besides its features: its id, its label, and its place in an index.
ROW_OVERHEAD_BYTES = 32
# A leaf may exceed its intended size by this much before it is cut in two.
LEEWAY = 1.4


class Part(NamedTuple):
    """Some rows that are on disk."""

    n_rows: int
    load: Callable[[], Block]


def spill(groups: Iterable[tuple[int, Block]], folder: Path | None) -> dict[int, list[Part]]:
    """Write blocks to a temporary file, and return those of each key, in order."""
    writer, written = Writer.temporary(folder), []
    for key, (rows, ids, terms) in groups:
        written.append((key, rows.shape[0], writer.put([rows, ids, terms])))
    file, parts = writer.open(), dict[int, list[Part]]()
    for key, n_rows, section in written:
        parts.setdefault(key, []).append(Part(n_rows, lambda at=section: Block(*file.get(at))))  # type: ignore[misc]
    return parts


def _regroup(parts: Sequence[Part], n_groups: int) -> Iterator[Block]:
    """Yield the rows of consecutive parts in groups of even size."""
    starts = np.cumsum([0, *(part.n_rows for part in parts)]).tolist()
    for run in even_slices(starts[-1], n_groups):
        yield Block.joined(
            [
                part.load().take(slice(max(run.start - start, 0), run.stop - start))
                for part, start in zip(parts, starts, strict=False)
                if start < run.stop and run.start < start + part.n_rows
            ]
        )


def _sample(parts: Sequence[Part], n_rows: int, count: int) -> Any:
    drawn, start, taken = spread_sample(n_rows, count), 0, []
    for part in parts:
        own = drawn[slice(*drawn.searchsorted([start, start + part.n_rows]))] - start
        taken.append(part.load().take(own))
        start += part.n_rows
    return Block.joined(taken).rows


def _by_leaf(
    parts: Sequence[Part], splits: Splits, workers: Workers
) -> Iterator[tuple[int, Block]]:
    for part in parts:
        block = part.load()
        for leaf, group in enumerate(splits.group(block.rows, workers)):
            if len(group):
                yield leaf, block.take(group)


def store_parts(
    parts: list[Part],
    method: Method,
    writer: Writer,
    workers: Workers,
    partition_bytes: int,
    n_partitions: int | None = None,
    scratch: Path | None = None,
) -> tuple[Shape, list[Entry]]:
    """Write rows, in order of their ids, as partitions of about a size. `parts` is used up.

    There are at least `n_partitions`. `scratch` is the folder for temporary files.
    """
    n_rows, shape = sum(part.n_rows for part in parts), Shape.of(parts[0].load(), method)
    if shape.blank:
        shape = shape._replace(blank=blank_of([part.load().terms for part in parts]))  # type: ignore[misc]
    most_rows = max(partition_bytes // (shape.row_bytes + ROW_OVERHEAD_BYTES), 1)
    n_partitions = min(max(n_partitions or 1, ceil(n_rows / most_rows)), n_rows)
    splits = None
    if n_partitions > 1 and not shape.is_sparse:
        sample = _sample(parts, n_rows, count_sampled(n_rows, shape.n_features, n_partitions))
        splits = choose_splits(sample, n_partitions, method, workers)
    leaves = spill(_by_leaf(parts, splits, workers), scratch) if splits else {0: list(parts)}
    parts.clear()
    entries, boxes, shares = [], [], []
    for leaf, share in enumerate(splits.shares if splits else [n_partitions]):
        size = sum(part.n_rows for part in leaves[leaf])
        shares.append(min(max(share, ceil(size / most_rows / LEEWAY)), size))
        for block in _regroup(leaves[leaf], shares[-1]):
            entries.append(Entry.write(writer, block.rows, block.indexed(method, workers)))
            boxes += [box_of(block.rows)] if splits else []
            del block
    if splits:
        shape = shape._replace(partitioning=Partitioning.of(splits._replace(shares=shares), boxes))
    return shape, entries
