"""The regressor's weighted means. Sums accumulate along each list, so every K costs one step."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.compiling import inlined, kernel
from mrknn.mapreduce.hits import Hits
from mrknn.prediction.question import Question
from mrknn.prediction.voting.groups import Ballots, add_group, end_of_group, slot_of, terms_of
from mrknn.prediction.weights import Span, for_each_span
from mrknn.search.topk.ties import NO_LEEWAY, Leeway
from mrknn.search.topk.totals import Terms, read_sum

TARGET_NS = 3


@inlined
def _sum_group(
    ballots: Ballots, query: int, ranks: tuple[int, int], totals: Any, group: NDArray[np.float64]
) -> int:
    """Put a group's weighted targets, and then its weight, in `group`. Return its size."""
    (start, end), n_summed = ranks, min(len(group), ballots.amounts.shape[1])
    if end - start == 1 and slot_of(ballots, query, end) < 0:
        group[-1] = 1
        for number in range(n_summed):
            group[number] = ballots.amounts[query * ballots.distances.shape[1] + start, number]
        return 1
    for column in range(len(totals)):
        totals[column] = 0
    add_group(ballots, query, start, end, totals)
    group[-1] = totals[0]
    for number in range(n_summed):
        group[number] = read_sum(terms_of(ballots), totals, number)
    return totals[0]


@kernel
def _accumulate(
    ballots: Ballots,
    span: tuple[int, int, int],
    means: NDArray[np.float64],
    scratch: NDArray[np.float64],
    totals: NDArray[np.int64],
) -> bool:
    """Fill the means for K from `first_k` to `last_k`, from column `first_column` on.

    Returns False if some query's weights sum to zero.
    """
    first_k, last_k, first_column = span
    sums, group = scratch[0], scratch[1]
    for query in range(len(means)):
        for number in range(len(sums)):
            sums[number] = 0
        start = 0
        while start < last_k:
            end = end_of_group(ballots, query, start)
            size, places = _sum_group(ballots, query, (start, end), totals, group), 0.0
            for rank in range(start, min(end, last_k)):
                places += ballots.weights[query, rank] if len(ballots.weights) else 1.0
                if rank + 1 < first_k:
                    continue
                part, column = places / size, first_column + rank + 1 - first_k
                weight_sum = sums[-1] + part * group[-1]
                if weight_sum == 0:
                    return False
                for output in range(means.shape[2]):
                    means[query, column, output] = (
                        sums[output] + part * group[output]
                    ) / weight_sum
            for number in range(len(sums)):
                sums[number] += places / size * group[number]
            start = end
    return True


class Averager(NamedTuple):
    """Averages targets whose amounts are each output times the row's weight, then that weight."""

    n_outputs: int
    is_flat: bool

    def count_bytes(self, question: Question) -> int:
        """Return the size of one query's answer."""
        return 8 * question.n_ks * self.n_outputs

    def leeway(self, question: Question, terms: Terms) -> Leeway:
        """Every neighbour moves a mean, and their order moves its last bit."""
        return NO_LEEWAY

    def answer(self, hits: Hits, question: Question, own: Terms | None, n_jobs: Any) -> list[Any]:
        """Return the means, of shape (n_queries, n_ks) or (n_queries, n_ks, n_outputs)."""
        means = np.empty((len(hits.lists.ids), question.n_ks, self.n_outputs))

        def count(span: Span, block: slice) -> bool:
            ks = span.first_k, span.last_k, span.first_k - question.first_k
            scratch, totals = (
                np.empty((2, self.n_outputs + 1)),
                np.empty(hits.terms.width, np.int64),
            )
            ballots = Ballots.of(hits, block, span.weigh(block))
            return _accumulate(ballots, ks, means[block], scratch, totals)

        distances, neighbor_ns = hits.lists.distances[:, : question.k], TARGET_NS * self.n_outputs
        for_each_span(count, question.weights, distances, question.first_k, neighbor_ns, n_jobs)
        return [means[..., 0] if self.is_flat else means]
