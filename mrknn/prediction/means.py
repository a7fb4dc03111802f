"""The regressor's weighted means. Sums accumulate along each list, so every K costs one step."""

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.simd import prefetch
from mrknn.prediction.weights import Span, Weights, for_each_span
from mrknn.search.topk.lists import Lists

TARGET_NS = 3
PREFETCH_QUERIES = 4


@kernel
def _accumulate(
    ids: NDArray[np.int64],
    weights: NDArray[np.float64],
    targets: NDArray[np.float64],
    span: tuple[int, int, int],
    means: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> bool:
    """Fill the means for K from `first_k` to `last_k`, from column `first_column` on.

    Empty `weights` are all 1. Returns False if some query's weights sum to zero.
    """
    first_k, last_k, first_column = span
    n_outputs = len(totals)
    for query in range(len(ids)):
        ahead = min(query + PREFETCH_QUERIES, len(ids) - 1)
        weight_sum = 0.0
        for output in range(n_outputs):
            totals[output] = 0
        for rank in range(last_k):
            prefetch(targets, ids[ahead, rank] * n_outputs)
            weight = weights[query, rank] if len(weights) else 1.0
            weight_sum += weight
            for output in range(n_outputs):
                totals[output] += weight * targets[ids[query, rank], output]
            if rank + 1 < first_k:
                continue
            if weight_sum == 0:
                return False
            column = first_column + rank + 1 - first_k
            for output in range(n_outputs):
                means[query, column, output] = totals[output] / weight_sum
    return True


def average(
    targets: NDArray[np.float64], lists: Lists, weights: Weights, first_k: int, n_jobs: int | None
) -> NDArray[np.float64]:
    """Return means of shape (n_queries, n_ks, n_outputs), for each K from `first_k` on."""
    ids, targets, n_outputs = frozen(lists.ids), frozen(targets), targets.shape[1]
    means = np.empty((len(ids), ids.shape[1] - first_k + 1, n_outputs))

    def count(span: Span, block: slice) -> bool:
        ks = span.first_k, span.last_k, span.first_k - first_k
        totals = np.empty(n_outputs)
        return _accumulate(ids[block], span.weigh(block), targets, ks, means[block], totals)

    for_each_span(count, weights, lists.distances, first_k, TARGET_NS * n_outputs, n_jobs)
    return means
