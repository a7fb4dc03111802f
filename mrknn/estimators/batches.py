"""Put the answers to batches of queries together."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Batch


def join(
    n_queries: int, batches: Iterable[Batch], answer: Callable[[Batch], list[NDArray[Any]]]
) -> list[NDArray[Any]]:
    """Join the arrays that `answer` makes of each batch along their first axis."""
    results: list[NDArray[Any]] = []
    for batch in batches:
        parts = answer(batch)
        if len(batch.ids) == n_queries:
            results = parts
            continue
        results = results or [np.empty((n_queries, *a.shape[1:]), a.dtype) for a in parts]
        for result, part in zip(results, parts, strict=True):
            result[batch.queries] = part
    return results
