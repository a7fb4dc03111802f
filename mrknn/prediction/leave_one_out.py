"""Leave-one-out: search for one neighbour more, and drop each query's own row."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Engine
from mrknn.backends.threads import ThreadingBackend
from mrknn.jit.arrays import all_frozen, frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.workers import even_slices
from mrknn.mapreduce.hits import Hits, are_tied, copy_terms, own_slot
from mrknn.prediction.labels import Codes
from mrknn.search import Method, Workers
from mrknn.search.topk.lists import NO_ROW, Lists
from mrknn.search.topk.ties import COUNTS
from mrknn.search.topk.totals import Terms, add_row, add_signed
from mrknn.sources import ArraySource
from mrknn.sources.base import Block, as_array

# The spread of a score is over this many parts, so that it compares with five-fold validation's.
N_PARTS = 5
# Narrow rows are taken in order of their first feature, so that a batch reads a slice of the tree
# and repeated rows are searched once. That takes a second copy of them, so they must be few.
MOST_SORTED_FEATURES = 6
MOST_SORTED_BYTES = 2**27
MEASURED_TOGETHER = 32


@kernel
def _drop(
    hits: Hits, own_ids: NDArray[np.int64], own: Terms, is_totalled: NDArray[np.bool_]
) -> None:
    """Close up lists of `k + 1` entries to lists of `k`, and keep their totals true."""
    (distances, ids), terms, ties = hits
    k, flat_distances, flat_ids = ids.shape[1] - 1, distances.flat, ids.flat
    for query in range(len(own_ids)):
        read, written, dropped = query * (k + 1), query * k, 0
        while dropped < k and ids[query, dropped] != own_ids[query]:
            dropped += 1
        is_listed = ids[query, dropped] == own_ids[query]
        if len(ties.slots) and dropped == k:
            if not are_tied(distances[query, k - 1], distances[query, k]):
                ties.slots[query] = -1
            elif not is_listed and ids[query, k] != NO_ROW:
                totals = ties.totals[own_slot(ties, query)]
                if is_totalled[query]:
                    add_signed(own, query, totals, -1)
                add_row(terms, read + k, totals)
        for slot in range(k):
            at = read + slot + (slot >= dropped)
            flat_distances[written + slot], flat_ids[written + slot] = (
                flat_distances[at],
                flat_ids[at],
            )
            copy_terms(terms, at, terms, written + slot)


def _own_distances(queries: Block, method: Method) -> NDArray[np.float64]:
    """Return the distance from each training row to itself, which is not always 0."""
    n_queries, hits = queries.rows.shape[0], []
    if method.metric.is_precomputed:
        places = np.arange(n_queries), as_array(queries.ids, n_queries)
        if isinstance(queries.rows, np.ndarray):
            return queries.rows[places]
        # A graph that leaves a row out of its own list has no distance for it.
        is_edge = queries.rows.copy()
        is_edge.data[:] = 1
        return np.where(is_edge[places], queries.rows[places], -1)
    with Workers() as alone:
        for run in even_slices(n_queries, -(-n_queries // MEASURED_TOGETHER)):
            rows, size = queries.rows[run], run.stop - run.start
            lists = method.build(rows, alone).search(rows, size, alone)
            hits.append(lists.distances[lists.ids == np.arange(size)[:, None]])
    return np.concatenate(hits)


def _are_totalled(queries: Block, hits: Hits, method: Method) -> NDArray[np.bool_]:
    """Return which queries' own rows would be in their totals, if they have no place."""
    lasts, is_totalled = hits.lists.distances[:, -1], hits.ties.slots >= 0
    if not is_totalled.any():
        return is_totalled
    # Under a named metric, a row at 0 from another is at 0 from itself.
    is_named = isinstance(method.metric.name, str) and not method.metric.is_precomputed
    doubted = np.flatnonzero(is_totalled & ((lasts != 0) | (not is_named)))
    own_ids = as_array(queries.ids, len(lasts))[doubted]
    doubted = doubted[(hits.lists.ids[doubted] != own_ids[:, None]).all(axis=1)]
    if len(doubted):
        distances = _own_distances(queries.take(doubted), method)
        are_nan = np.isnan(distances) & np.isnan(lasts[doubted])
        is_totalled[doubted] = (distances == lasts[doubted]) | are_nan
    return is_totalled


def without_own(queries: Block, hits: Hits, method: Method, idle_ids: Any) -> Hits:
    """Drop each training row from its own list, or the last entry if others crowded it out.

    It is done in place: mapping fresh memory for the lists can take as long as finding them.
    """
    hits = hits.owned()
    (n_queries, k), own = hits.lists.ids.shape, queries.terms or COUNTS
    own_ids, is_totalled = as_array(queries.ids, n_queries), _are_totalled(queries, hits, method)
    if len(is_totalled) and len(idle_ids):
        is_totalled &= ~np.isin(own_ids, idle_ids)
    _drop(hits, frozen(own_ids), all_frozen(own), is_totalled)
    size = n_queries * (k - 1)
    lists: Any = (part.reshape(-1)[:size].reshape(n_queries, k - 1) for part in hits.lists)
    return Hits(Lists(*lists), hits.terms.take(slice(size)), hits.ties)


def in_any_order(load: Callable[[slice], Block], n_rows: int) -> Callable[[slice], Block]:
    """Return a loader of the same training rows, in the order that is quickest to search."""
    first = load(slice(0, 1)).rows
    is_narrow = isinstance(first, np.ndarray) and first.shape[1] <= MOST_SORTED_FEATURES
    if not is_narrow or 8 * n_rows * first.shape[1] > MOST_SORTED_BYTES:
        return load
    whole = load(slice(0, n_rows))
    order = np.argsort(whole.rows[:, 0])
    return lambda run: whole.take(order[run])


def as_self_join(engine: Engine, k: int) -> Engine:
    """Return the engine that is quickest to search for all its rows, in order."""
    source = engine.source
    if (
        type(engine.backend) is not ThreadingBackend
        or source.n_partitions > 1
        or not source.is_indexed
    ):
        return engine
    with Workers(engine.n_jobs) as workers:
        block, *others = source.indexes(0, workers)
        join = None if others else block.searcher.self_join(k, workers)
    if join is None:
        return engine
    backend = ThreadingBackend()
    backend.batch_bytes = sys.maxsize
    joined = ArraySource.holding(source.shape, [block._replace(searcher=join)])
    return engine._replace(source=joined, backend=backend)


def deal(codes: Codes) -> NDArray[np.uint8]:
    """Deal rows to `N_PARTS` parts class by class, like cards, and return each row's part."""
    parts = np.empty(len(codes), np.uint8)
    order = np.argsort(codes, kind="stable")
    for part in range(N_PARTS):
        parts[order[part::N_PARTS]] = part
    return parts
