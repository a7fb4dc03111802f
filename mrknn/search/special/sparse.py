"""Sparse rows: an inverted index filters, and the dense formulas decide.

A query walks the postings of its own features, which gives each row a *key* that rises with its
distance. For cosine that is minus the dot product over the row's length. For a metric that sums a
term t of each difference, it is the row's own total plus t(x - q) - t(x) - t(q) for each shared
feature. The rows with the k lowest keys are measured, and then any whose key is within rounding of
the k-th distance. Features that are zero in both points add exactly nothing to any sum, so
measuring over the others gives the bits that dense input gives.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel, subroutine
from mrknn.jit.simd import LANES, lowest_bit
from mrknn.jit.workers import Workers
from mrknn.search.index import Index, Rows
from mrknn.search.metrics.definitions import DEFINITIONS, SAFE_SQUARES, cosine_of
from mrknn.search.metrics.formulas import SLACK, Sums, accumulate, distance, limit, sum_pair
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.csr import Compressed, own_csr
from mrknn.search.topk.lists import Lists, clear, finish, precedes
from mrknn.search.topk.results import Results, bound_of, collect
from mrknn.search.topk.select import lanes_within, offer_each

SPARSE_METRICS = tuple(sorted(name for name in DEFINITIONS if DEFINITIONS[name].sparse_form))
# Past this a point's total may have overflowed, so it is never filtered.
LARGEST_TOTAL = 1e290
# With more features than this and than stored values, postings are kept only for those in use.
MOST_PLAIN_FEATURES = 2**20
ROW_NS = 1
QUERY_NS = 5000


class _InvertedIndex(NamedTuple):
    """Rows by row and by feature. A row's key is `offsets + scales * (its sum over postings)`."""

    rows: Compressed
    postings: Compressed
    totals: NDArray[np.float64]
    offsets: NDArray[np.float64]
    scales: NDArray[np.float64]
    is_cosine: bool


class _SparseScratch(NamedTuple):
    """One thread's space. `sums` is all zeros between queries."""

    sums: NDArray[np.float64]
    keys: NDArray[np.float64]
    lowest: Results
    pair: NDArray[np.float64]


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
    row: int,
    probe: tuple[Compressed, int, float],
    results: Results,
    scratch: _SparseScratch,
) -> None:
    queries, query, query_total = probe
    if parts.is_cosine and not math.isnan(parts.totals[row] + query_total):
        # Postings are walked in feature order, so this is the dense dot product.
        found = cosine_of(Sums(scratch.sums[row], parts.totals[row], query_total), 1.0)
    else:
        found = _measure_pair(formula, parts.rows, row, queries, query, scratch.pair)
    collect(results, query, found, row)


@kernel
def _search(
    formula: Any,
    parts: _InvertedIndex,
    queries: Compressed,
    features: NDArray[np.integer],
    results: Results,
    scratch: _SparseScratch,
    stop: NDArray[np.uint8],
) -> None:
    """`features` gives the postings of each of the queries' values."""
    sums, keys, lowest, lists = scratch.sums, scratch.keys, scratch.lowest.lists, results.lists
    for query in range(len(lists.ids)):
        if stop[0]:
            return
        for at in range(queries.starts[query], queries.starts[query + 1]):
            _add_postings(formula, parts, features[at], queries.values[at], sums)
        for row in range(len(keys)):
            keys[row] = parts.offsets[row] + parts.scales[row] * sums[row]
        clear(lowest, 0)
        offer_each(scratch.lowest, 0, keys, 0)

        probe = queries, query, _total(formula, parts.is_cosine, queries, query)
        clear(lists, query)
        for row in lowest.ids[0]:
            _consider(formula, parts, row, probe, results, scratch)
        highest = _highest_key(formula, parts.is_cosine, probe[2], bound_of(results, query))
        for first in range(0, len(keys), LANES):
            near = lanes_within(keys, first, highest)
            while near:
                row = first + lowest_bit(near)
                near &= near - 1
                if precedes(lowest.distances[0, -1], lowest.ids[0, -1], keys[row], row):
                    _consider(formula, parts, row, probe, results, scratch)
        finish(lists, query)
        for row in range(len(sums)):
            sums[row] = 0


def _longest(points: Compressed) -> int:
    return int(np.diff(points.starts).max())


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
        totals = np.empty(self.n_rows)
        _total_rows(self._formula, is_cosine, by_row, totals)
        if is_cosine:
            offsets, scales = np.zeros(self.n_rows), -1 / np.sqrt(np.where(totals, totals, 1))
        else:
            offsets, scales = totals / SLACK, np.ones(self.n_rows)
        postings = Compressed.of(matrix.tocsc())
        self._parts = _InvertedIndex(
            by_row, postings, frozen(totals), frozen(offsets), frozen(scales), is_cosine
        )

    def _postings_of(self, columns: NDArray[np.integer]) -> NDArray[np.integer]:
        if self._used is None:
            return columns
        places = self._used.searchsorted(columns)
        is_used = np.append(self._used, -1)[places] == columns
        return frozen(np.where(is_used, places, len(self._used)).astype(columns.dtype))

    def fill(self, queries: Rows, results: Results, workers: Workers) -> None:
        points = Compressed.of(own_csr(queries))
        features, width = self._postings_of(points.columns), self._longest + _longest(points)
        n_lowest = min(results.lists.ids.shape[1], self.n_rows)

        def search(block: slice) -> None:
            (sums, keys), lowest = np.zeros((2, self.n_rows)), Results(Lists.allocate(1, n_lowest))
            scratch = _SparseScratch(sums, keys, lowest, np.empty((2, width)))
            own, found = points._replace(starts=points.starts[block.start :]), results.of(block)
            _search(self._formula, self._parts, own, features, found, scratch, workers.stop)

        query_ns = QUERY_NS + self.n_rows * ROW_NS
        workers.map(search, workers.split(queries.shape[0], query_ns), report=True)

    def rows(self, start: int, stop: int) -> Rows:
        from scipy.sparse import csr_array

        return csr_array(tuple(self._parts.rows), (self.n_rows, self._n_features))[start:stop]
