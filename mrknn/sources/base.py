"""The source interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search import Index, Method, Rows, Workers

# The first of consecutive ids, or an id for each row.
Ids = int | NDArray[np.int64]


class IndexedBlock(NamedTuple):
    """A block that is ready to search."""

    searcher: Index
    ids: Ids


class Block(NamedTuple):
    """One or more training rows that fit in memory, with their ids.

    Ids rise strictly with a row's place in the whole training set, since they break ties. For
    arrays they are row numbers. They may have gaps, so a source can carry a label in each.
    """

    rows: Rows
    ids: Ids

    def indexed(self, method: Method, workers: Workers) -> IndexedBlock:
        """Build this block's index."""
        return IndexedBlock(method.build(self.rows, workers), self.ids)


def join_rows(parts: list[Rows]) -> Rows:
    """Return dense or sparse parts, one below another."""
    if len(parts) == 1 or isinstance(parts[0], np.ndarray):
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, "csr")


class Source(ABC):
    """A training set, cut into numbered partitions of zero or more blocks each.

    Attributes
    ----------
    method : Method
        How the rows are searched.
    n_rows, n_features, n_partitions : int
    is_sparse : bool
    portable : bool
        Whether the source pickles to a small description from which a cluster's task can load
        any partition. If not, a cluster backend must send the blocks themselves.
    """

    method: Method
    n_rows: int
    n_features: int
    n_partitions: int
    is_sparse = portable = False

    @property
    def row_bytes(self) -> int:
        """The mean size of a row, in float64."""
        return 8 * self.n_features

    @property
    def n_bytes(self) -> int:
        """The size of all the rows."""
        return self.n_rows * self.row_bytes

    def rows(self, start: int, stop: int) -> Rows:
        """Return a run of the training rows, for leave-one-out or saving."""
        raise NotImplementedError("These training rows can only be read a partition at a time.")

    @abstractmethod
    def blocks(self, partition: int) -> Iterator[Block]:
        """Load a partition."""

    def indexes(self, partition: int, workers: Workers) -> Iterator[IndexedBlock]:
        """Yield a partition's blocks, ready to search."""
        for block in self.blocks(partition):
            yield block.indexed(self.method, workers)
