"""Scan one cell for some queries: quantise them, score its rows, and shortlist those that pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned
from mrknn.jit.compiling import inlined
from mrknn.jit.references import by_reference
from mrknn.jit.simd import (
    LANES,
    broadcast,
    compress,
    convert,
    count_bits,
    first_lanes,
    iota,
    load,
    maximum,
    minimum,
    not_above,
    prefetch_row,
    select,
    store,
)
from mrknn.jit.targets import QUAD
from mrknn.search.dense.quantised.bounds import (
    N_FACTS,
    QuantiseScratch,
    distance_range,
    find_residuals,
    round_queries,
    threshold,
)
from mrknn.search.dense.quantised.cells import Cells, frame_of
from mrknn.search.dense.quantised.tile import (
    CHUNK_QUADS,
    GROUP_ROWS,
    SMALL_TILE_QUERIES,
    TILE_QUERIES,
    Tile,
    score_strip,
)
from mrknn.search.metrics.formulas import chord
from mrknn.search.topk.shortlist import Shortlists, add, bound_kth, review, tighten

# A strip of a cell stays in cache while every tile of queries passes over it.
STRIP_BYTES = 256 * 1024
# It holds a small cell whole, so that all its rows make a query's first bound.
STRIP_ROWS = 4608
GROUP_VECTORS = GROUP_ROWS // LANES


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


@by_reference
class _Passed(NamedTuple):
    """The rows of a strip that passed for one query, and the vectors and groups that held them."""

    scores: NDArray[np.float32]
    errors: NDArray[np.float32]
    positions: NDArray[np.int32]
    vectors: NDArray[np.int32]
    groups: NDArray[np.int32]


@by_reference
class QuantisedQueries(NamedTuple):
    """Queries as the cell being scanned sees them."""

    tile: Tile
    facts: NDArray[np.float64]  # (N_FACTS, n_slots)
    numbers: NDArray[np.int32]
    scratch: QuantiseScratch
    passed: _Passed

    @classmethod
    def empty(cls, n_queries: int, width: int, n_quads: int) -> "QuantisedQueries":
        """Return room for some queries, and for the unused end of their last vector or tile."""
        n_vectors = n_queries // LANES + 2
        n_groups = max(min(STRIP_BYTES // (QUAD * n_quads), STRIP_ROWS) // GROUP_ROWS, 1)
        tile = Tile(
            aligned((n_vectors, n_quads, LANES), np.int32),
            np.empty((n_vectors, -(-n_quads // CHUNK_QUADS), LANES), np.int32),
            np.zeros(n_vectors * LANES, np.float32),
            aligned((TILE_QUERIES, n_groups * GROUP_ROWS), np.float32),
            aligned((TILE_QUERIES, n_groups * LANES), np.float32),
        )
        integers = np.empty((5, n_groups * GROUP_ROWS), np.int32)
        passed = _Passed(*integers[:2].view(np.float32), *integers[2:])
        facts = np.empty((N_FACTS, n_vectors * LANES))
        return cls(tile, facts, np.empty(n_queries, np.int32), QuantiseScratch.empty(width), passed)


class _Scores(NamedTuple):
    """One query's scores for `length` rows or peaks, whose errors start at `place`."""

    values: NDArray[np.float32]
    errors: NDArray[np.float32]
    place: int
    length: int


@inlined
def _passing(scores: _Scores, first: int, test: tuple[float, float]) -> int:
    """Return a bit for each lane of a vector that passes a threshold's slope and floor."""
    errors = load(scores.errors, scores.place + first)
    return not_above(test[1], load(scores.values, first) + errors * test[0])


@inlined
def _gather(
    rows: _Scores, peaks: _Scores, position: int, test: tuple[float, float], passed: _Passed
) -> int:
    """Pack the rows that pass together, with no branch on any one, and count them."""
    n_groups = n_vectors = count = 0
    for first in range(0, peaks.length, LANES):
        passed.groups[np.uint64(n_groups)] = first * GROUP_VECTORS
        n_groups += _passing(peaks, first, test) != 0
    for start in passed.groups[:n_groups]:
        for vector in range(GROUP_VECTORS):
            passed.vectors[np.uint64(n_vectors)] = first = start + vector * LANES
            n_vectors += (_passing(rows, first, test) != 0) & (first < rows.length)
    for first in passed.vectors[:n_vectors]:
        lanes = _passing(rows, first, test) & first_lanes(rows.length - first)
        store(passed.scores, count, compress(lanes, load(rows.values, first)))
        store(passed.errors, count, compress(lanes, load(rows.errors, rows.place + first)))
        store(passed.positions, count, compress(lanes, iota(position + first)))
        count += count_bits(lanes)
    return count


@inlined
def _best_of(scores: _Scores, first: int, stride: int) -> Any:
    """Return each lane's highest score among every `stride`-th, and an error that covers it."""
    best, errors = broadcast(np.float32(-np.inf)), broadcast(np.float32(0))
    while first < scores.length:
        values = load(scores.values, first)
        errors = select(not_above(values, best), errors, load(scores.errors, scores.place + first))
        best = maximum(values, best)
        first += stride
    return best, errors


@inlined
def _keys(norm: Any, facts: Any, scores: Any, errors: Any, unit: float) -> Any:
    least, most = distance_range(norm, facts, scores, errors)
    return convert(least * (1 / unit), np.float32), convert(most * (1 / unit), np.float32)


@inlined
def _pick(
    norm: Any,
    cell: Any,
    strip: tuple[_Scores, _Scores, int],
    passed: _Passed,
    facts: Any,
    shortlists: Shortlists,
    query: int,
    refiner: ScanRefiner,
) -> None:
    """Shortlist the rows that pass, of a strip given as (rows, peaks, first position)."""
    rows, peaks, position = strip
    state = shortlists.states[query]
    if state.bound == np.inf:
        # Rows are dealt to about twice k lanes, and the best of each gives a first bound.
        n_lanes = max(min(2 * shortlists.k + LANES // 2, rows.length + LANES - 1) & -LANES, LANES)
        for first in range(0, n_lanes, LANES):
            best, errors = _best_of(peaks if n_lanes <= peaks.length else rows, first, n_lanes)
            most = _keys(norm, facts, best, errors, cell.unit)[1]
            store(shortlists.spare, first, minimum(most, broadcast(np.float32(np.inf))))
        tighten(shortlists, query, bound_kth(shortlists.spare, n_lanes, shortlists.k))
    test = threshold(norm, facts, state.bound * cell.unit, cell.length)
    count = _gather(rows, peaks, position, test, passed)
    first = 0
    while first < count:
        while first < count:
            values, errors = load(passed.scores, first), load(passed.errors, first)
            lanes = not_above(test[1], values + errors * test[0]) & first_lanes(count - first)
            positions = load(passed.positions, first)
            first += LANES
            if lanes:
                least, most = _keys(norm, facts, values, errors, cell.unit)
                if add(shortlists, query, lanes, positions, least, most):
                    break
        if state.count >= state.due:
            review(shortlists, query, refiner)
            test = threshold(norm, facts, state.bound * cell.unit, cell.length)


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
    node, panels, norm, tile = cells.nodes[leaf], cells.panels, cells.norm, quantised.tile
    cell, frame = cells.records[cells.numbers[leaf]], frame_of(cells, cells.numbers[leaf])
    facts, scratch = quantised.facts, quantised.scratch
    numbers = quantised.numbers[: len(active)]
    for slot in range(len(active)):
        numbers[slot] = shortlists.states[np.uint32(active[slot])].query
    for slot in range(0, len(active), LANES):
        sizes = find_residuals(points, numbers[slot:], frame, scratch.residuals)
        found = round_queries(norm, sizes, frame, scratch, tile, slot)
        for fact in range(N_FACTS):
            store(facts[fact], slot, found[fact])
    n_rows = node.end - node.start
    for first in range(0, n_rows, tile.scores.shape[1]):
        place, count = cell.place + first, min(n_rows - first, tile.scores.shape[1])
        n_peaks = -(-count // GROUP_ROWS) * LANES
        slot = 0
        while slot < len(active):
            size = len(active) - slot
            if size > TILE_QUERIES - SMALL_TILE_QUERIES:
                score_strip(norm, TILE_QUERIES, panels, (place, count), tile, slot)
                size = min(size, TILE_QUERIES)
            else:
                score_strip(norm, SMALL_TILE_QUERIES, panels, (place, count), tile, slot)
                size = min(size, SMALL_TILE_QUERIES)
            for member in range(np.uint64(size)):
                at = np.uint64(slot) + member
                strip = (
                    _Scores(tile.scores[member], panels.errors, place, count),
                    _Scores(
                        tile.peaks[member], panels.peak_errors, place // GROUP_VECTORS, n_peaks
                    ),
                    node.start + first,
                )
                own = facts[0, at], facts[1, at], facts[2, at], facts[3, at], facts[4, at]
                _pick(norm, cell, strip, quantised.passed, own, shortlists, active[at], refiner)
            slot += size
