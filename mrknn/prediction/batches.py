"""Put the answers to batches of queries together."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Batch
from mrknn.prediction.weights import Weights
from mrknn.search.topk.lists import Lists


def join(
    n_queries: int, batches: Iterable[Batch], answer: Callable[[Batch], list[NDArray[Any]]]
) -> list[NDArray[Any]]:
    """Join the arrays that `answer` makes of each batch along their first axis."""
    results: list[NDArray[Any]] = []
    for batch in batches:
        parts = answer(batch)
        if len(batch.lists.ids) == n_queries:
            results = parts
            continue
        results = results or [np.empty((n_queries, *a.shape[1:]), a.dtype) for a in parts]
        for result, part in zip(results, parts, strict=True):
            result[batch.queries] = part
        # Let these neighbours go before the next ones are found.
        del batch, parts, part
    return results


def as_one(n_queries: int, batches: Iterable[Batch]) -> Batch:
    """Return all the queries' neighbours in a single batch."""
    lists = join(n_queries, batches, lambda batch: list(batch.lists))
    return Batch(slice(0, n_queries), Lists(*lists))


def for_weighing(
    n_queries: int, batches: Iterable[Batch], weightings: Iterable[Weights]
) -> Iterable[Batch]:
    """Join the batches if a function is to weigh them, since it may look across queries."""
    return [as_one(n_queries, batches)] if any(map(callable, weightings)) else batches
