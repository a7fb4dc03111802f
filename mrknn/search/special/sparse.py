"""Sparse rows: an inverted index filters, and the dense formulas decide.

A query walks the postings of its own features, which gives each row a *key* that rises with its
distance. For cosine that is minus the dot product over the row's length. For a metric that sums a
term t of each difference, it is the row's own total plus t(x - q) - t(x) - t(q) for each shared
feature. The rows with the k lowest keys are measured, and then any whose key is within rounding of
the k-th distance. Features that are zero in both points add exactly nothing to any sum, so
measuring over the others gives the bits that dense input gives.

A *common* feature, which most rows have, adds its t(x - q) directly. So a large column, such as a
timestamp, does not swamp the totals. Cosine first tries `maxscore`, which reads far less.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import CACHE_LINE, aligned, all_frozen, frozen
from mrknn.jit.compiling import inlined, kernel, subroutine
from mrknn.jit.simd import LANES, lowest_bit
from mrknn.jit.workers import Workers
from mrknn.search.index import Index, Rows
from mrknn.search.metrics.definitions import (
    DEFINITIONS,
    LARGEST_WHOLE_POWER,
    SAFE_SQUARES,
    cosine_of,
)
from mrknn.search.metrics.formulas import SLACK, Sums, accumulate, distance, limit, sum_pair
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.csr import Compressed, own_csr
from mrknn.search.special.maxscore import Ceilings, search_pruned
from mrknn.search.topk.lists import Lists, clear, finish, not_after, offer, precedes
from mrknn.search.topk.results import Results, bound_of, collect
from mrknn.search.topk.select import lanes_within
from mrknn.search.topk.ties import Tally, slot_of
from mrknn.search.topk.totals import add_row

SPARSE_METRICS = tuple(sorted(name for name in DEFINITIONS if DEFINITIONS[name].sparse_form))
# Past this a point's total may have overflowed, so it is never filtered.
LARGEST_TOTAL = 1e290
# With more features than this and than stored values, postings are kept only for those in use.
MOST_PLAIN_FEATURES = 2**20
# Whole terms add up without rounding, with room to spare, while no point's total is above this.
LARGEST_WHOLE_TOTAL = 2**30
ROW_NS = 1
QUERY_NS = 5000


class _InvertedIndex(NamedTuple):
    """Rows by row and by feature. A row's key is `offsets + scales * (its sum over postings)`."""

    rows: Compressed
    postings: Compressed
    common: NDArray[np.float64]  # (n_common, n_rows)
    totals: NDArray[np.float64]
    offsets: NDArray[np.float64]
    scales: NDArray[np.float64]
    is_cosine: bool


class _SparseQueries(NamedTuple):
    """Queries; their `rest`, whose columns number the postings; and their common features."""

    rows: Compressed
    rest: Compressed
    common: NDArray[np.float64]
    # Whether every sum over these queries and the rows is exact.
    are_whole: bool


class _SparseScratch(NamedTuple):
    """One thread's space. `sums` and `tied`, a row of totals, are all zeros between queries."""

    sums: NDArray[np.float64]
    keys: NDArray[np.float64]
    lowest: Lists
    pair: NDArray[np.float64]
    tied: NDArray[np.int64]


@inlined
def _total(formula: Any, is_cosine: bool, points: Compressed, point: int) -> float:
    """Return a point's squared length, or its total from the origin. NaN if that is unsafe."""
    total, is_zero = 0.0, True
    for value in points.values[points.starts[point] : points.starts[point + 1]]:
        total = accumulate(formula, total, value, value if is_cosine else 0.0, 0)
        is_zero &= value == 0
    is_safe = SAFE_SQUARES[0] < total < SAFE_SQUARES[1] if is_cosine else total < LARGEST_TOTAL
    return total if is_safe or is_zero else np.nan


@kernel
def _total_rows(
    formula: Any, is_cosine: bool, rows: Compressed, totals: NDArray[np.float64]
) -> None:
    for row in range(len(totals)):
        totals[row] = _total(formula, is_cosine, rows, row)


@subroutine
def _measure_pair(
    formula: Any, rows: Compressed, row: int, queries: Compressed, query: int, pair: NDArray[Any]
) -> float:
    """Lay a row and a query side by side over the features that either has, and measure them."""
    left, left_end = rows.starts[row], rows.starts[row + 1]
    right, right_end = queries.starts[query], queries.starts[query + 1]
    width = 0
    while left < left_end and right < right_end:
        in_row = rows.columns[left] <= queries.columns[right]
        in_query = queries.columns[right] <= rows.columns[left]
        pair[0, width] = rows.values[left] * in_row
        pair[1, width] = queries.values[right] * in_query
        left, right, width = left + in_row, right + in_query, width + 1
    for value in rows.values[left:left_end]:
        pair[0, width], pair[1, width] = value, 0
        width += 1
    for value in queries.values[right:right_end]:
        pair[0, width], pair[1, width] = 0, value
        width += 1
    values, coordinates = pair[0, :width], pair[1, :width]
    return distance(formula, sum_pair(formula, values, coordinates, 1.0, 1.0), values, coordinates)


@inlined
def _add_postings(
    formula: Any, parts: _InvertedIndex, feature: int, value: float, sums: NDArray[np.float64]
) -> None:
    run = slice(parts.postings.starts[feature], parts.postings.starts[feature + 1])
    rows, values = parts.postings.columns[run], parts.postings.values[run]
    if parts.is_cosine:
        for at in range(len(rows)):
            sums[np.uint32(rows[at])] += values[at] * value
        return
    alone = accumulate(formula, 0.0, 0.0, value, feature)
    for at in range(len(rows)):
        apart = accumulate(formula, alone, values[at], 0.0, feature)
        sums[np.uint32(rows[at])] += accumulate(formula, 0.0, values[at], value, feature) - apart


@inlined
def _highest_key(formula: Any, is_cosine: bool, query_total: float, bound: float) -> float:
    """Return a key above which a row is farther than `bound`. NaN rules nothing out."""
    if is_cosine:
        return (bound + SLACK - 2) * math.sqrt(query_total)
    return limit(formula, bound) * SLACK - query_total / SLACK


@subroutine
def _consider(
    formula: Any,
    parts: _InvertedIndex,
    row: Any,
    probe: tuple[Compressed, int, float],
    results: Results,
    scratch: _SparseScratch,
) -> float:
    queries, query, query_total = probe
    if parts.is_cosine and not math.isnan(parts.totals[row] + query_total):
        # Postings are walked in feature order, so this is the dense dot product.
        found = cosine_of(Sums(scratch.sums[row], parts.totals[row], query_total), 1.0)
    else:
        found = _measure_pair(formula, parts.rows, row, queries, query, scratch.pair)
    collect(results, query, found, row)
    return found


@inlined
def _find_lowest(keys: NDArray[np.float64], lowest: Lists) -> None:
    """List the rows with the lowest keys. A later row must be strictly lower to get in."""
    clear(lowest, 0)
    bound = np.nan
    for first in range(0, len(keys), LANES):
        near = lanes_within(keys, first, bound)
        while near:
            row = first + lowest_bit(near)
            near &= near - 1
            if offer(lowest, 0, keys[row], row):
                bound = np.nextafter(lowest.distances[0, -1], -np.inf)


@subroutine
def _hand_in(tied: NDArray[np.int64], tally: Tally, query: int) -> None:
    """Move totals to a query's own, which may share a cache line with another thread's."""
    totals = tally.totals[slot_of(tally, query)]
    for column in range(len(tied)):
        totals[column], tied[column] = totals[column] + tied[column], 0


@inlined
def _collect_near(
    formula: Any,
    parts: _InvertedIndex,
    probe: tuple[Compressed, int, float],
    are_whole: bool,
    results: Results,
    scratch: _SparseScratch,
) -> None:
    """Collect the rows that have near keys, but not the lowest.

    Rows with the same *mark* are exactly as far. So once one has found no place in the list, those
    that follow it are only totalled. Most rows of one-hot data tie like that.
    """
    (_, query, query_total), lists, tally = probe, results.lists, results.tally
    sums, keys, lowest = scratch.sums, scratch.keys, scratch.lowest
    highest = _highest_key(formula, parts.is_cosine, query_total, bound_of(results, query))
    last_key, last_row, terms = lowest.distances[0, -1], lowest.ids[0, -1], tally.terms
    tied, unplaced, is_totalled = scratch.tied, np.nan, False
    for first in range(0, len(keys), LANES):
        near = lanes_within(keys, first, highest)
        while near:
            row: Any = np.uint32(first + lowest_bit(near))
            near &= near - 1
            if not precedes(last_key, last_row, keys[row], np.int64(row)):
                continue
            if parts.is_cosine:
                mark = 0 * (parts.totals[row] + query_total) if sums[row] == 0 else np.nan
            else:
                mark = parts.totals[row] + sums[row] if are_whole else np.nan
            if mark == unplaced:
                if is_totalled:
                    add_row(terms, row, tied)
                continue
            if tied[0]:
                _hand_in(tied, tally, query)
            found = _consider(formula, parts, np.int64(row), probe, results, scratch)
            is_out = precedes(
                lists.distances[query, -1], lists.ids[query, -1], found, np.int64(row)
            )
            unplaced = mark if is_out else np.nan
            is_totalled = len(tally.slots) > 0 and not_after(found, bound_of(results, query)) != 0
    if tied[0]:
        _hand_in(tied, tally, query)


@kernel
def _search(
    formula: Any,
    parts: _InvertedIndex,
    queries: _SparseQueries,
    numbers: NDArray[np.int64],
    results: Results,
    scratch: _SparseScratch,
    stop: NDArray[np.uint8],
) -> None:
    sums, keys, lowest, rest = scratch.sums, scratch.keys, scratch.lowest, queries.rest
    for query in numbers:
        if stop[0]:
            return
        for at in range(rest.starts[query], rest.starts[query + 1]):
            _add_postings(formula, parts, rest.columns[at], rest.values[at], sums)
        for at in range(len(parts.common)):
            values, coordinate = parts.common[at], queries.common[at, query]
            for row in range(len(sums)):
                sums[row] = accumulate(formula, sums[row], values[row], coordinate, 0)
        for row in range(len(keys)):
            keys[row] = parts.offsets[row] + parts.scales[row] * sums[row]
        _find_lowest(keys, lowest)

        probe = queries.rows, query, _total(formula, parts.is_cosine, rest, query)
        clear(results.lists, query)
        for row in lowest.ids[0]:
            _consider(formula, parts, row, probe, results, scratch)
        _collect_near(formula, parts, probe, queries.are_whole, results, scratch)
        finish(results.lists, query)
        for row in range(len(sums)):
            sums[row] = 0


def _longest(points: Compressed) -> int:
    return int(np.diff(points.starts).max())


def _are_whole(points: Compressed, p: float) -> bool:
    """Whether the p-th powers of some points' values and differences are small whole numbers."""
    largest = (LARGEST_WHOLE_TOTAL / max(_longest(points), 1)) ** (1 / max(p, 1))
    is_small = p in range(1, LARGEST_WHOLE_POWER + 1) and (np.abs(points.values) <= largest).all()
    return bool(is_small and (points.values == np.rint(points.values)).all())


def _take_common(points: Compressed, common: NDArray[np.int64]) -> tuple[Compressed, NDArray[Any]]:
    """Return points without some features, and those as an array with a row for each."""
    values = np.zeros((len(common), len(points.starts) - 1))
    if len(common):
        is_common = np.isin(points.columns, common)
        taken = np.flatnonzero(is_common)
        owners = points.starts.searchsorted(taken, "right") - 1
        values[common.searchsorted(points.columns[taken]), owners] = points.values[taken]
        starts = points.starts - taken.searchsorted(points.starts)
        points = Compressed(points.values[~is_common], points.columns[~is_common], starts)
    return all_frozen(points), frozen(values)


class SparseIndex(Index):
    """Sparse rows, and their transpose."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        if not metric.definition.sparse_form or metric.params.keys() - {"p"}:
            raise ValueError(
                f"Metric {metric.name!r} not valid for sparse input. Use one of {SPARSE_METRICS} "
                "without weights, or a function, or make X dense."
            )
        matrix = own_csr(rows)
        self.n_rows, self._n_features = matrix.shape
        self._formula, is_cosine = metric.formula, metric.definition.sparse_form == "products"
        by_row = Compressed.of(matrix)
        self._longest = _longest(by_row)
        self._used = None
        if self._n_features > max(matrix.nnz, MOST_PLAIN_FEATURES):
            self._used, features = np.unique(matrix.indices, return_inverse=True)
            shape = self.n_rows, len(self._used) + 1
            matrix = type(matrix)((matrix.data, features, matrix.indptr), shape)
        self._p = 0 if is_cosine else metric.params.get("p", metric.definition.norm)
        self._are_whole, self._common = _are_whole(by_row, self._p), np.empty(0, np.int64)
        if not is_cosine:
            self._common = np.flatnonzero(2 * np.bincount(matrix.indices) > self.n_rows)
        rest, common = _take_common(Compressed.of(matrix), self._common)
        totals = np.empty(self.n_rows)
        _total_rows(self._formula, is_cosine, rest, totals)
        if is_cosine:
            offsets, scales = np.zeros(self.n_rows), -1 / np.sqrt(np.where(totals, totals, 1))
        else:
            offsets, scales = totals / SLACK, np.ones(self.n_rows)
        matrix = type(matrix)(tuple(rest), matrix.shape) if len(common) else matrix
        postings, totals = Compressed.of(matrix.tocsc()), frozen(totals)
        self._parts = _InvertedIndex(
            by_row, postings, common, totals, frozen(offsets), frozen(scales), is_cosine
        )
        can_prune = is_cosine and not np.isnan(totals).any()
        self._ceilings = Ceilings.of(rest, totals, postings) if can_prune else None

    def _postings_of(self, columns: NDArray[np.integer]) -> NDArray[np.integer]:
        if self._used is None:
            return columns
        places = self._used.searchsorted(columns)
        is_used = np.append(self._used, -1)[places] == columns
        return frozen(np.where(is_used, places, len(self._used)).astype(columns.dtype))

    def fill(self, queries: Rows, results: Results, workers: Workers) -> None:
        points = Compressed.of(own_csr(queries))
        numbered = points._replace(columns=self._postings_of(points.columns))
        if self._ceilings is None:
            numbers = np.arange(queries.shape[0])
        elif not len(numbers := search_pruned(self._ceilings, numbered, results, workers)):
            return
        are_whole = self._are_whole and _are_whole(points, self._p)
        asked = _SparseQueries(points, *_take_common(numbered, self._common), are_whole)
        n_lowest = min(results.lists.ids.shape[1], self.n_rows)
        width = self._longest + _longest(points)

        def search(block: slice) -> None:
            (sums, keys), lowest = np.zeros((2, self.n_rows)), Lists.allocate(1, n_lowest)
            tied = aligned((results.tally.totals.shape[1] + CACHE_LINE,), np.int64)[:-CACHE_LINE]
            tied.fill(0)
            scratch = _SparseScratch(sums, keys, lowest, np.empty((2, width)), tied)
            own = numbers[block]
            _search(self._formula, self._parts, asked, own, results, scratch, workers.stop)

        query_ns = QUERY_NS + self.n_rows * ROW_NS
        workers.map(search, workers.split(len(numbers), query_ns), report=1)

    def rows(self, start: int, stop: int) -> Rows:
        from scipy.sparse import csr_array

        return csr_array(tuple(self._parts.rows), (self.n_rows, self._n_features))[start:stop]
