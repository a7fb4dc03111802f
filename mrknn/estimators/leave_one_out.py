"""Leave-one-out: search for one neighbour more, and drop each query's own row."""

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Batch
from mrknn.search import Workers
from mrknn.search.compiling import frozen, kernel
from mrknn.search.nearest import Lists

NEIGHBOR_NS = 2


@kernel
def _drop(found: Lists, own_ids: NDArray[np.int64], kept: Lists) -> None:
    for query in range(len(own_ids)):
        skip = 0
        for slot in range(kept.rows.shape[1]):
            skip |= found.rows[query, slot] == own_ids[query]
            kept.distances[query, slot] = found.distances[query, slot + skip]
            kept.rows[query, slot] = found.rows[query, slot + skip]


def without_self(batch: Batch, n_jobs: int | None) -> Batch:
    """Drop each training row from its own list, or the last entry if duplicates crowded it out."""
    own_ids = np.arange(batch.queries.start, batch.queries.stop)
    found = Lists(frozen(batch.distances), frozen(batch.ids))
    n_queries, k = batch.ids.shape
    kept = Lists.allocate(n_queries, k - 1)
    with Workers(n_jobs) as workers:
        workers.map(
            lambda block: _drop(found.of(block), own_ids[block], kept.of(block)),
            workers.split(n_queries, k * NEIGHBOR_NS),
        )
    return Batch(batch.queries, *kept)
