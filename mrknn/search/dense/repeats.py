"""Search once for queries that are copies of one another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.workers import Workers
from mrknn.search.dense.duplicates import count_repeats, find_copies, number_chains
from mrknn.search.rows.dense import as_queries
from mrknn.search.rows.sampling import draw_distinct
from mrknn.search.topk.results import Results

Fill = Callable[[NDArray[Any], Results, Workers], None]

# Too few to be worth checking for repeats.
FEW_QUERIES = 32
# A sample this large shows any query that makes up a twentieth of them all.
SAMPLE_QUERIES = 128
MANY_REPEATS = 5
# The cost of one neighbour.
REPEAT_NS = 2


def has_common_query(queries: NDArray[Any]) -> bool:
    """Whether a query is often repeated. Such a one, as of all zeros, may tie with every row."""
    return (
        len(queries) >= FEW_QUERIES
        and count_repeats(queries, draw_distinct(len(queries), SAMPLE_QUERIES)) >= MANY_REPEATS
    )


def fill_distinct(fill: Fill, queries: NDArray[Any], results: Results, workers: Workers) -> None:
    """Call `fill` for the distinct queries, and give each copy their results."""
    if len(queries) < FEW_QUERIES:
        return fill(queries, results, workers)
    queries, k = as_queries(queries), results.lists.ids.shape[1]
    asked = frozen(np.c_[queries, results.bounds]) if len(results.bounds) else queries
    repeats = find_copies(asked, workers)
    if len(repeats.firsts) == len(queries):
        return fill(queries, results, workers)
    found, numbers = results.blank(repeats.firsts), number_chains(repeats)
    fill(queries.take(repeats.firsts, axis=0), found, workers)

    def repeat(block: slice) -> None:
        for source, target in zip(found.lists, results.lists.of(block), strict=True):
            source.take(numbers[block], axis=0, out=target, mode="clip")

    workers.map(repeat, workers.split(len(queries), k * REPEAT_NS))
    if len(results.tally.slots):
        found.tally.slots.take(numbers, out=results.tally.slots, mode="clip")
