"""Scan one cell for some queries: quantise them, score its rows, and shortlist those that pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned
from mrknn.jit.compiling import inlined
from mrknn.jit.simd import (
    LANES,
    broadcast,
    compress,
    convert,
    count_bits,
    first_lanes,
    iota,
    lane_max,
    load,
    maximum,
    not_above,
    prefetch_row,
    store,
)
from mrknn.search.dense.quantised.bounds import QuantiseScratch, distance_range, quantise, threshold
from mrknn.search.dense.quantised.cells import Cells
from mrknn.search.dense.quantised.tile import (
    CODE_LIMIT,
    PANEL_ROWS,
    QUAD,
    SMALL_TILE_QUERIES,
    TILE_QUERIES,
    Tile,
    score_panel,
)
from mrknn.search.metrics.formulas import chord
from mrknn.search.topk.shortlist import Shortlists, add, bound_kth, review, tighten

# A strip of a cell stays in cache while every tile of queries passes over it.
STRIP_BYTES = 256 * 1024
# It holds a small cell whole, so that all its rows make a query's first bound.
STRIP_ROWS = 1600
SIGN_BITS = 0x80808080


class ScanRefiner(NamedTuple):
    """Measures the scan's shortlists, whose keys are distances between embedded points."""

    formula: Any
    rows: NDArray[Any]
    order: NDArray[np.int32]

    def row_at(self, position: int) -> tuple[NDArray[Any], int]:
        return self.rows[self.order[position]], self.order[position]

    def fetch(self, position: int) -> None:
        prefetch_row(self.rows, self.order[position])

    def key_of(self, distance: float) -> float:
        return chord(self.formula, distance)


class _Lengths(NamedTuple):
    """The fields of `Rounded` that bound a query's distances: one query's, or arrays of them."""

    square: Any
    true_square: Any
    error: Any


class _Passed(NamedTuple):
    """The rows of a strip that passed for one query, and the vectors that they were in."""

    scores: NDArray[np.float32]
    errors: NDArray[np.float32]
    positions: NDArray[np.int32]
    vectors: NDArray[np.int32]


class QuantisedQueries(NamedTuple):
    """Queries as the cell being scanned sees them."""

    tile: Tile
    records: _Lengths
    scratch: QuantiseScratch
    passed: _Passed

    @classmethod
    def empty(cls, n_queries: int, width: int) -> "QuantisedQueries":
        """Return room for some queries, and for the unused end of their last vector or tile."""
        n_slots = n_queries + LANES
        strip_rows = max(min(STRIP_BYTES // width, STRIP_ROWS) // PANEL_ROWS, 1) * PANEL_ROWS
        tile = Tile(
            aligned((n_slots // LANES + 1, width // QUAD, LANES), np.int32),
            np.zeros(n_slots, np.float32),
            np.zeros(n_slots, np.int32),
            aligned((TILE_QUERIES, strip_rows), np.float32),
            aligned((TILE_QUERIES, LANES), np.float32),
        )
        floats, integers = (np.empty((2, strip_rows), kind) for kind in (np.float32, np.int32))
        passed = _Passed(*floats, *integers)
        return cls(tile, _Lengths(*np.empty((3, n_slots))), QuantiseScratch.empty(width), passed)


@inlined
def _gather(
    scores: NDArray[np.float32],
    errors: NDArray[np.float32],
    position: int,
    test: tuple[float, float, float],
    passed: _Passed,
) -> int:
    """Pack the rows that pass together, with no branch on any one, and count them.

    `test` is a threshold's slope and floor, and the most that any row's error adds to its score.
    """
    slope, floor, allowance = test
    n_vectors = count = 0
    for first in range(0, len(errors), LANES):
        passed.vectors[np.uint64(n_vectors)] = first
        n_vectors += not_above(floor, load(scores, first) + allowance) != 0
    for first in passed.vectors[:n_vectors]:
        values, sizes = load(scores, first), load(errors, first)
        lanes = not_above(floor, values + sizes * slope) & first_lanes(len(errors) - first)
        store(passed.scores, count, compress(lanes, values))
        store(passed.errors, count, compress(lanes, sizes))
        store(passed.positions, count, compress(lanes, iota(position + first)))
        count += count_bits(lanes)
    return count


@inlined
def _best_of(scores: NDArray[np.float32], first: int, count: int, stride: int) -> Any:
    best = load(scores, first)
    while first + stride < count:
        first += stride
        best = maximum(load(scores, first), best)
    return best


@inlined
def _pick(
    cells: Cells,
    cell: Any,
    strip: tuple[int, int, int],
    results: tuple[NDArray[np.float32], Any, _Passed],
    lengths: _Lengths,
    shortlists: Shortlists,
    query: int,
    refiner: ScanRefiner,
) -> None:
    """Shortlist the rows that pass, of a strip given as (position, place in the panels, count)."""
    position, place, count = strip
    scores, peaks, passed = results
    state, rounding, size = shortlists.states[query], cells.rounding, 1 / cell.unit
    if state.bound == np.inf:
        # Rows are dealt to about twice k lanes, and the best of each gives a first bound.
        n_lanes = max(min(2 * shortlists.k + LANES // 2, count + LANES - 1) & -LANES, LANES)
        largest = broadcast(np.float32(cell.error))
        for group in range(0, n_lanes, LANES):
            best = peaks if n_lanes == LANES else _best_of(scores, group, count, n_lanes)
            store(
                shortlists.spare, group, distance_range(lengths, best, largest, size, rounding)[1]
            )
        tighten(shortlists, query, bound_kth(shortlists.spare, n_lanes, shortlists.k))
    slope, floor = threshold(lengths, state.bound * cell.unit, cell.radius, rounding)
    allowance = slope * cell.error
    if lane_max(peaks) + allowance < floor:
        return
    errors = cells.panels.errors[place : place + count]
    count = _gather(scores, errors, position, (slope, floor, allowance), passed)
    first = 0
    while first < count:
        while first < count:
            values, sizes = load(passed.scores, first), load(passed.errors, first)
            lanes = not_above(floor, values + sizes * slope) & first_lanes(count - first)
            positions = load(passed.positions, first)
            first += LANES
            if lanes:
                least, most = distance_range(lengths, values, sizes, size, rounding)
                if add(shortlists, query, lanes, positions, least, most):
                    break
        if state.count >= state.due:
            review(shortlists, query, refiner)
            slope, floor = threshold(lengths, state.bound * cell.unit, cell.radius, rounding)


@inlined
def scan_cell(
    cells: Cells,
    leaf: int,
    points: NDArray[np.float64],
    active: NDArray[np.int32],
    quantised: QuantisedQueries,
    shortlists: Shortlists,
    refiner: ScanRefiner,
) -> None:
    """Scan a leaf for the queries in `active`."""
    node, tile = cells.nodes[leaf], quantised.tile
    cell, centre = cells.records[cells.numbers[leaf]], cells.centres[cells.numbers[leaf]]
    squares, true_squares, errors = quantised.records
    for slot in range(0, len(active), LANES):
        near = quantise(points, active[slot:], centre, cell.unit, quantised.scratch)
        quads = tile.quads[slot // LANES]
        for quad in range(len(quads)):
            # Biased, no byte borrows from the next.
            word = load(quantised.scratch.words, quad * LANES) + SIGN_BITS
            store(quads, quad * LANES, word ^ SIGN_BITS)
        store(tile.factors, slot, convert(2 * near.scale, np.float32))
        store(tile.offsets, slot, convert(-CODE_LIMIT * near.code_sum, np.int32))
        store(squares, slot, near.square)
        store(true_squares, slot, near.true_square)
        store(errors, slot, near.error)
    n_rows = node.end - node.start
    for first in range(0, n_rows, tile.scores.shape[1]):
        count = min(n_rows - first, tile.scores.shape[1])
        place = cell.first_panel * PANEL_ROWS + first
        slot = 0
        while slot < len(active):
            is_full = len(active) - slot > TILE_QUERIES - SMALL_TILE_QUERIES
            size = min(TILE_QUERIES if is_full else SMALL_TILE_QUERIES, len(active) - slot)
            for member in range(TILE_QUERIES):
                store(tile.peaks, member * LANES, broadcast(np.float32(-np.inf)))
            for column in range(0, count, PANEL_ROWS):
                panel = (place + column) // PANEL_ROWS
                if is_full:
                    score_panel(TILE_QUERIES, cells.panels, panel, tile, slot, column)
                else:
                    score_panel(SMALL_TILE_QUERIES, cells.panels, panel, tile, slot, column)
            for member in range(size):
                at = np.uint64(slot + member)
                _pick(
                    cells,
                    cell,
                    (node.start + first, place, count),
                    (tile.scores[member], load(tile.peaks, member * LANES), quantised.passed),
                    _Lengths(squares[at], true_squares[at], errors[at]),
                    shortlists,
                    active[at],
                    refiner,
                )
            slot += size
