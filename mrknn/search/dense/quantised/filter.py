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
    lowest_bit,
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
    Panels,
    Tile,
    score_strip,
)
from mrknn.search.metrics.formulas import chord
from mrknn.search.topk.shortlist import Shortlists, add, bound_kth, fetch_shortlist, review, tighten

# A strip of a cell stays in cache while every tile of queries passes over it.
STRIP_BYTES = 256 * 1024
# It holds a small cell whole, so that all its rows make a query's first bound.
STRIP_ROWS = 4608
GROUP_VECTORS = GROUP_ROWS // LANES
# An *entry* is a member of a tile, shifted by this, plus a row of the strip.
MEMBER_SHIFT = 16
ROW_MASK = (1 << MEMBER_SHIFT) - 1


def count_strip_rows(n_quads: int) -> int:
    """Return how many rows of some width make a strip, in whole groups."""
    return max(min(STRIP_BYTES // (QUAD * n_quads), STRIP_ROWS) // GROUP_ROWS, 1) * GROUP_ROWS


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
    """The rows of a strip that passed, for each member of a tile in turn."""

    scores: NDArray[np.float32]
    errors: NDArray[np.float32]
    positions: NDArray[np.int32]
    # The entries of those that hold such rows.
    vectors: NDArray[np.int32]
    groups: NDArray[np.int32]
    # Each member's slope and floor, and where its rows end.
    tests: NDArray[np.float32]
    ends: NDArray[np.int32]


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
        n_groups = count_strip_rows(n_quads) // GROUP_ROWS
        tile = Tile(
            aligned((n_vectors, n_quads, LANES), np.int32),
            np.empty((n_vectors, -(-n_quads // CHUNK_QUADS), LANES), np.int32),
            np.zeros(n_vectors * LANES, np.float32),
            aligned((TILE_QUERIES, n_groups * GROUP_ROWS), np.float32),
            aligned((TILE_QUERIES, n_groups * LANES), np.float32),
        )
        room = tile.scores.size + LANES
        passed = _Passed(
            np.empty(room, np.float32),
            np.empty(room, np.float32),
            np.empty(room, np.int32),
            np.empty(room // LANES, np.int32),
            np.empty(room // LANES, np.int32),
            np.empty((TILE_QUERIES, 2), np.float32),
            np.empty(TILE_QUERIES, np.int32),
        )
        facts = np.empty((N_FACTS, n_vectors * LANES))
        return cls(tile, facts, np.empty(n_queries, np.int32), QuantiseScratch.empty(width), passed)


class Strip(NamedTuple):
    """Rows of a cell, from a position in the tree's order and a place in the panels."""

    position: int
    place: int
    n_rows: int


@inlined
def _test_of(passed: _Passed, member: int) -> tuple[float, float]:
    return passed.tests[np.uint64(member), 0], passed.tests[np.uint64(member), 1]


@inlined
def _passing(scores: Any, errors: Any, test: tuple[float, float]) -> int:
    """Return a bit for each lane that passes a threshold's slope and floor."""
    return not_above(test[1], scores + errors * test[0])


@inlined
def _gather(panels: Panels, strip: Strip, tile: Tile, size: int, passed: _Passed) -> int:
    """Pack the rows that pass together, and return a bit for each member that has any.

    No branch depends on a row, and the members share each loop, whose end is hard to predict.
    """
    n_groups = n_vectors = count = members = 0
    for member in range(size):
        test = _test_of(passed, member)
        for group in range(-(-strip.n_rows // GROUP_ROWS)):
            peaks = load(tile.peaks, member * tile.peaks.shape[1] + group * LANES)
            errors = load(panels.peak_errors, strip.place // GROUP_VECTORS + group * LANES)
            passed.groups[np.uint64(n_groups)] = (member << MEMBER_SHIFT) + group * GROUP_ROWS
            n_groups += _passing(peaks, errors, test) != 0
    for entry in passed.groups[:n_groups]:
        member, start = entry >> MEMBER_SHIFT, entry & ROW_MASK
        test = _test_of(passed, member)
        for vector in range(GROUP_VECTORS):
            first = start + vector * LANES
            scores = load(tile.scores, member * tile.scores.shape[1] + first)
            lanes = _passing(scores, load(panels.errors, strip.place + first), test)
            passed.vectors[np.uint64(n_vectors)] = entry + vector * LANES
            n_vectors += (lanes != 0) & (first < strip.n_rows)
    for entry in passed.vectors[:n_vectors]:
        member, first = entry >> MEMBER_SHIFT, entry & ROW_MASK
        scores = load(tile.scores, member * tile.scores.shape[1] + first)
        errors = load(panels.errors, strip.place + first)
        lanes = _passing(scores, errors, _test_of(passed, member))
        lanes &= first_lanes(strip.n_rows - first)
        store(passed.scores, count, compress(lanes, scores))
        store(passed.errors, count, compress(lanes, errors))
        store(passed.positions, count, compress(lanes, iota(strip.position + first)))
        passed.ends[np.uint64(member)] = count = count + count_bits(lanes)
        members |= 1 << member
    return members


@inlined
def _best_of(scores: Any, errors: Any, first: int, stop: int, stride: int) -> Any:
    """Return each lane's highest score among every `stride`-th, and an error that covers it."""
    best, error = broadcast(np.float32(-np.inf)), broadcast(np.float32(0))
    while first < stop:
        values = load(scores, first)
        error = select(not_above(values, best), error, load(errors, first))
        best = maximum(values, best)
        first += stride
    return best, error


@inlined
def keys_of(norm: Any, facts: Any, scores: Any, errors: Any, unit: float) -> Any:
    """Return the least and the most that a vector of rows' keys can be."""
    least, most = distance_range(norm, facts, scores, errors)
    return convert(least * (1 / unit), np.float32), convert(most * (1 / unit), np.float32)


@inlined
def facts_of(quantised: QuantisedQueries, slot: int) -> Any:
    """Return what the norm knows of a query."""
    facts, at = quantised.facts, np.uint64(slot)
    return facts[0, at], facts[1, at], facts[2, at], facts[3, at], facts[4, at]


@inlined
def _pick(
    cells: Cells,
    cell: Any,
    strip: Strip,
    slot: int,
    queries: NDArray[np.int32],
    quantised: QuantisedQueries,
    shortlists: Shortlists,
    refiner: Any,
) -> None:
    """Shortlist the rows of a strip that pass for the `queries` of a tile, from `slot` on."""
    norm, panels, tile, passed = cells.norm, cells.panels, quantised.tile, quantised.passed
    # For a first bound, peaks or rows are dealt to about twice k lanes, each of which has a best.
    n_lanes = max(min(2 * shortlists.k + LANES // 2, strip.n_rows + LANES - 1) & -LANES, LANES)
    dealt, doubts, n_dealt = tile.scores, panels.errors[strip.place :], strip.n_rows
    n_peaks = -(-strip.n_rows // GROUP_ROWS) * LANES
    if n_lanes <= n_peaks:
        dealt, doubts = tile.peaks, panels.peak_errors[strip.place // GROUP_VECTORS :]
        n_dealt = n_peaks
    for member in range(len(queries)):
        state, facts = shortlists.states[queries[member]], facts_of(quantised, slot + member)
        if state.bound == np.inf:
            for first in range(0, n_lanes, LANES):
                scores, errors = _best_of(dealt[member], doubts, first, n_dealt, n_lanes)
                most = keys_of(norm, facts, scores, errors, cell.unit)[1]
                store(shortlists.spare, first, minimum(most, broadcast(np.float32(np.inf))))
            tighten(shortlists, queries[member], bound_kth(shortlists.spare, n_lanes, shortlists.k))
        test = threshold(norm, facts, state.bound * cell.unit, cell.length)
        passed.tests[member, 0], passed.tests[member, 1] = test
    members, first = _gather(panels, strip, tile, len(queries), passed), 0
    while members:
        member = lowest_bit(members)
        members &= members - 1
        query, end, facts = (
            queries[member],
            passed.ends[member],
            facts_of(quantised, slot + member),
        )
        state = shortlists.states[query]
        while first < end:
            is_full = False
            while first < end and not is_full:
                scores, errors = load(passed.scores, first), load(passed.errors, first)
                least, most = keys_of(norm, facts, scores, errors, cell.unit)
                lanes = not_above(least, state.bound) & first_lanes(end - first)
                is_full = add(shortlists, query, lanes, load(passed.positions, first), least, most)
                first = min(first + LANES, end)
            if state.count >= state.due:
                review(shortlists, query, refiner)


@inlined
def quantise_queries(
    cells: Cells,
    leaf: int,
    points: NDArray[Any],
    numbers: NDArray[np.int32],
    quantised: QuantisedQueries,
) -> None:
    """Put some of the points in the first slots, as a leaf sees them."""
    frame, scratch = frame_of(cells, cells.numbers[leaf]), quantised.scratch
    for slot in range(0, len(numbers), LANES):
        sizes = find_residuals(points, numbers[slot:], frame, scratch.residuals)
        found = round_queries(cells.norm, sizes, frame, scratch, quantised.tile, slot)
        for fact in range(N_FACTS):
            store(quantised.facts[fact], slot, found[fact])


@inlined
def scan_tile(
    cells: Cells,
    cell: Any,
    strip: Strip,
    slot: int,
    active: NDArray[np.int32],
    quantised: QuantisedQueries,
    shortlists: Shortlists,
    refiner: Any,
) -> int:
    """Scan a strip for a tile of the `active` queries, from `slot` on. Return how many it holds."""
    size, rows = len(active) - slot, (strip.place, strip.n_rows)
    # The rows push these out of the cache.
    for query in active[slot : slot + TILE_QUERIES]:
        fetch_shortlist(shortlists, query)
    if size > TILE_QUERIES - SMALL_TILE_QUERIES:
        score_strip(cells.norm, TILE_QUERIES, cells.panels, rows, quantised.tile, slot)
        size = min(size, TILE_QUERIES)
    else:
        score_strip(cells.norm, SMALL_TILE_QUERIES, cells.panels, rows, quantised.tile, slot)
        size = min(size, SMALL_TILE_QUERIES)
    _pick(cells, cell, strip, slot, active[slot : slot + size], quantised, shortlists, refiner)
    return size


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
    node, cell = cells.nodes[leaf], cells.records[cells.numbers[leaf]]
    numbers, strip_rows = quantised.numbers[: len(active)], quantised.tile.scores.shape[1]
    for slot in range(len(active)):
        numbers[slot] = shortlists.states[np.uint32(active[slot])].query
    quantise_queries(cells, leaf, points, numbers, quantised)
    n_rows = node.end - node.start
    for first in range(0, n_rows, strip_rows):
        strip = Strip(node.start + first, cell.place + first, min(n_rows - first, strip_rows))
        slot = 0
        while slot < len(active):
            slot += scan_tile(cells, cell, strip, slot, active, quantised, shortlists, refiner)
