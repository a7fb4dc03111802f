"""Rows with missing values, under `nan_euclidean`: float32 filters, and the formula decides.

A *point* is a row less a centre, clipped, and rounded to float32. Clipping lengthens no distance.
Over the features that a row x and a query q share, let D be their distance before it is scaled up.
Rounding moves their points by at most u |x| + u |q|, and |x| <= |q| + D. So the points are at most
D (1 + u) + E apart, with E = 2 u |q|. For any s > 0, (D + E)^2 <= D^2 (1 + s) + E^2 (1 + 1 / s).
A bound on the distance limits D^2 in proportion to the number of features shared, which is counted
exactly from flags. So a row is dropped when its sum is above `slope * shared + floor`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned, frozen
from mrknn.jit.compiling import inlined, kernel, subroutine
from mrknn.jit.simd import LANES, broadcast, convert, lane_bits, load, lowest_bit, not_above
from mrknn.jit.workers import Workers
from mrknn.search.index import Index, search_exhaustively
from mrknn.search.metrics.formulas import accumulate, distance, limit, sum_pair
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries, check_values
from mrknn.search.rows.sampling import draw_rows
from mrknn.search.special.bits import pack_flags
from mrknn.search.topk.lists import clear, finish
from mrknn.search.topk.results import Results, bound_of, collect

# A whole number of steps, of four vectors, on every CPU.
BLOCK_ROWS = 64
# A run of points stays in the first-level cache while a block of queries passes over it.
RUN_VALUES = 6144
MOST_BLOCK_QUERIES = 512
MOST_PLACED_VALUES = 2**17
SAMPLE_ROWS = 256
# Squares of differences, and their sums, stay within float32's range between these.
SMALLEST, LARGEST = 1e-15, 1e15
# Twice 2 u, and the s of the bound.
ROUNDING = 2.0**-22
SPLIT = 2.0**-7
PLACE_VALUE_NS = 5
VALUE_NS = 0.03


class _Panels(NamedTuple):
    """Rows, and in blocks their points and the flags of the values that they have."""

    rows: NDArray[np.float64]
    points: NDArray[np.float32]  # (n_blocks, n_features, BLOCK_ROWS)
    words: NDArray[np.int32]  # (n_blocks, n_words, BLOCK_ROWS)


class _MaskedQueries(NamedTuple):
    """Queries, with their points and flags. The slope is `stretch` times the squared bound."""

    rows: NDArray[np.float64]
    points: NDArray[np.float32]
    words: NDArray[np.int32]
    floors: NDArray[np.float64]
    stretch: float


@inlined
def _offset(blocks: NDArray[Any], row: int) -> int:
    return (row & -BLOCK_ROWS) * blocks.shape[1] + (row & BLOCK_ROWS - 1)


@inlined
def _lanes_near(
    panels: _Panels, first: int, totals: Any, words: NDArray[np.int32], slope: float, floor: float
) -> int:
    offset, counts = _offset(panels.words, first), broadcast(np.int32(0))
    for word in range(len(words)):
        counts = counts + lane_bits(load(panels.words, offset + word * BLOCK_ROWS) & words[word])
    # Rows that share no feature are at NaN, which only an unbounded search wants.
    strangers = 0 if math.isnan(slope) else not_above(counts, 0)
    return not_above(totals, convert(counts, np.float32) * slope + floor) & ~strangers


@inlined
def _filter_step(
    formula: Any, panels: _Panels, first: int, queries: _MaskedQueries, query: int, bound: float
) -> int:
    """Return a bit for each of the `4 * LANES` rows from `first` on that may be within `bound`."""
    points, point, offset = panels.points, queries.points[query], _offset(panels.points, first)
    one = two = three = four = broadcast(np.float32(0))
    for feature in range(len(point)):
        at, value = offset + feature * BLOCK_ROWS, point[feature]
        one = accumulate(formula, one, load(points, at), value, feature)
        two = accumulate(formula, two, load(points, at + LANES), value, feature)
        three = accumulate(formula, three, load(points, at + 2 * LANES), value, feature)
        four = accumulate(formula, four, load(points, at + 3 * LANES), value, feature)
    words, floor = queries.words[query], queries.floors[query]
    slope = limit(formula, bound) * queries.stretch
    return (
        _lanes_near(panels, first, one, words, slope, floor)
        | _lanes_near(panels, first + LANES, two, words, slope, floor) << LANES
        | _lanes_near(panels, first + 2 * LANES, three, words, slope, floor) << 2 * LANES
        | _lanes_near(panels, first + 3 * LANES, four, words, slope, floor) << 3 * LANES
    )


@subroutine
def _measure(formula: Any, row: NDArray[np.float64], query: NDArray[np.float64]) -> float:
    return distance(formula, sum_pair(formula, row, query, 1.0, 1.0), row, query)


@kernel
def _search(
    formula: Any,
    panels: _Panels,
    span: tuple[int, int],
    queries: _MaskedQueries,
    results: Results,
    stop: NDArray[np.uint8],
) -> None:
    n_queries, n_features = queries.rows.shape
    run_rows = max(RUN_VALUES // n_features // BLOCK_ROWS, 1) * BLOCK_ROWS
    for query in range(n_queries):
        clear(results.lists, query)
    for start in range(span[0] & -BLOCK_ROWS, span[1], run_rows):
        for query in range(0 if stop[0] else n_queries):
            for first in range(start, min(start + run_rows, span[1]), 4 * LANES):
                bound = bound_of(results, query)
                near = _filter_step(formula, panels, first, queries, query, bound)
                while near:
                    row = first + lowest_bit(near)
                    near &= near - 1
                    if span[0] <= row < span[1]:
                        found = _measure(formula, panels.rows[row], queries.rows[query])
                        collect(results, query, found, row)
    for query in range(n_queries):
        finish(results.lists, query)


def _medians(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a middle value of each feature in a sample, or 0 where it has none."""
    sample = np.sort(rows[draw_rows(len(rows), SAMPLE_ROWS)], axis=0)
    middles = np.count_nonzero(sample == sample, axis=0) // 2
    return np.nan_to_num(sample[middles, np.arange(rows.shape[1])])


class MaskedIndex(Index):
    """Rows in their own order, in which NaN is a missing value."""

    def __init__(self, rows: NDArray[Any], metric: Metric, workers: Workers) -> None:
        check_values(rows, workers, allow_nan=True)
        rows, self._formula = frozen(np.array(rows, np.float64, order="C")), metric.formula
        (self.n_rows, n_features), self._centre = rows.shape, _medians(rows)
        n_blocks, n_words = -(-self.n_rows // BLOCK_ROWS), pack_flags(rows[:1] > 0).shape[1]
        points = aligned((n_blocks, n_features, BLOCK_ROWS), np.float32)
        words = aligned((n_blocks, n_words, BLOCK_ROWS), np.int32)

        def place(run: slice) -> None:
            own = rows[run.start * BLOCK_ROWS : run.stop * BLOCK_ROWS]
            padded = np.full(((run.stop - run.start) * BLOCK_ROWS, n_features), np.nan, np.float32)
            padded[: len(own)] = self._place(own)
            for blocks, values in (points, padded), (words, pack_flags(padded == padded)):
                blocks[run] = values.reshape(-1, BLOCK_ROWS, values.shape[1]).swapaxes(1, 2)

        n_values = BLOCK_ROWS * n_features
        most = MOST_PLACED_VALUES // n_values + 1
        workers.map(place, workers.split(n_blocks, n_values * PLACE_VALUE_NS, most=most))
        self._panels = _Panels(rows, frozen(points), frozen(words))

    def _place(self, rows: NDArray[np.float64]) -> NDArray[np.float32]:
        return (rows - self._centre).clip(-LARGEST, LARGEST).astype(np.float32)

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        n_features = queries.shape[1]
        # This covers the rounding of float32's sums, and of the slope and the floor themselves.
        slack = math.exp((n_features + 16) * ROUNDING)
        stretch = (1 + SPLIT) * slack / n_features

        def search(block: slice, run: slice, results: Results) -> None:
            rows = as_queries(queries[block])
            points = frozen(self._place(rows))
            errors = np.sqrt(np.nansum(np.square(points, dtype=np.float64), axis=1)) * ROUNDING
            floors = (errors + SMALLEST) ** 2 * (1 + 1 / SPLIT) * slack
            own = _MaskedQueries(rows, points, pack_flags(points == points), floors, stretch)
            span = run.start, run.stop
            _search(self._formula, self._panels, span, own, results.of(block), workers.stop)

        pair_ns = n_features * VALUE_NS
        search_exhaustively(search, self.n_rows, results, pair_ns, workers, MOST_BLOCK_QUERIES)

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        return self._panels.rows[start:stop]
