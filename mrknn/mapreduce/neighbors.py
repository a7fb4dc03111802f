"""The record that map emits, and the merge that is both combine and reduce."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.topk.lists import Lists, merge_lists

# A distance and an id.
NEIGHBOR_BYTES = 16


class CoverageError(RuntimeError):
    """Training rows were missed or counted twice, so there is no answer to give."""


class Neighbors(NamedTuple):
    """The nearest rows to each of a block of queries, among some partitions.

    Attributes
    ----------
    distances, ids : ndarray of shape (n_queries, min(k, n_rows))
        Each query's neighbours, in order.
    k : int
        How many neighbours are wanted.
    partitions : frozenset of int
        The partitions that were searched.
    n_rows : int
        How many training rows they held.
    """

    distances: NDArray[np.float64]
    ids: NDArray[np.int64]
    k: int
    partitions: frozenset[int]
    n_rows: int


def merge(left: Neighbors, right: Neighbors) -> Neighbors:
    """Merge two records for the same queries, from different partitions."""
    if repeated := left.partitions & right.partitions:
        raise CoverageError(f"Training partition {min(repeated)} was searched twice.")
    if (len(left.ids), left.k) != (len(right.ids), right.k):
        raise CoverageError("Neighbour lists of different queries cannot be merged.")
    if left.n_rows and right.n_rows:
        lists = merge_lists(Lists(*left[:2]), Lists(*right[:2]), left.k)
    else:
        lists = Lists(*(left if left.n_rows else right)[:2])
    return Neighbors(*lists, left.k, left.partitions | right.partitions, left.n_rows + right.n_rows)


def check_coverage(record: Neighbors, n_partitions: int, n_rows: int) -> Neighbors:
    """Return a record, having proved that it counts each training row once."""
    if missing := set(range(n_partitions)) - record.partitions:
        raise CoverageError(f"Training partition {min(missing)} was never searched.")
    if record.n_rows != n_rows:
        raise CoverageError(f"{record.n_rows} training rows were searched, but there are {n_rows}.")
    return record


def stack(blocks: Sequence[Neighbors]) -> Neighbors:
    """Join the records of consecutive query blocks, which must cover the same partitions."""
    first = blocks[0]
    for block in blocks:
        if (block.partitions, block.n_rows) != (first.partitions, first.n_rows):
            raise CoverageError("Some queries were searched over other training rows than others.")
    return first._replace(
        distances=np.concatenate([block.distances for block in blocks]),
        ids=np.concatenate([block.ids for block in blocks]),
    )
