"""Search the rows for themselves, scoring each pair once for both of its rows: a *self-join*.

All the rows make one cell, so each is quantised once as a row and once as a query. They are cut
into *blocks*, whose shortlists last until the end. Each block scans itself, and then meets every
other once, in the rounds of a tournament. So no two threads hold the same block.

Nothing is pruned, so this serves only wide rows whose boxes would prune little.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel, method
from mrknn.jit.simd import (
    LANES,
    broadcast,
    first_lanes,
    load,
    lowest_bit,
    prefetch_row,
)
from mrknn.jit.targets import QUAD
from mrknn.jit.workers import Workers
from mrknn.search.dense.kdtree.build import single_leaf
from mrknn.search.dense.quantised.cells import Cells, build_cells
from mrknn.search.dense.quantised.filter import (
    MEMBER_SHIFT,
    ROW_MASK,
    QuantisedQueries,
    Strip,
    count_strip_rows,
    facts_of,
    keys_of,
    quantise_queries,
    scan_tile,
)
from mrknn.search.dense.quantised.tile import GROUP_ROWS
from mrknn.search.index import Index
from mrknn.search.metrics.formulas import chord
from mrknn.search.topk.results import Results
from mrknn.search.topk.shortlist import ENTRY_BYTES, Shortlists, add, begin, conclude, review

# It repays keeping every shortlist if the rows hold this many values for each neighbour, with some
# neighbours to spare. Tuned on embeddings and Gaussian rows of 128 to 1,536 features.
VALUES_A_NEIGHBOR = 400_000
SPARE_NEIGHBORS = 10
# Threads take turns to start a meeting, so it must hold this many products for each of them.
PRODUCTS_A_THREAD = 5e7
# A join may take this many times the rows' size in float64.
MOST_COPIES = 1.5
# A block's pairs with itself are scored twice, so blocks are many. Their queries stay in cache.
FEWEST_BLOCKS = 32
MOST_BLOCK_STRIPS = 4
MUCH_PRUNED = 0.25


class _JoinRefiner(NamedTuple):
    """Measures rows in their own order, for queries that are those rows."""

    formula: Any
    rows: NDArray[Any]
    point: NDArray[np.float64]

    def row_at(self, position: int) -> tuple[NDArray[Any], int]:
        return self.rows[position], position

    def fetch(self, position: int) -> None:
        prefetch_row(self.rows, position)

    def key_of(self, distance: float) -> float:
        return chord(self.formula, distance)

    def query_at(self, queries: Any, query: int) -> tuple[NDArray[np.float64]]:
        for feature in range(len(self.point)):
            self.point[feature] = self.rows[query, feature]
        return (self.point,)


class _Block(NamedTuple):
    """Consecutive rows, as queries. `bounds` copies their shortlists', in the cell's unit."""

    first: int
    slots: NDArray[np.int32]
    quantised: QuantisedQueries
    shortlists: Shortlists
    bounds: NDArray[np.float32]
    refiner: _JoinRefiner


@method
def reaches(norm: Any, facts: Any, scores: Any, errors: Any, bounds: Any) -> Any:
    """Return a bit for each row that may be within its own bound of a query."""


@kernel
def _open(cells: Cells, block: _Block, points: NDArray[Any]) -> None:
    for slot in block.slots:
        begin(block.shortlists, slot, block.first + slot, block.refiner)
    quantise_queries(cells, 0, points, block.slots, block.quantised)


@inlined
def _find_reached(
    cells: Cells, strip: Strip, own: _Block, slot: int, size: int, other: _Block
) -> int:
    """List the vectors of a strip in which a row may want a member of the tile, and count them."""
    quantised, count = own.quantised, 0
    scores, entries = quantised.tile.scores, quantised.passed.vectors
    for member in range(size):
        facts = facts_of(quantised, slot + member)
        for first in range(0, strip.n_rows, LANES):
            found = load(scores, member * scores.shape[1] + first)
            errors = load(cells.panels.errors, strip.place + first)
            bounds = load(other.bounds, strip.position - other.first + first)
            entries[np.uint64(count)] = (member << MEMBER_SHIFT) + first
            count += reaches(cells.norm, facts, found, errors, bounds) != 0
    return count


@inlined
def _hand_back(
    cells: Cells, strip: Strip, own: _Block, slot: int, size: int, other: _Block
) -> None:
    """Shortlist the tile that was just scored for the strip's rows, where it passes."""
    unit, scores, shortlists = cells.records[0].unit, own.quantised.tile.scores, other.shortlists
    for entry in own.quantised.passed.vectors[
        : _find_reached(cells, strip, own, slot, size, other)
    ]:
        member, first = entry >> MEMBER_SHIFT, entry & ROW_MASK
        start, facts = strip.position - other.first + first, facts_of(own.quantised, slot + member)
        found = load(scores, member * scores.shape[1] + first)
        errors = load(cells.panels.errors, strip.place + first)
        lanes = reaches(cells.norm, facts, found, errors, load(other.bounds, start))
        lanes &= first_lanes(strip.n_rows - first)
        least, most = keys_of(cells.norm, facts, found, errors, unit)
        position = broadcast(np.int32(own.first + slot + member))
        while lanes:
            row, lane = start + lowest_bit(lanes), lanes & -lanes
            state, lanes = shortlists.states[np.uint64(row)], lanes ^ lane
            if add(shortlists, row, lane, position, least, most) or state.count >= state.due:
                review(shortlists, row, other.refiner)
                other.bounds[row] = state.bound * unit


@kernel
def _meet(cells: Cells, own: _Block, other: _Block, stop: NDArray[np.uint8]) -> None:
    """Scan the other block for a block's queries. Unless they are one, that serves both."""
    cell, strip_rows, n_rows = (
        cells.records[0],
        own.quantised.tile.scores.shape[1],
        len(other.slots),
    )
    for row in range(n_rows):
        other.bounds[row] = other.shortlists.states[row].bound * cell.unit
    for first in range(0, n_rows, strip_rows):
        start, slot = other.first + first, 0
        strip = Strip(start, start, min(n_rows - first, strip_rows))
        while slot < len(own.slots) and not stop[0]:
            size = scan_tile(
                cells, cell, strip, slot, own.slots, own.quantised, own.shortlists, own.refiner
            )
            if own.first != other.first:
                _hand_back(cells, strip, own, slot, size, other)
            slot += size


@kernel
def _close(block: _Block) -> None:
    for slot in block.slots:
        conclude(block.shortlists, slot, block.refiner)


def _rounds(n_blocks: int) -> Iterator[list[tuple[int, int]]]:
    """Yield every pair of blocks once, in rounds that name no block twice."""
    size = n_blocks - 1 + n_blocks % 2
    for turn in range(size):
        pairs = [((turn + step) % size, (turn - step) % size) for step in range(1, size // 2 + 1)]
        yield pairs + [(turn, size)] * (size < n_blocks)


def _count_block_rows(n_rows: int, n_features: int, n_threads: int) -> int:
    """Return a size that nearly fills its strips, and shares each round evenly among threads."""
    most, strip_rows = -(-n_rows // FEWEST_BLOCKS), count_strip_rows(-(-n_features // QUAD))
    most = min(most // strip_rows, MOST_BLOCK_STRIPS) * strip_rows or most
    n_blocks = -(-n_rows // (most * 2 * n_threads)) * 2 * n_threads
    return -(-n_rows // (n_blocks * GROUP_ROWS)) * GROUP_ROWS


def _room_for(k: int) -> int:
    return (3 * k + 64) // LANES * LANES


def repays_joining(shape: tuple[int, ...], k: int, n_threads: int) -> bool:
    """Whether rows of some shape are worth a self-join, if nothing can be pruned."""
    n_rows, n_features = shape
    row_bytes = ENTRY_BYTES * _room_for(k) + 24 * k + 2 * n_features
    size = _count_block_rows(n_rows, n_features, n_threads)
    return (
        n_rows * n_features >= VALUES_A_NEIGHBOR * (k + SPARE_NEIGHBORS)
        and size * size * n_features >= PRODUCTS_A_THREAD * n_threads
        and row_bytes <= MOST_COPIES * 8 * n_features
    )


def prunes_much(cells: Cells, points: NDArray[np.float64], lasts: NDArray[np.float64]) -> bool:
    """Whether cells' boxes spare some points much of a search, given their last neighbours."""
    leaves = cells.nodes["child"] == 0
    lows, highs = cells.boxes[leaves, :, : points.shape[1]].swapaxes(0, 1)
    sizes = (cells.nodes["end"] - cells.nodes["start"])[leaves]
    n_pruned = sum(
        sizes[np.square(point.clip(lows, highs) - point).sum(axis=1) > bound].sum()
        for point, bound in zip(points, np.square(points - lasts).sum(axis=1), strict=True)
    )
    return bool(n_pruned > MUCH_PRUNED * len(points) * len(cells.order))


class SelfJoinIndex(Index):
    """Stands in for a scan index in one search, whose queries are all its rows."""

    def __init__(self, rows: NDArray[Any], formula: Any, embedding: Any, norm: Any) -> None:
        self.n_rows, self._rows = len(rows), rows
        self._formula, self._embedding, self._norm = formula, embedding, norm

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        assert queries.shape == self._rows.shape
        rows, embedding, (n_rows, n_features) = self._rows, self._embedding, queries.shape
        points = embedding.place(rows, workers, are_queries=False)
        cells = build_cells(points, None, single_leaf(n_rows), self._norm, workers)
        del points
        width, n_quads = cells.centres.shape[1], cells.panels.quads.shape[1]
        room, margin = _room_for(results.lists.ids.shape[1]), embedding.margin(n_features)
        size = _count_block_rows(n_rows, n_features, workers.count)

        def open_block(first: int) -> _Block:
            own = embedding.place(rows[first : first + size], Workers(), are_queries=True)
            shortlists = Shortlists.empty(len(own), np.empty((0, n_features)), results, room)
            block = _Block(
                first,
                frozen(np.arange(len(own), dtype=np.int32)),
                QuantisedQueries.empty(len(own), width, n_quads),
                shortlists._replace(margin=margin),
                np.zeros(size, np.float32),
                _JoinRefiner(self._formula, rows, np.empty(n_features)),
            )
            _open(cells, block, own)
            _meet(cells, block, block, workers.stop)
            return block

        def meet(pair: tuple[int, int]) -> None:
            _meet(cells, blocks[pair[0]], blocks[pair[1]], workers.stop)

        firsts = range(0, n_rows, size)
        rounds = list(_rounds(len(firsts)))
        share = 1 / (len(rounds) + 2)
        blocks = workers.map(open_block, firsts, report=share)
        for pairs in rounds:
            workers.map(meet, pairs, report=share)
        workers.map(_close, blocks, report=share)
