"""The one voting path. Votes accumulate along each neighbour list, so every K costs one step."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import prefetch
from mrknn.prediction.labels import Codes
from mrknn.prediction.weights import Span, Weights, for_each_span
from mrknn.search.topk.lists import Lists

VOTE_NS = 4
PREFETCH_QUERIES = 4
# Totals this close may round to one probability.
NEAR_TIE = 1 - 1e-15
LAST_CODE = 2**31 - 1


class Votes(NamedTuple):
    """The outcome for each query and K.

    Attributes
    ----------
    winners : ndarray of shape (n_queries, n_ks)
        Class numbers: the first class with the largest share.
    shares : ndarray of shape (n_queries, n_ks, n_classes)
        Probabilities. The last axis is empty unless they were asked for.
    """

    winners: NDArray[np.int32]
    shares: NDArray[np.float64]


class _Ballots(NamedTuple):
    """What `_tally` counts. Empty `weights` are all 1; empty `codes` are read from the ids.

    `class_weights` has two rows. The second is for a query's entry in `own_codes`, if it has one.
    """

    ids: NDArray[np.int64]
    weights: NDArray[np.float64]
    codes: Codes
    class_weights: NDArray[np.float64]
    own_codes: Codes


@inlined
def _first_largest_share(totals: NDArray[np.float64], weight_sum: float, voted: NDArray) -> int:
    winner = voted[0]
    for code in voted:
        share, best = totals[code] / weight_sum, totals[winner] / weight_sum
        if share > best or (share == best and code < winner):
            winner = code
    return winner


@inlined
def _count_heads(
    voted: NDArray[np.int32], first_k: int, counts: NDArray[np.int64], winners: NDArray[np.int32]
) -> None:
    """Find the winners when every vote weighs 1, with no branch that depends on the votes.

    A class's standing packs its count above its number, reversed so that the first wins a tie.
    """
    best = 0
    for rank in range(len(voted)):
        code = np.uint32(voted[rank])
        count = counts[code] + 1
        counts[code] = count
        best = max(best, count << 32 | LAST_CODE - code)
        winners[np.uint32(max(rank + 1 - first_k, 0))] = LAST_CODE - (best & LAST_CODE)


@kernel
def _tally(
    ballots: _Ballots,
    span: tuple[int, int, int],
    votes: Votes,
    scratch: tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int32]],
) -> bool:
    """Fill the votes for K from `first_k` to `last_k`, from column `first_column` on.

    The scratch space is `totals` and `counts`, which start and end as zeros, and `voted`. Returns
    False if some query's weights sum to zero.
    """
    ids, weights, codes, class_weights, own_codes = ballots
    first_k, last_k, first_column = span
    totals, counts, voted = scratch
    is_plain = len(weights) == 0 and votes.shares.shape[2] == 0
    for factor in class_weights.flat:
        is_plain &= factor == 1
    for query in range(len(ids)):
        ahead = min(query + PREFETCH_QUERIES, len(ids) - 1)
        for rank in range(last_k):
            prefetch(codes, ids[ahead, rank])
            row = ids[query, rank]
            voted[rank] = codes[np.uint64(row)] if len(codes) else row % len(totals)
        if is_plain:
            _count_heads(voted, first_k, counts, votes.winners[query, first_column:])
            for code in voted:
                counts[np.uint32(code)] = 0
            continue
        own = np.int64(own_codes[query]) if len(own_codes) else -1
        leader, lead, runner_up, weight_sum, whole = 0, 0.0, 0.0, 0.0, True
        for rank in range(last_k):
            code = voted[rank]
            weight = class_weights[int(code == own), code]
            weight *= weights[query, rank] if len(weights) else 1.0
            total = totals[code] + weight
            totals[code] = total
            weight_sum += weight
            whole &= weight == 1
            if weight < 0:
                runner_up = np.inf
            elif code != leader:
                runner_up = max(runner_up, min(total, lead))
            overtakes = (total > lead) | ((total == lead) & (code < leader))
            leader = code if overtakes else leader
            lead = max(lead, total)
            if rank + 1 < first_k:
                continue
            if weight_sum == 0:
                return False
            column = first_column + rank + 1 - first_k
            votes.winners[query, column] = leader
            if not whole and runner_up >= lead * NEAR_TIE:
                winner = _first_largest_share(totals, weight_sum, voted[: rank + 1])
                votes.winners[query, column] = winner
            for other in range(votes.shares.shape[2]):
                votes.shares[query, column, other] = totals[other] / weight_sum
        for rank in range(last_k):
            totals[voted[rank]] = 0
    return True


_NO_CODES = frozen(np.empty(0, np.uint8))


@dataclass(frozen=True)
class VoteCounter:
    """Who votes for what.

    Attributes
    ----------
    codes : ndarray of shape (n_rows,) or None
        Each training row's class number. None if a row's class is its id modulo `n_classes`.
    n_classes : int
    class_weights : ndarray of shape (n_classes,), "balanced" or None
        A factor on each class's votes. "balanced" needs `codes`.
    """

    codes: Codes | None
    n_classes: int
    class_weights: NDArray[np.float64] | str | None = None

    @cached_property
    def _codes(self) -> Codes:
        return _NO_CODES if self.codes is None else frozen(self.codes)

    @cached_property
    def _factors(self) -> list[NDArray[np.float64]]:
        """The `class_weights` of `_Ballots`: for new queries, and for a row that is left out."""
        factors = np.empty((2, 2, self.n_classes))
        if isinstance(self.class_weights, str):
            sizes = np.bincount(self._codes, minlength=self.n_classes)
            for n_left_out in 0, 1:
                remaining = np.maximum([sizes, sizes - n_left_out], 1)
                factors[n_left_out] = (sizes.sum() - n_left_out) / (self.n_classes * remaining)
        else:
            factors[:] = 1 if self.class_weights is None else self.class_weights
        return list(factors)

    def vote(
        self,
        lists: Lists,
        weights: Weights,
        first_k: int,
        shares: bool,
        n_jobs: int | None,
        left_out: slice | NDArray[np.int64] | None,
    ) -> Votes:
        """Return the votes for each K from `first_k` to the length of the neighbour lists.

        In leave-one-out, `left_out` says which training rows the queries are.
        """
        distances, ids = lists
        shape = len(ids), ids.shape[1] - first_k + 1
        votes = Votes(np.empty(shape, np.int32), np.empty((*shape, self.n_classes * shares)))
        ids, codes = frozen(ids), self._codes
        own_codes = codes[:0] if left_out is None else frozen(codes[left_out])
        factors = self._factors[left_out is not None]

        def count(span: Span, block: slice) -> bool:
            totals, counts = np.zeros(self.n_classes), np.zeros(self.n_classes, np.int64)
            return _tally(
                _Ballots(ids[block], span.weigh(block), codes, factors, own_codes[block]),
                (span.first_k, span.last_k, span.first_k - first_k),
                Votes(votes.winners[block], votes.shares[block]),
                (totals, counts, np.empty(span.last_k, np.int32)),
            )

        for_each_span(count, weights, distances, first_k, VOTE_NS, n_jobs)
        return votes
