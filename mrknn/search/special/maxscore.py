"""Sparse cosine without the long postings of common words: Turtle and Flood's MaxScore.

A query walks its postings from the shortest, and adds up a rough *score* for each row that it
meets: its part of the cosine so far. The *rest* is the most that the postings not yet walked can
add to any row. Once that is below the cosine that a neighbour needs, no row that has not been met
is one. Of the others, only those whose score and rest reach the need are measured.

A query for which this would be slow, or that needs rows with no feature of its own, is left open.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel, subroutine
from mrknn.jit.references import by_reference
from mrknn.jit.simd import prefetch
from mrknn.jit.workers import Workers
from mrknn.search.metrics.definitions import SAFE_SQUARES, cosine_of
from mrknn.search.metrics.formulas import Sums
from mrknn.search.rows.csr import Compressed
from mrknn.search.topk.lists import clear, finish
from mrknn.search.topk.results import Results, bound_of, collect
from mrknn.search.topk.ties import forget

# A row's score starts here when it is met, so that 0 means not met. It is -inf once measured.
MET = np.float32(4)
# Twice float32's error in adding a term to a score, and few enough terms that none falls to 0.
TERM_ROUNDING = 2.0**-21
MOST_TERMS = 2**16
# Measuring a row takes as long as walking this many postings, and one more for each of its values.
MEASURE_POSTINGS = 12
# Walking a posting takes as long as looking at this many scores.
COUNTED_PER_POSTING = 4
# A query is left open once it has cost this many postings for each row of the index.
MOST_ROW_POSTINGS = 2
PREFETCH_ROWS = 8
QUERY_NS = 20_000


@by_reference
class Ceilings(NamedTuple):
    """Rows whose columns number the postings, and what each posting can add to a cosine."""

    rows: Compressed
    squares: NDArray[np.float64]
    postings: Compressed
    # Each value of the postings over its row's length, and each feature's largest.
    shares: NDArray[np.float32]
    peaks: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Compressed, squares: NDArray[np.float64], postings: Compressed) -> "Ceilings":
        """Return the ceilings of rows whose squared lengths are all safe."""
        shares = np.empty(len(postings.values), np.float32)
        peaks = np.zeros(len(postings.starts) - 1, np.float32)
        _share_out(postings, 1 / np.sqrt(np.where(squares, squares, 1)), shares, peaks)
        return cls(rows, squares, postings, frozen(shares), frozen(peaks))


@by_reference
class _Walk(NamedTuple):
    """Queries, and one thread's space. `scores` and `point` are all zeros between queries."""

    queries: Compressed
    # The places of each query's values, from that with the shortest postings.
    order: NDArray[np.int64]
    rests: NDArray[np.float64]
    scores: NDArray[np.float32]
    met: NDArray[np.uint32]
    point: NDArray[np.float64]


@kernel
def _share_out(
    postings: Compressed, units: NDArray[np.float64], shares: NDArray[Any], peaks: NDArray[Any]
) -> None:
    for feature in range(len(peaks)):
        for at in range(postings.starts[feature], postings.starts[feature + 1]):
            shares[at] = postings.values[at] * units[postings.columns[at]]
            peaks[feature] = max(peaks[feature], abs(shares[at]))


@subroutine
def _measure(
    ceilings: Ceilings, row: Any, walk: _Walk, square: float, results: Results, query: int
) -> None:
    """Collect a row. Its products are summed in feature order, as a dense row's are."""
    (values, columns, starts), total = ceilings.rows, 0.0
    for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        total += values[at] * walk.point[np.uint64(columns[at])]
    collect(results, query, cosine_of(Sums(total, ceilings.squares[row], square), 1.0), row)


@inlined
def _fill_rests(ceilings: Ceilings, walk: _Walk, places: NDArray[np.int64], unit: float) -> None:
    """No term adds more than at its peak, and some terms add no more than their length."""
    peaks = square = walk.rests[len(places)] = 0.0
    for term in range(len(places) - 1, -1, -1):
        weight = abs(walk.queries.values[places[term]]) * unit
        peaks += weight * ceilings.peaks[walk.queries.columns[places[term]]]
        square += weight * weight
        walk.rests[term] = min(peaks, math.sqrt(square))


@inlined
def _search_one(
    ceilings: Ceilings, walk: _Walk, square: float, results: Results, query: int
) -> bool:
    """Collect a query's rows, and return whether they are all that it needs."""
    (values, features, starts), scores, met = walk.queries, walk.scores, walk.met
    places, unit = walk.order[starts[query] : starts[query + 1]], 1 / math.sqrt(square)
    _fill_rests(ceilings, walk, places, unit)
    top = 1 - (len(places) + 8) * TERM_ROUNDING
    cost = MEASURE_POSTINGS + len(ceilings.shares) // len(scores)
    budget = MOST_ROW_POSTINGS * len(scores) + 4 * cost * results.lists.ids.shape[1]
    need, term, n_met = top - bound_of(results, query), 0, 0
    while term < len(places) and budget > 0:
        feature, weight = features[places[term]], np.float32(values[places[term]] * unit)
        run = slice(ceilings.postings.starts[feature], ceilings.postings.starts[feature + 1])
        rows, shares, rest = ceilings.postings.columns[run], ceilings.shares[run], walk.rests[term]
        # Walk on while that is quicker than measuring the rows that are still in doubt.
        if rest < need and COUNTED_PER_POSTING * len(rows) > n_met:
            n_near = 0
            for at in range(n_met):
                n_near += scores[met[at]] >= np.float32(MET + need - rest)
            if len(rows) > cost * n_near:
                break
        budget -= len(rows)
        # Rows whose scores are enough already are measured at once, which raises the need.
        enough = 0.0 if math.isnan(need) else MET + need
        for at in range(len(rows) if budget > 0 else 0):
            row = met[np.uint64(n_met)] = np.uint32(rows[at])
            is_new = scores[row] == 0
            n_met += is_new
            score = scores[row] = scores[row] + np.float32(is_new) * MET + weight * shares[at]
            if score > enough and budget > 0:
                _measure(ceilings, np.int64(row), walk, square, results, query)
                need, scores[row], budget = top - bound_of(results, query), -np.inf, budget - cost
                enough = 0.0 if math.isnan(need) else MET + need
        term += 1
    rest, n_kept = walk.rests[term], 0
    is_settled = budget > 0 and rest < need
    least = MET + need - rest if is_settled else np.inf
    for at in range(n_met):
        row = met[np.uint64(n_kept)] = met[at]
        is_kept = scores[row] >= least
        scores[row], n_kept = scores[row] if is_kept else np.float32(0), n_kept + is_kept
    for at in range(n_kept):
        prefetch(ceilings.rows.starts, met[min(at + 2 * PREFETCH_ROWS, n_kept - 1)])
        ahead = met[min(at + PREFETCH_ROWS, n_kept - 1)]
        prefetch(ceilings.rows.values, ceilings.rows.starts[ahead])
        prefetch(ceilings.rows.columns, ceilings.rows.starts[ahead])
        prefetch(ceilings.squares, ahead)
        if scores[met[at]] >= MET + top - bound_of(results, query) - rest:
            _measure(ceilings, np.int64(met[at]), walk, square, results, query)
        scores[met[at]] = 0
    return is_settled


@kernel
def _search(
    ceilings: Ceilings,
    walk: _Walk,
    span: tuple[int, int],
    results: Results,
    is_open: NDArray[np.bool_],
    stop: NDArray[np.uint8],
) -> None:
    values, features, starts = walk.queries
    for query in range(span[0], span[1]):
        if stop[0]:
            return
        square, first, last = 0.0, starts[query], starts[query + 1]
        for at in range(first, last):
            square += values[at] * values[at]
            walk.point[features[at]] = values[at]
        if SAFE_SQUARES[0] < square < SAFE_SQUARES[1] and last - first < MOST_TERMS:
            clear(results.lists, query)
            is_open[query] = not _search_one(ceilings, walk, square, results, query)
            finish(results.lists, query)
        if is_open[query] and len(results.tally.slots):
            forget(results.tally, query)
        for at in range(first, last):
            walk.point[features[at]] = 0


def search_pruned(
    ceilings: Ceilings, queries: Compressed, results: Results, workers: Workers
) -> NDArray[np.int64]:
    """Search for queries whose columns number the postings, and return those that are left open."""
    n_rows, counts, starts = (
        len(ceilings.squares),
        np.diff(queries.starts),
        ceilings.postings.starts,
    )
    lengths = starts[1:][queries.columns] - starts[queries.columns]
    order = np.argsort(np.repeat(np.arange(len(counts)) * (n_rows + 1), counts) + lengths)
    is_open, n_rests = np.ones(len(counts), np.bool_), counts.max() + 1

    def search(block: slice) -> None:
        scores, met = np.zeros(n_rows, np.float32), np.empty(n_rows + 1, np.uint32)
        walk = _Walk(queries, order, np.empty(n_rests), scores, met, np.zeros(len(ceilings.peaks)))
        _search(ceilings, walk, (block.start, block.stop), results, is_open, workers.stop)

    workers.map(search, workers.split(len(counts), QUERY_NS), report=1)
    return np.flatnonzero(is_open)
