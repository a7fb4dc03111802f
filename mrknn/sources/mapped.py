"""A training set in a read-only memory map that is too large to copy."""

import mmap
import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.workers import even_slices
from mrknn.search import Method, Rows, Workers
from mrknn.sources.base import Block, IndexedBlock, Source

# Maps of more values than this, 256 MiB in float64, are read as needed. Smaller ones are copied,
# since joblib hands its workers a map for any array over 1 MB.
MOST_COPIED_VALUES = 2**25
# One partition at a time is indexed and searched. An index adds some values to each row.
PARTITION_VALUES = 2**23
ROW_OVERHEAD = 2
# A page has a checksum of its own, so that threads can share the checking.
PAGE_VALUES = 2**18
CHANGED = "The file behind the memory-mapped training rows has changed since fit. Fit again."


def _whole_map(rows: Rows) -> Any:
    """Return the read-only `np.memmap` of which an array is a view, or None."""
    while isinstance(rows, np.ndarray):
        if isinstance(rows, np.memmap) and isinstance(rows.base, mmap.mmap):
            return rows if rows.mode == "r" else None
        rows = rows.base
    return None


def is_large_map(rows: Rows) -> bool:
    """Whether rows should be left in their file."""
    return _whole_map(rows) is not None and rows.size > MOST_COPIED_VALUES


class MappedSource(Source):
    """Rows read from their file in each search, and checked against checksums taken at first.

    A file's times would not do: writing through another map need not change them.
    """

    def __init__(self, rows: Rows, method: Method, n_partitions: int, workers: Workers) -> None:
        self.method = method
        self.n_rows, self.n_features = rows.shape
        whole = _whole_map(rows)
        self._rows, self._mapping, self._file_size = np.asarray(rows), whole.base, whole.base.size()
        self._place = whole.filename, whole.offset + rows.ctypes.data - whole.ctypes.data
        self._page_rows = max(PAGE_VALUES // self.n_features, 1)
        fewest = -(-self.n_rows * (self.n_features + ROW_OVERHEAD) // PARTITION_VALUES)
        self.n_partitions = min(max(n_partitions, fewest), self.n_rows)
        self._runs = even_slices(self.n_rows, self.n_partitions)
        # Indexing one row brings out whatever is wrong with the metric.
        method.build(self._rows[:1], workers)

        def admit(page: int) -> int:
            with Workers() as alone:
                method.check(self._page(page), alone)
            return self._checksum(page)

        self._checksums = workers.map(admit, range(-(-self.n_rows // self._page_rows)))

    def _page(self, page: int) -> NDArray[Any]:
        return self._rows[page * self._page_rows : (page + 1) * self._page_rows]

    def _checksum(self, page: int) -> int:
        return zlib.crc32(np.ascontiguousarray(self._page(page)).data)

    def _verify(self, start: int, stop: int, workers: Workers) -> None:
        pages = slice(start // self._page_rows, -(-stop // self._page_rows))
        # The size comes first: reading a map past the end of its file would kill the process.
        if (
            self._mapping.size() != self._file_size
            or workers.map(self._checksum, range(pages.start, pages.stop)) != self._checksums[pages]
        ):
            raise ValueError(CHANGED)

    def __getstate__(self) -> dict[str, Any]:
        """Send worker processes of this machine the rows' place in the file, not the rows."""
        path, _ = self._place
        if path is None or not os.path.exists(path):
            raise ValueError(
                "Worker processes cannot open the memory-mapped training rows, whose file is gone "
                "or has no name. Use backend='threading'."
            )
        return {**vars(self), "_mapping": None, "_rows": (self._rows.dtype, self._rows.strides)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        (path, offset), (dtype, strides) = self._place, state["_rows"]
        if os.path.getsize(path) != self._file_size:
            raise ValueError(CHANGED)
        with open(path, "rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        shape = self.n_rows, self.n_features
        self._rows = np.ndarray(shape, dtype, self._mapping, offset, strides)

    def blocks(self, partition: int) -> Iterator[Block]:
        run = self._runs[partition]
        yield Block(self.rows(run.start, run.stop), run.start)

    def indexes(self, partition: int, workers: Workers) -> Iterator[IndexedBlock]:
        run = self._runs[partition]
        self._verify(run.start, run.stop, workers)
        yield Block(self._rows[run], run.start).indexed(self.method, workers)

    def rows(self, start: int, stop: int) -> Rows:
        with Workers() as alone:
            self._verify(start, stop, alone)
        return self._rows[start:stop]
