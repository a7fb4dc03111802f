"""The one voting path. Votes accumulate along each neighbour list, so every K costs one step."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel, subroutine
from mrknn.mapreduce.hits import Hits, are_tied
from mrknn.prediction.question import Question
from mrknn.prediction.voting.groups import Ballots, add_group, end_of_group, slot_of, terms_of
from mrknn.prediction.weights import Span, for_each_span
from mrknn.search.topk.ties import LONGEST_SIZE, MIXED, Leeway
from mrknn.search.topk.totals import Terms, read_sum

VOTE_NS = 4
# Totals this close may round to one probability.
NEAR_TIE = 1 - 1e-15
LAST_CODE = 2**31 - 1
UNDECIDED = -1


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


class _VoteScratch(NamedTuple):
    """One query's count. `sums`, `masses` and `totals` are all zeros between queries."""

    sums: NDArray[np.float64]  # each class's votes from the groups before this one
    masses: NDArray[np.float64]  # the weight of its rows in this group
    members: NDArray[np.int32]  # the classes of each group so far
    totals: NDArray[np.int64]
    output: int


@inlined
def _count_heads(
    voted: NDArray[Any], first_k: int, counts: NDArray[np.int64], winners: NDArray[np.int32]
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
    for code in voted:
        counts[np.uint32(code)] = 0


@inlined
def _splits_a_group(ballots: Ballots, query: int, first_k: int, last_k: int) -> bool:
    """Whether, for some K, the K-th neighbour ties with the next."""
    if len(ballots.slots) == 0:
        return False
    distances, splits = ballots.distances[query], slot_of(ballots, query, last_k) >= 0
    for k in range(first_k, min(last_k + 1, len(distances))):
        splits |= are_tied(distances[k - 1], distances[k])
    return splits


@inlined
def _count_split(
    ballots: Ballots, query: int, k: int, output: int, counts: NDArray[np.int64]
) -> int:
    """Return the winner at one K that splits a group. Votes are counted times the group's size."""
    distances, start, end = ballots.distances[query], k - 1, end_of_group(ballots, query, k - 1)
    while start and are_tied(distances[start - 1], distances[start]):
        start -= 1
    slot, row, n_classes = slot_of(ballots, query, end), query * len(distances), ballots.layout[0]
    size, places = end - start + (ballots.totals[slot, 0] if slot >= 0 else 0), k - start
    code: Any
    for code in range(n_classes if slot >= 0 else 0):
        counts[code] = places * ballots.totals[slot, 1 + output * n_classes + code]
    for rank in range(end):
        counts[np.uint32(ballots.codes[row + rank, output])] += size if rank < start else places
    winner: Any = 0
    most = 0
    for at in range(n_classes if slot >= 0 else end):
        code = at if slot >= 0 else np.int64(ballots.codes[row + at, output])
        count, counts[code] = counts[code], 0
        winner = code if (count > most) | ((count == most) & (code < winner)) else winner
        most = max(count, most)
    return winner


@subroutine
def _weigh_group(
    ballots: Ballots, query: int, start: int, end: int, scratch: _VoteScratch, first: int
) -> tuple[int, int]:
    """List a group's classes in order from `members[first]` on, and set their masses.

    Return where that list ends, and the group's size.
    """
    masses, members, totals = scratch.masses, scratch.members, scratch.totals
    row, slot = query * ballots.distances.shape[1], slot_of(ballots, query, end)
    offset, last, size = scratch.output * ballots.layout[0], first, end - start
    for rank in range(start, end):
        code = np.uint32(ballots.codes[row + rank, scratch.output])
        if slot < 0 and masses[code] == 0:
            place = last
            while place > first and members[place - 1] > code:
                members[place], place = members[place - 1], place - 1
            members[place], last = code, last + 1
        masses[code] += 1
    if slot >= 0:
        size += ballots.totals[slot, 0]
        for other in range(len(masses)):
            masses[other] += read_sum(terms_of(ballots), ballots.totals[slot], offset + other)
            members[np.uint64(last)] = other
            last += masses[other] != 0
    # Those masses only counted the rows in the list.
    if ballots.amounts.shape[1]:
        add_group(ballots, query, start, end, totals)
        for member in members[first:last]:
            masses[member] = read_sum(terms_of(ballots), totals, offset + member)
        for column in range(len(totals)):
            totals[column] = 0
    return last, size


@inlined
def _score(scratch: _VoteScratch, code: int, size: int, places: float) -> float:
    """Return a class's votes times the group's size, which is exact if votes are whole numbers."""
    return scratch.sums[np.uint32(code)] * size + places * scratch.masses[np.uint32(code)]


@inlined
def _leader(
    scratch: _VoteScratch, codes: NDArray[np.int32], leader: Any, size: int, places: float
) -> Any:
    """Return the first class with the most votes among some and the leader, and the next votes."""
    lead, runner_up = _score(scratch, leader, size, places), 0.0
    for code in codes:
        score = _score(scratch, code, size, places)
        runner_up = runner_up if code == leader else max(runner_up, min(score, lead))
        overtakes = (score > lead) | ((score == lead) & (code < leader))
        leader, lead = np.int64(code) if overtakes else leader, max(score, lead)
    return leader, runner_up / lead


@subroutine
def _first_largest_share(
    scratch: _VoteScratch, last: int, size: int, places: float, whole: float
) -> int:
    winner: Any = 0
    best = -np.inf
    for code in scratch.members[:last]:
        share = _score(scratch, code, size, places) / whole
        if share > best or (share == best and code < winner):
            winner, best = np.int64(code), share
    return winner


@inlined
def _count_groups(
    ballots: Ballots,
    query: int,
    span: Any,
    factors: Any,
    own: int,
    scratch: _VoteScratch,
    votes: Votes,
) -> bool:
    """Fill a query's votes, a group at a time. Return False if its weights sum to zero."""
    (first_k, last_k, first_column), (sums, masses, members, _, output) = span, scratch
    start = last = leader = 0
    weight_sum, closeness, is_exact = 0.0, 0.0, True
    while start < last_k:
        end, first, mass = end_of_group(ballots, query, start), last, 0.0
        if end - start == 1 and slot_of(ballots, query, end) < 0:
            row, last, size = query * ballots.distances.shape[1] + start, last + 1, 1
            code = members[first] = ballots.codes[row, output]
            masses[code] = ballots.amounts[row, 0] if ballots.amounts.shape[1] else 1.0
        else:
            last, size = _weigh_group(ballots, query, start, end, scratch, first)
        codes, places = members[first:last], 0.0
        for code in codes:
            masses[code] *= factors[int(code == own), code]
            mass += masses[code]
            is_exact &= masses[code] == np.floor(masses[code]) < 2**31
        end = min(end, last_k)
        # With whole votes, a class that leads at a group's first and last place leads between.
        is_even = is_exact and len(ballots.weights) == 0
        final = _leader(scratch, codes, leader, size, float(end - start))[0] if is_even else -1
        winner = -1
        for rank in range(start, end):
            weight = ballots.weights[query, rank] if len(ballots.weights) else 1.0
            places += weight
            if not (is_even and (winner == final or rank + 1 == end or rank + 1 < first_k)):
                winner, near = _leader(scratch, codes, leader, size, places)
                closeness = np.inf if weight < 0 else max(closeness, near)
            elif rank + 1 == end:
                winner = final
            if rank + 1 < first_k:
                continue
            whole, column = weight_sum * size + places * mass, first_column + rank + 1 - first_k
            if whole == 0:
                return False
            if not is_even and closeness >= NEAR_TIE:
                winner = _first_largest_share(scratch, last, size, places, whole)
            votes.winners[query, column] = winner
            for code in range(votes.shares.shape[2]):
                votes.shares[query, column, code] = _score(scratch, code, size, places) / whole
        for code in codes:
            sums[code] += places * masses[code] / size
            masses[code] = 0
        weight_sum, start, leader = weight_sum + places * mass / size, end, winner
    for code in members[:last]:
        sums[code] = 0
    return True


@kernel
def _vote_by_heads(
    ballots: Ballots,
    first_k: int,
    last_k: int,
    output: int,
    winners: NDArray[np.int32],
    counts: NDArray[np.int64],
) -> bool:
    """Answer queries whose votes all weigh 1, unless one of several K splits a group.

    Return whether all were answered.
    """
    are_done = True
    for query in range(len(winners)):
        if not _splits_a_group(ballots, query, first_k, last_k):
            row = query * ballots.distances.shape[1]
            _count_heads(ballots.codes[row : row + last_k, output], first_k, counts, winners[query])
        elif first_k == last_k:
            winners[query, 0] = _count_split(ballots, query, last_k, output, counts)
        else:
            winners[query, 0], are_done = UNDECIDED, False
    return are_done


@kernel
def _vote_by_groups(
    ballots: Ballots,
    span: tuple[int, int, int],
    factors: NDArray[np.float64],
    own_codes: NDArray[np.int32],
    votes: Votes,
    scratch: _VoteScratch,
) -> bool:
    """Fill the `UNDECIDED` votes for K from `first_k` to `last_k`, from column `first_column` on.

    `factors` has two rows of class weights. The second is for a query's entry in `own_codes`, if it
    has one. Returns False if some query's weights sum to zero.
    """
    for query in range(len(votes.winners)):
        own: Any = np.int64(own_codes[query]) if len(own_codes) else -1
        is_wanted = votes.winners[query, span[2]] == UNDECIDED
        if is_wanted and not _count_groups(ballots, query, span, factors, own, scratch, votes):
            return False
    return True


_NO_CODES = np.empty(0, np.int32)


class VoteCounter(NamedTuple):
    """Counts the votes of each output.

    Each output's `factors` have shape (2, 2, n_classes): those of `_vote_by_groups` for new
    queries, and those for a training row that is left out. They `are_even` if all are 1.
    """

    factors: list[NDArray[np.float64]]
    are_even: list[bool]

    def count_bytes(self, question: Question) -> int:
        """Return the size of one query's answer."""
        return question.n_ks * sum(4 + 8 * part.shape[2] * question.shares for part in self.factors)

    def leeway(self, question: Question, terms: Terms) -> Leeway:
        """Return what the votes would not notice about a query's neighbours."""
        is_even = all(self.are_even) and not terms.amounts.shape[1]
        is_even &= question.weights in ("uniform", None)
        dissent = (question.first_k - 1) // 2 if is_even and not question.shares else 0
        has_landslides = len(self.factors) == 1 and terms.n_codes <= MIXED
        dissent = min(dissent, LONGEST_SIZE - 1) if has_landslides else -1
        return Leeway(dissent, is_even and question.n_ks == 1)

    def answer(self, hits: Hits, question: Question, own: Terms | None, n_jobs: Any) -> list[Any]:
        """Return each output's `Votes` in turn. In leave-one-out, `own` are the queries' terms."""
        outputs = range(len(self.factors))
        return [
            part for output in outputs for part in self.vote(hits, question, own, output, n_jobs)
        ]

    def vote(
        self, hits: Hits, question: Question, own: Terms | None, output: int, n_jobs: int | None
    ) -> Votes:
        """Return one output's votes."""
        factors = self.factors[output][int(own is not None)]
        shape, n_classes = (len(hits.lists.ids), question.n_ks), factors.shape[1]
        votes = Votes(np.empty(shape, np.int32), np.empty((*shape, n_classes * question.shares)))
        own_codes = _NO_CODES if own is None else own.codes[:, output].astype(np.int32)

        is_plain = not (question.shares or hits.terms.amounts.shape[1]) and self.are_even[output]

        def count(span: Span, block: slice) -> bool:
            ballots, winners = Ballots.of(hits, block, span.weigh(block)), votes.winners[block]
            totals, column = np.zeros(hits.terms.width, np.int64), span.first_k - question.first_k
            if not is_plain or len(ballots.weights):
                winners[:, column] = UNDECIDED
            elif _vote_by_heads(ballots, span.first_k, span.last_k, output, winners, totals):
                return True
            sums, members = (
                np.zeros((2, n_classes)),
                np.empty(hits.lists.ids.shape[1] + n_classes + 1, np.int32),
            )
            return _vote_by_groups(
                ballots,
                (span.first_k, span.last_k, column),
                frozen(factors),
                own_codes[block],
                Votes(winners, votes.shares[block]),
                _VoteScratch(sums[0], sums[1], members, totals, output),
            )

        distances = hits.lists.distances[:, : question.k]
        for_each_span(count, question.weights, distances, question.first_k, VOTE_NS, n_jobs)
        return votes
