"""A training set in a read-only memory map that is too large to hold in memory."""

import mmap
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.workers import even_slices
from mrknn.search import Method, Rows, Workers
from mrknn.sources.base import Block
from mrknn.sources.stored.building import Part, store_parts
from mrknn.sources.stored.sections import Writer
from mrknn.sources.stored.source import StoredSource

# Maps of more values than this, 256 MiB in float64, are indexed on disk. Smaller ones are copied,
# since joblib hands its workers a map for any array over 1 MB.
MOST_COPIED_VALUES = 2**25
PARTITION_BYTES = 2**26


def _whole_map(rows: Rows) -> Any:
    """Return the read-only `np.memmap` of which an array is a view, or None."""
    while isinstance(rows, np.ndarray):
        if isinstance(rows, np.memmap) and isinstance(rows.base, mmap.mmap):
            return rows if rows.mode == "r" else None
        rows = rows.base
    return None


def is_large_map(rows: Rows) -> bool:
    """Whether rows should stay on disk."""
    return _whole_map(rows) is not None and rows.size > MOST_COPIED_VALUES


def hold_map(
    whole: Block, kept: NDArray[Any] | None, method: Method, n_partitions: int, workers: Workers
) -> StoredSource:
    """Index the `kept` rows, or all, into a temporary file, which goes with the source."""
    n_rows = len(whole.rows if kept is None else kept)
    whole = whole._replace(rows=np.asarray(whole.rows))
    runs = even_slices(n_rows, min(-(-8 * whole.rows.size // PARTITION_BYTES), n_rows))
    parts = [
        Part(run.stop - run.start, partial(whole.take, run if kept is None else kept[run]))
        for run in runs
    ]
    writer = Writer.temporary()
    shape, entries = store_parts(parts, method, writer, workers, PARTITION_BYTES, n_partitions)
    return StoredSource(shape, entries, {writer.name: writer.open()})
