"""Partitions in data files, each with its index beside it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from mrknn.jit.fingerprint import source_digest
from mrknn.search import Index, Workers
from mrknn.search.dense.distinct import DistinctIndex
from mrknn.search.topk.totals import LIMB_BITS, Terms
from mrknn.sources.arrays import ArraySource
from mrknn.sources.base import Block, IndexedBlock, Shape, Source
from mrknn.sources.stored.names import RowNames
from mrknn.sources.stored.plain import NotPlainError
from mrknn.sources.stored.sections import DataFile, Section, Writer

# Up to this size of rows, indexes that must be built again are kept in memory.
MOST_HELD_BYTES = 2**28


def _index_version() -> str | None:
    """Name the code that builds indexes. An index adapts itself to another CPU as it is opened."""
    digest = source_digest(Index.__module__)
    return digest and digest.hex()  # type: ignore[return-value]


class Entry(NamedTuple):
    """Where a partition lies. Its rows and labels are the format, and its index only a cache."""

    n_rows: int
    rows: Section
    labels: Section  # ids, codes and amounts
    cache: Section | None
    cache_version: str | None
    has_copies: bool

    @classmethod
    def write(cls, writer: Writer, rows: Any, block: IndexedBlock) -> Self:
        """Store a partition."""
        index, ids, terms = block
        cache = None
        with suppress(NotPlainError):
            cache = writer.put(index)
        labels = writer.put([ids, *(terms or ())[:2]])
        has_copies = isinstance(index, DistinctIndex)
        return cls(index.n_rows, writer.put(rows), labels, cache, _index_version(), has_copies)

    @classmethod
    def read(cls, fields: Sequence[Any]) -> Self:
        """Return an entry that has been through JSON."""
        n_rows, rows, labels, cache, *rest = fields
        return cls(n_rows, Section(*rows), Section(*labels), cache and Section(*cache), *rest)

    @property
    def sections(self) -> list[Section]:
        return [section for section in (self.rows, self.labels, self.cache) if section]


class StoredSource(Source):
    """Partitions that are paged in, and verified, as queries come to them."""

    is_indexed = True
    names: RowNames | None = None

    def __init__(self, shape: Shape, entries: list[Entry], files: Mapping[str, DataFile]) -> None:
        self.shape = shape
        self.entries, self._files = entries, files
        self.sizes = [entry.n_rows for entry in entries]
        self.has_copies = any(entry.has_copies for entry in entries)
        self._version = _index_version()
        self._opened: dict[int, IndexedBlock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Let worker processes of this machine map the same files, if they can use the indexes."""
        if os.path.isdir("/proc/self/fd") and all(map(self._is_current, self.entries)):
            return StoredSource, (self.shape, self.entries, self._files)
        return ArraySource.holding, (self.shape, self.detached().held)

    def _get(self, section: Section) -> Any:
        return self._files[section.file].get(section)

    def _is_current(self, entry: Entry) -> bool:
        return bool(entry.cache and self._version and entry.cache_version == self._version)

    def _labelled(self, content: Any, entry: Entry) -> tuple[Any, Any, Terms | None]:
        ids, *arrays = self._get(entry.labels)
        return content, ids, self.blank and self.blank._replace(codes=arrays[0], amounts=arrays[1])

    def blocks(self, partition: int) -> Iterator[Block]:
        entry = self.entries[partition]
        yield Block(*self._labelled(self._get(entry.rows), entry))

    def _rebuild(self, entry: Entry, workers: Workers) -> Index:
        index = self.method.build(self._get(entry.rows), workers)
        if self.n_bytes > MOST_HELD_BYTES:
            with suppress(NotPlainError):
                section = (writer := Writer.temporary()).put(index)
                return writer.open().get(section)
        return index

    def indexes(self, partition: int, workers: Workers) -> Iterator[IndexedBlock]:
        entry = self.entries[partition]
        cache = entry.cache if self._is_current(entry) else None
        if (block := self._opened.get(partition)) is None:
            index = self._get(cache) if cache else self._rebuild(entry, workers)
            block = self._opened.setdefault(partition, IndexedBlock(*self._labelled(index, entry)))
        for section in filter(None, (cache, entry.labels)):
            self._files[section.file].verify(section)
        yield block

    def detached(self) -> ArraySource:
        with Workers() as alone:
            blocks = [next(self.indexes(at, alone)) for at in range(self.n_partitions)]
        return ArraySource.holding(self.shape, blocks)


def blank_of(layouts: Sequence[Terms]) -> Terms:
    """Return the blank terms whose totals can hold those of blocks that were laid out apart."""
    exponent = min(terms.exponent for terms in layouts)
    top = max(terms.exponent + LIMB_BITS * terms.n_limbs for terms in layouts)
    blank = layouts[0].take(np.arange(0))
    return blank._replace(exponent=exponent, n_limbs=-((exponent - top) // LIMB_BITS))
