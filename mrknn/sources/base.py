"""The source interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search import Index, Method, Rows, Workers
from mrknn.search.topk.totals import Terms

if TYPE_CHECKING:
    from mrknn.sources.partitioning import Partitioning

# The first of consecutive ids, or an id for each row.
Ids = int | NDArray[np.int64]


def as_array(ids: Ids, n_rows: int) -> NDArray[np.int64]:
    """Return an id for each row."""
    return ids if isinstance(ids, np.ndarray) else np.arange(ids, ids + n_rows)


def run_between(ids: Ids, n_rows: int, start: int, stop: int) -> slice:
    """Return the run of a block's rows whose ids are from `start` to `stop`."""
    if isinstance(ids, np.ndarray):
        return slice(*ids.searchsorted([start, stop]).tolist())
    return slice(max(start - ids, 0), min(stop - ids, n_rows))


def take_rows(rows: Rows, part: slice | NDArray[np.integer]) -> Rows:
    """Return some dense or sparse rows. For short rows, `take` is far quicker than indexing."""
    is_scattered = isinstance(rows, np.ndarray) and not isinstance(part, slice)
    return rows.take(part, axis=0) if is_scattered and rows.flags.c_contiguous else rows[part]


def join_terms(parts: Sequence[Terms]) -> Terms:
    """Return the terms of some rows after those of others."""
    codes, amounts = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
    return parts[0]._replace(codes=codes, amounts=amounts)


class IndexedBlock(NamedTuple):
    """A block that is ready to search."""

    searcher: Index
    ids: Ids
    terms: Terms | None = None

    def take(self, run: slice) -> "Block":
        """Return a run of the rows."""
        ids = self.ids[run] if isinstance(self.ids, np.ndarray) else self.ids + run.start
        return Block(
            self.searcher.rows(run.start, run.stop), ids, self.terms and self.terms.take(run)
        )


class Block(NamedTuple):
    """One or more rows that fit in memory, with their ids and what they add to a vote.

    An id is a row's place in the whole training set. Those of a partition rise, as they break ties.
    """

    rows: Rows
    ids: Ids
    terms: Terms | None = None

    def indexed(self, method: Method, workers: Workers) -> IndexedBlock:
        """Build this block's index."""
        return IndexedBlock(method.build(self.rows, workers), self.ids, self.terms)

    def take(self, part: slice | NDArray[np.integer]) -> "Block":
        """Return a run of the rows, or those at some places."""
        if isinstance(self.ids, np.ndarray):
            ids: Ids = self.ids[part]
        else:
            ids = self.ids + (part.start if isinstance(part, slice) else part.astype(np.int64))
        return Block(take_rows(self.rows, part), ids, self.terms and self.terms.take(part))

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        """Return the rows of several blocks, in order of their ids."""
        if len(blocks) == 1:
            return blocks[0]
        if isinstance(blocks[0].rows, np.ndarray):
            rows = np.concatenate([block.rows for block in blocks])
        else:
            from scipy.sparse import vstack

            rows = vstack([block.rows for block in blocks], "csr")
        ids = np.concatenate([as_array(block.ids, block.rows.shape[0]) for block in blocks])
        terms = [block.terms for block in blocks if block.terms]
        whole = cls(rows, ids, join_terms(terms) if terms else None)
        return whole if (ids[1:] > ids[:-1]).all() else whole.take(ids.argsort(kind="stable"))


class Shape(NamedTuple):
    """What a source is, apart from its partitions. The fields are its attributes."""

    method: Method
    n_features: int
    row_bytes: int
    is_sparse: bool = False
    blank: Terms | None = None
    partitioning: "Partitioning | None" = None

    @classmethod
    def of(cls, block: Block, method: Method) -> "Shape":
        """Return the shape of a source of rows like these."""
        n_rows, n_features = block.rows.shape
        is_sparse = not isinstance(block.rows, np.ndarray)
        row_bytes = 16 * block.rows.nnz // n_rows if is_sparse else 8 * n_features
        return cls(
            method, n_features, row_bytes, is_sparse, block.terms and block.terms.take(np.arange(0))
        )


class Source(ABC):
    """A training set, cut into numbered partitions of zero or more blocks each.

    Attributes
    ----------
    method : Method
        How the rows are searched.
    n_features : int
    row_bytes : int
        The mean size of a row, in float64.
    sizes : list of int
        The number of rows in each partition.
    blank : Terms or None
        The terms of no rows, laid out as every block's are.
    partitioning : Partitioning or None
        Where the partitions lie, if they are regions of space.
    is_indexed : bool
        Whether `indexes` has them ready. If not, it builds them each time.
    has_copies : bool
        Whether many rows are known to be repeats, as many queries then tend to be.
    is_sparse : bool
    portable : bool
        Whether the source pickles to a small description from which a cluster's task can load
        any partition. If not, a cluster backend must send the blocks themselves.
    """

    method: Method
    n_features: int
    row_bytes: int
    sizes: list[int]
    blank: Terms | None = None
    partitioning: "Partitioning | None" = None
    is_indexed = has_copies = is_sparse = portable = False

    @property
    def n_rows(self) -> int:
        """The number of rows that are searched."""
        return sum(self.sizes)

    @property
    def n_partitions(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> Shape:
        return Shape(*(getattr(self, name) for name in Shape._fields))

    @shape.setter
    def shape(self, shape: Shape) -> None:
        vars(self).update(shape._asdict())

    @property
    def n_bytes(self) -> int:
        """The size of all the rows."""
        return self.n_rows * self.row_bytes

    @abstractmethod
    def blocks(self, partition: int) -> Iterator[Block]:
        """Load a partition."""

    def indexes(self, partition: int, workers: Workers) -> Iterator[IndexedBlock]:
        """Yield a partition's blocks, ready to search."""
        for block in self.blocks(partition):
            yield block.indexed(self.method, workers)

    def detached(self) -> "Source":
        """Return a source whose pickle holds its indexes, and needs no file of this machine."""
        return self

    def between(self, start: int, stop: int) -> list[Block]:
        """Return the rows whose ids are from `start` to `stop`, in any number of blocks."""
        runs = (
            (block, run_between(block.ids, self.sizes[partition], start, stop))
            for partition in range(self.n_partitions)
            for block in self._readable(partition)
        )
        return [block.take(run) for block, run in runs if run.start < run.stop]

    def _readable(self, partition: int) -> Iterator[Block] | Iterator[IndexedBlock]:
        """Yield a partition in the form from which some of its rows are quickest to take."""
        return self.blocks(partition)
