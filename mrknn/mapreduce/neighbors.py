"""The record that map emits, and the merge that is both combine and reduce."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrknn.errors import CoverageError
from mrknn.search.topk.lists import Lists, merge_lists

# A distance and an id.
NEIGHBOR_BYTES = 16


class Neighbors(NamedTuple):
    """The nearest rows to each of a block of queries, among some partitions.

    Attributes
    ----------
    lists : Lists of shape (n_queries, min(k, n_rows))
    k : int
        How many neighbours are wanted.
    partitions : frozenset of int
        The partitions that were searched.
    n_rows : int
        How many training rows they held.
    """

    lists: Lists
    k: int
    partitions: frozenset[int]
    n_rows: int


def merge(left: Neighbors, right: Neighbors) -> Neighbors:
    """Merge two records for the same queries, from different partitions."""
    if repeated := left.partitions & right.partitions:
        raise CoverageError(f"Training partition {min(repeated)} was searched twice.")
    if (len(left.lists.ids), left.k) != (len(right.lists.ids), right.k):
        raise CoverageError("Neighbour lists of different queries cannot be merged.")
    if left.n_rows and right.n_rows:
        lists = merge_lists(left.lists, right.lists, left.k)
    else:
        lists = (left if left.n_rows else right).lists
    return Neighbors(lists, left.k, left.partitions | right.partitions, left.n_rows + right.n_rows)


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
    parts = zip(*(block.lists for block in blocks), strict=True)
    return first._replace(lists=Lists(*map(np.concatenate, parts)))
