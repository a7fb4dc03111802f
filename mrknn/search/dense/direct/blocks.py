"""Rows stored feature by feature within small blocks, so that one vector measures many exactly."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned, frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import (
    LANES,
    broadcast,
    convert,
    first_lanes,
    iota,
    load,
    not_above,
    prefetch_row,
)
from mrknn.jit.workers import Workers
from mrknn.search.index import Index
from mrknn.search.metrics.formulas import Sums, add_feature, is_ranked, key, limit
from mrknn.search.metrics.named import Metric
from mrknn.search.topk.shortlist import Shortlists, add, review

# A whole number of vectors on every CPU.
BLOCK_SHIFT = 4
BLOCK_ROWS = 1 << BLOCK_SHIFT
# Up to this many features, so many vectors hold a near row that testing for one would cost more.
NARROW = 4 if LANES == 16 else 0
PACK_VALUE_NS = 2.0
PREFETCH_ROWS = 32


class Columns(NamedTuple):
    """Rows in blocks. `order` gives the row at each position."""

    values: NDArray[np.float64]  # (n_blocks, n_features, BLOCK_ROWS)
    order: NDArray[np.int32]


class BlockRefiner(NamedTuple):
    """Measures shortlists whose keys are a formula's own, as `filter_formula` finds them."""

    formula: Any
    filter_formula: Any
    columns: Columns

    def row_at(self, position: int) -> tuple[NDArray[np.float64], int]:
        block, member = np.uint64(position >> BLOCK_SHIFT), np.uint64(position & BLOCK_ROWS - 1)
        return self.columns.values[block, :, member], self.columns.order[np.uint64(position)]

    def fetch(self, position: int) -> None:
        return None

    def key_of(self, distance: float) -> float:
        return limit(self.formula, distance)


@inlined
def offset_of(columns: Columns, position: int, feature: int) -> int:
    """Return where a value lies in `columns.values`."""
    block = position >> BLOCK_SHIFT
    return (block * columns.values.shape[1] + feature) * BLOCK_ROWS + (position & BLOCK_ROWS - 1)


@inlined
def lanes_between(first: int, start: int, end: int) -> int:
    """Return a bit for each position of the vector at `first` that is from `start` to `end`."""
    return first_lanes(end - first) & ~first_lanes(max(start - first, 0))


@kernel
def _pack(
    rows: NDArray[np.floating], order: NDArray[np.int32], values: NDArray[np.float64]
) -> None:
    for block in range(len(values)):
        for member in range(BLOCK_ROWS):
            position = min(block * BLOCK_ROWS + member, len(order) - 1)
            prefetch_row(rows, order[min(position + PREFETCH_ROWS, len(order) - 1)])
            row = rows[np.uint32(order[np.uint64(position)])]
            for feature in range(len(row)):
                values[block, feature, member] = row[feature]


class BlockIndex(Index):
    """Checked rows, copied into blocks in some order."""

    # Where each row is, once any has been asked for.
    _positions: NDArray[np.int32] | None = None

    def __init__(
        self, rows: NDArray[Any], order: NDArray[np.int32], metric: Metric, workers: Workers
    ):
        (self.n_rows, n_features), order, formula = rows.shape, frozen(order), metric.formula
        values = aligned((-(-len(rows) // BLOCK_ROWS), n_features, BLOCK_ROWS), np.float64)
        workers.map(
            lambda blocks: _pack(rows, order[blocks.start * BLOCK_ROWS :], values[blocks]),
            workers.split(len(values), BLOCK_ROWS * n_features * PACK_VALUE_NS),
        )
        rough = formula.for_filtering() if hasattr(formula, "for_filtering") else formula
        self._refiner = BlockRefiner(formula, rough, Columns(frozen(values), order))

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        return self.take(slice(start, stop))

    def take(self, ids: Any) -> NDArray[np.float64]:
        values, order = self._refiner.columns
        if self._positions is None:
            positions = np.empty_like(order)
            positions[order] = np.arange(len(order), dtype=np.int32)
            self._positions = positions
        positions = self._positions[ids]
        return values[positions >> BLOCK_SHIFT, :, positions % BLOCK_ROWS]


@inlined
def sum_vector(formula: Any, columns: Columns, first: int, point: NDArray[np.float64]) -> Sums:
    """Return the sums of a query and the vector of rows from the position `first` on."""
    offset, sums = offset_of(columns, first, 0), Sums(broadcast(0.0), broadcast(0.0), 0.0)
    for feature in range(len(point)):
        values = load(columns.values, offset + feature * BLOCK_ROWS)
        sums = add_feature(formula, sums, values, point[feature], feature)
    return sums


@inlined
def search_run(
    refiner: BlockRefiner, start: int, end: int, shortlists: Shortlists, slot: int
) -> None:
    """Shortlist the rows at the positions from `start` to `end` that are within a query's bound."""
    formula, filter_formula, columns = refiner
    state = shortlists.states[slot]
    point = shortlists.queries[state.query]
    first = start & -LANES
    while first < end:
        while first < end:
            keys = key(filter_formula, sum_vector(filter_formula, columns, first, point))
            near = not_above(keys, state.bound) & lanes_between(first, start, end)
            least = convert(keys, np.float32)
            most = least if is_ranked(formula) else broadcast(np.float32(np.inf))
            first += LANES
            if (near or len(point) <= NARROW) and add(
                shortlists, slot, near, iota(first - LANES), least, most
            ):
                break
        if state.count >= state.due:
            review(shortlists, slot, refiner)
