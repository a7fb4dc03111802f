"""Leave-one-out: search for one neighbour more, and drop each query's own row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Batch, Engine
from mrknn.jit.compiling import kernel
from mrknn.prediction.labels import Codes
from mrknn.search import Rows
from mrknn.search.topk.lists import Lists

# The spread of a score is over this many parts, so that it compares with five-fold validation's.
N_PARTS = 5
# Narrow rows are taken in order of their first feature, so that a batch reads a slice of the tree
# and repeated rows are searched once. That takes a second copy of them, so they must be few.
MOST_SORTED_FEATURES = 6
MOST_SORTED_BYTES = 2**27


@kernel
def _drop(
    distances: NDArray[np.float64], ids: NDArray[np.int64], own_ids: NDArray[np.int64], k: int
) -> None:
    """Close up flat lists of `k + 1` entries to lists of `k`."""
    for query in range(len(own_ids)):
        own, read, written = own_ids[query], np.uint64(query * (k + 1)), np.uint64(query * k)
        has_passed = False
        for slot in range(np.uint64(k)):
            has_passed = has_passed or ids[read + slot] == own
            at = read + slot + np.uint64(has_passed)
            distances[written + slot], ids[written + slot] = distances[at], ids[at]


def _without_self(found: Batch, own_ids: NDArray[np.int64]) -> Lists:
    """Drop each training row from its own list, or the last entry if duplicates crowded it out.

    It is done in place: mapping fresh memory for the lists can take as long as finding them.
    """
    n_queries, k = len(own_ids), found.lists.ids.shape[1] - 1
    flat: list[NDArray[Any]] = [
        np.require(part, requirements=["C", "A", "W"]).ravel() for part in found.lists
    ]
    _drop(flat[0], flat[1], own_ids, k)
    return Lists(*(part[: n_queries * k].reshape(n_queries, k) for part in flat))


def search_left_out(engine: Engine, k: int, *, in_any_order: bool = False) -> Iterator[Batch]:
    """Yield the `k` nearest other rows to each row of an array or a memory map.

    With `in_any_order`, a batch's `queries` may be an array of row numbers.
    """
    source = engine.source
    n_rows, order = source.n_rows, None
    is_small = source.n_bytes <= MOST_SORTED_BYTES and not source.is_sparse
    if in_any_order and is_small and source.n_features <= MOST_SORTED_FEATURES:
        rows = source.rows(0, n_rows)
        order = np.argsort(rows[:, 0])

    def load(run: slice) -> Rows:
        return source.rows(run.start, run.stop) if order is None else rows.take(order[run], axis=0)

    for found in engine.search(load, n_rows, k + 1, source.row_bytes):
        run = found.queries
        own_ids: Any = np.arange(run.start, run.stop) if order is None else order[run]
        yield Batch(run if order is None else own_ids, _without_self(found, own_ids))


def deal(codes: Codes) -> NDArray[np.uint8]:
    """Deal rows to `N_PARTS` parts class by class, like cards, and return each row's part."""
    parts = np.empty(len(codes), np.uint8)
    order = np.argsort(codes, kind="stable")
    for part in range(N_PARTS):
        parts[order[part::N_PARTS]] = part
    return parts
