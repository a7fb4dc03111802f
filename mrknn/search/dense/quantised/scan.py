"""The scan: filter rows in 8-bit integers, and measure only the few that might be neighbours.

Rows lie in the cells of a kd-tree (`cells`). Queries are sorted by cell and travel in groups: a
group scans its own cell, then climbs to the root, entering each sibling and joining the groups
that it meets. At every node, queries that are too far from the box drop out. So one structure
prunes where the data allows it, and otherwise scans at the multiplier's pace (`filter`).
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.references import by_reference
from mrknn.jit.simd import (
    LANES,
    broadcast,
    load,
    load_padded,
    maximum,
    minimum,
    prefetch_row,
)
from mrknn.jit.targets import QUAD
from mrknn.jit.workers import Workers
from mrknn.search.dense.kdtree.build import MAX_DEPTH, grow_tree
from mrknn.search.dense.kdtree.nodes import sort_by_leaf
from mrknn.search.dense.quantised.bounds import add_gaps, is_within
from mrknn.search.dense.quantised.cells import Cells, build_cells
from mrknn.search.dense.quantised.filter import QuantisedQueries, ScanRefiner, scan_cell
from mrknn.search.dense.quantised.gaps import L1Norm, MaxNorm
from mrknn.search.dense.quantised.join import SelfJoinIndex, prunes_much, repays_joining
from mrknn.search.dense.quantised.pca import find_axes, probe, sketch
from mrknn.search.dense.quantised.squares import L2Norm
from mrknn.search.dense.quantised.tile import LAYOUT
from mrknn.search.dense.repeats import fill_distinct, has_common_query
from mrknn.search.index import Index, search_exhaustively
from mrknn.search.metrics.named import Metric
from mrknn.search.rows.dense import as_queries, own_rows
from mrknn.search.rows.sampling import draw_rows
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.results import Results
from mrknn.search.topk.shortlist import ENTRY_BYTES, Shortlists, begin, conclude, room_for

NORMS: dict[float, Any] = {1: L1Norm, 2: L2Norm, np.inf: MaxNorm}
# Where boxes prune little, cells are large, as each costs time to enter.
SMALL_CELL_ROWS = 1024
LARGE_CELL_ROWS = 8192
SKETCHED_CELL_ROWS = 1024
# What a block of queries may keep in cache.
BLOCK_BYTES = 4 * 2**20
MOST_KEPT_BYTES = 2 * 2**20
PRUNING_SAMPLE = 24
PREFETCH_QUERIES = 2
PREFETCH_TESTS = 6
PAIR_NS = 0.03
VALUE_NS = 0.003
QUERY_NS = 400
QUERY_VALUE_NS = 3


@by_reference
class _Walk(NamedTuple):
    """Room for a block of queries on their way through the tree."""

    # For each depth, the queries that entered the node being visited there, and their number.
    active: NDArray[np.int32]
    n_active: NDArray[np.int64]
    stack: NDArray[np.int64]

    @classmethod
    def empty(cls, n_queries: int) -> "_Walk":
        n_active, stack = np.empty((2, MAX_DEPTH + 2), np.int64)
        return cls(np.empty((MAX_DEPTH + 2, n_queries), np.int32), n_active, stack)


@by_reference
class _Task(NamedTuple):
    """Queries to search for, and their leaves. Only the cells that start in `span` are scanned."""

    points: NDArray[np.float64]
    # What meets the tree's planes and boxes: the points' sketches, or else the points.
    guides: NDArray[np.float64]
    numbers: NDArray[np.int64]
    homes: NDArray[np.uint32]
    span: tuple[int, int]
    stop: NDArray[np.uint8]


# A thread keeps small scratch space between searches: it takes as long to make as one query does
# to answer. Larger space is kept for one search.
_kept = threading.local()


def _scratch(
    scratch_cache: threading.local, n_queries: int, shape: tuple[int, int, int, int]
) -> tuple[_Walk, QuantisedQueries, Shortlists]:
    """Return room for at least some queries. `shape` is (n_features, width, n_quads, k)."""
    kept_shape, room, scratch = vars(scratch_cache).get("scratch", (None, 0, None))
    if kept_shape != shape or room < n_queries:
        n_features, width, n_quads, k = shape
        # These stand in for the caller's arrays, which must not be kept alive.
        queries, results = np.empty((0, n_features)), Results(Lists.allocate(0, k))
        shortlists = Shortlists.empty(n_queries, queries, results)
        scratch = (
            _Walk.empty(n_queries),
            QuantisedQueries.empty(n_queries, width, n_quads),
            shortlists,
        )
        scratch_cache.scratch = shape, n_queries, scratch
    return scratch


@inlined
def _enter(cells: Cells, at: int, guides: NDArray[Any], walk: _Walk, states: NDArray[Any]) -> int:
    """Keep the parent's active queries whose bound reaches a node's box, and count them."""
    box, depth, width = cells.boxes[at], cells.nodes[at].depth, cells.boxes.shape[2]
    entered, count = walk.active[depth + 1], 0
    waiting = walk.active[depth, : walk.n_active[depth]]
    for turn in range(len(waiting)):
        query, later = (
            waiting[turn],
            waiting[np.uint64(min(turn + PREFETCH_TESTS, len(waiting) - 1))],
        )
        prefetch_row(guides, states[np.uint32(later)].query)
        state, totals = states[np.uint32(query)], broadcast(0.0)
        for first in range(0, width if state.bound < np.inf else 0, LANES):
            values = load_padded(guides, state.query, first)
            nearest = minimum(maximum(values, load(box, first)), load(box, width + first))
            totals = add_gaps(cells.norm, totals, nearest - values)
        entered[np.uint64(count)] = query
        count += is_within(cells.norm, totals, state.bound)
    walk.n_active[depth + 1] = count
    return count


@inlined
def _visit(
    cells: Cells,
    top: np.int64,
    task: _Task,
    walk: _Walk,
    quantised: QuantisedQueries,
    shortlists: Shortlists,
    refiner: ScanRefiner,
) -> None:
    """Search the subtree under `top` for the queries that are active at its depth."""
    stack, states = walk.stack, shortlists.states
    stack[0], height = top, 1
    while height and not task.stop[0]:
        height -= 1
        at = stack[height]
        node = cells.nodes[at]
        if node.end <= task.span[0] or node.start >= task.span[1]:
            continue
        active = walk.active[node.depth + 1, : _enter(cells, at, task.guides, walk, states)]
        if len(active) and node.child:
            below = task.guides[states[active[len(active) // 2]].query, node.feature] < node.plane
            stack[height], stack[height + 1] = node.child + below, node.child + 1 - below
            height += 2
        elif len(active) and node.start >= task.span[0]:
            if len(cells.sketches):
                cell = cells.records[cells.numbers[at]]
                rows = cell.place, node.end - node.start, cell.doubt
                active = active[: probe(cells.sketches, rows, task.guides, active, states)]
            scan_cell(cells, at, task.points, active, quantised, shortlists, refiner)


@kernel
def _scan(
    cells: Cells,
    task: _Task,
    walk: _Walk,
    quantised: QuantisedQueries,
    shortlists: Shortlists,
    refiner: ScanRefiner,
) -> None:
    nodes, homes, n_queries = cells.nodes, task.homes, len(task.homes)
    for query in range(n_queries):
        begin(shortlists, query, task.numbers[query], refiner)
    # The queries from `first` to `last` have searched all of the node `done`.
    last = 0
    while last < n_queries:
        first = last
        done = target = np.int64(homes[first])
        while last < n_queries and homes[last] == done:
            last += 1
        while True:
            depth = nodes[target].depth
            walk.n_active[depth] = last - first
            for query in range(first, last):
                walk.active[depth, query - first] = query
            _visit(cells, target, task, walk, quantised, shortlists, refiner)
            if target != done:
                done = np.int64(nodes[done].parent)
                # Later queries under this node have yet to catch up, and will bring these along.
                if last < n_queries and nodes[homes[last]].start < nodes[done].end:
                    break
                while first > 0 and nodes[homes[first - 1]].start >= nodes[done].start:
                    first -= 1
            if done == 0:
                break
            target = 2 * np.int64(nodes[nodes[done].parent].child) + 1 - done
    for query in range(0 if task.stop[0] else n_queries):
        # These are scattered, or have left the cache by now.
        later = min(query + PREFETCH_QUERIES, n_queries - 1)
        prefetch_row(shortlists.results.lists.distances, task.numbers[later])
        prefetch_row(shortlists.results.lists.ids, task.numbers[later])
        prefetch_row(shortlists.queries, task.numbers[later])
        conclude(shortlists, query, refiner)


class QuantisedIndex(Index):
    """Rows in their own order, and cells of their quantised points."""

    def __init__(
        self, rows: NDArray[Any], metric: Metric, workers: Workers, cell_rows: int = SMALL_CELL_ROWS
    ) -> None:
        self._rows = own_rows(rows, workers)
        self.n_rows, self._cell_rows = len(rows), cell_rows
        self._formula, self._embedding = metric.formula, metric.embedding(self._rows, workers)
        self._norm = NORMS[metric.definition.embedded_norm]
        self._quantise(workers)

    def _quantise(self, workers: Workers) -> None:
        points = self._embedding.place(self._rows, workers, are_queries=False)
        self._axes, self._layout = find_axes(points) if self._norm is L2Norm else None, LAYOUT
        sketches = None if self._axes is None else sketch(points, self._axes, workers)
        size = self._cell_rows if sketches is None else min(self._cell_rows, SKETCHED_CELL_ROWS)
        tree = grow_tree(points if sketches is None else sketches, size * 3 // 2, size, workers)
        self._cells = build_cells(points, sketches, tree, self._norm.of(*points.shape), workers)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._layout != LAYOUT:
            with Workers() as alone:
                self._quantise(alone)

    def self_join(self, k: int, workers: Workers) -> Index | None:
        rows, embedding, cells = self._rows, self._embedding, self._cells
        is_plain = isinstance(cells.norm, L2Norm) and self._axes is None
        if embedding.understates or not (is_plain and repays_joining(rows.shape, k, workers.count)):
            return None
        sample = rows[draw_rows(len(rows), PRUNING_SAMPLE)]
        lasts = rows[self.search(sample, k, workers).ids[:, -1]]
        points = (embedding.place(frozen(part), workers, False) for part in (sample, lasts))
        if prunes_much(cells, *map(as_queries, points)):
            return None
        return SelfJoinIndex(rows, self._formula, embedding, cells.norm)

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        if has_common_query(queries):
            return fill_distinct(self._fill_each, queries, results, workers)
        self._fill_each(queries, results, workers)

    def _fill_each(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        queries, cells, k = as_queries(queries), self._cells, results.lists.ids.shape[1]
        points = as_queries(self._embedding.place(queries, workers, are_queries=True))
        guides = points if self._axes is None else sketch(points, self._axes, workers)
        order, homes = sort_by_leaf(guides, cells.nodes, workers)
        width, margin = cells.centres.shape[1], self._embedding.margin(queries.shape[1])
        shape = queries.shape[1], width, cells.panels.quads.shape[1], k
        query_bytes, passing = QUAD * shape[2] + ENTRY_BYTES * room_for(k, width), threading.local()

        def scan(block: slice, run: slice, results: Results) -> None:
            numbers = order[block]
            task = _Task(
                points, guides, numbers, homes[numbers], (run.start, run.stop), workers.stop
            )
            scratch_cache = _kept if len(numbers) * query_bytes <= MOST_KEPT_BYTES else passing
            walk, quantised, shortlists = _scratch(scratch_cache, len(numbers), shape)
            shortlists = shortlists._replace(
                queries=queries,
                results=results,
                margin=margin,
                understates=self._embedding.understates,
            )
            refiner = ScanRefiner(self._formula, self._rows, cells.order)
            _scan(cells, task, walk, quantised, shortlists, refiner)

        pair_ns = PAIR_NS + VALUE_NS * width + (QUERY_NS + QUERY_VALUE_NS * width) / self.n_rows
        most = max(BLOCK_BYTES // (query_bytes + 8 * width), 24)
        search_exhaustively(scan, self.n_rows, results, pair_ns, workers, most)
