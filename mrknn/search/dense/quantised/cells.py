"""Build the scan's cells: the leaves of a kd-tree, each with a box and its rows quantised."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned, all_frozen, frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import (
    LANES,
    broadcast,
    convert,
    first_lanes,
    lane_max,
    load,
    load_first,
    load_padded,
    maximum,
    minimum,
    prefetch_row,
    select,
    store,
)
from mrknn.jit.workers import Workers
from mrknn.search.dense.kdtree.build import Tree, join_boxes
from mrknn.search.dense.kdtree.nodes import Nodes
from mrknn.search.dense.quantised.bounds import QuantiseScratch, base_of, quantise, rounding_of
from mrknn.search.dense.quantised.pca import N_AXES, doubt_of
from mrknn.search.dense.quantised.tile import CODE_LIMIT, PANEL_ROWS, QUAD, Panels

# Residuals are multiplied by `unit`. `radius` and `error` are the largest among the cell's rows.
CELL = np.dtype([("unit", "f8"), ("radius", "f8"), ("error", "f8"), ("first_panel", "i8")])
# A centre is the median of three means of this many rows, which one outlier cannot drag away.
CENTRE_SAMPLE = 8
# A unit this far from its box's keeps residuals well within float32's range.
UNIT_TOLERANCE = 1e4
PACK_VALUE_NS = 0.5
BOX_SKETCH_NS = 8
MOST_TASK_VALUES = 2**24


class Cells(NamedTuple):
    """A tree whose leaves are quantised. Boxes and centres are zero-padded to whole vectors."""

    nodes: Nodes
    order: NDArray[np.int32]
    boxes: NDArray[np.float64]  # (n_nodes, 2, width), around sketches if the tree is over those
    numbers: NDArray[np.int32]  # each leaf's place in `records` and `centres`
    records: NDArray[Any]
    centres: NDArray[np.float64]
    panels: Panels
    rounding: float


class _PackScratch(NamedTuple):
    quantise: QuantiseScratch
    words: NDArray[np.int32]  # the panels' codes, by quad
    sample: NDArray[np.int32]


@inlined
def _widen_box(points: NDArray[Any], members: NDArray[np.int32], box: NDArray[np.float64]) -> None:
    n_features, width = points.shape[1], box.shape[1]
    for first in range(0, width, LANES):
        low = high = load_first(points, members[0] * n_features + first, n_features - first)
        for member in members:
            values = load_first(points, member * n_features + first, n_features - first)
            low, high = minimum(values, low), maximum(values, high)
        store(box, first, minimum(convert(low, np.float64), load(box, first)))
        store(box, width + first, maximum(convert(high, np.float64), load(box, width + first)))


@inlined
def _find_centre(
    points: NDArray[Any], sample: NDArray[np.int32], box: NDArray[np.float64], centre: NDArray[Any]
) -> None:
    for first in range(0, len(centre), LANES):
        a = b = c = broadcast(0.0)
        for draw in range(0, len(sample), 3):
            a = a + load_padded(points, sample[draw], first)
            b = b + load_padded(points, sample[draw + 1], first)
            c = c + load_padded(points, sample[draw + 2], first)
        median = maximum(minimum(a, b), minimum(maximum(a, b), c)) * (1 / CENTRE_SAMPLE)
        # Rounding must not move it off a constant feature.
        median = minimum(maximum(median, load(box, first)), load(box, len(centre) + first))
        store(centre, first, median)


@inlined
def _unit_of(box: NDArray[np.float64]) -> float:
    extent = size = 0.0
    for feature in range(box.shape[1]):
        extent = max(extent, box[1, feature] - box[0, feature])
        size = max(size, abs(box[0, feature]))
    return 1 / max(extent if extent else size if size else 1.0, 1e-150)


@inlined
def _fill(points: NDArray[Any], cells: Cells, leaf: int, scratch: _PackScratch) -> None:
    """Quantise a cell's rows in its unit and widen its box to them, in one pass over memory."""
    node, panels = cells.nodes[leaf], cells.panels
    members = cells.order[node.start : node.end]
    cell, centre = cells.records[cells.numbers[leaf]], cells.centres[cells.numbers[leaf]]
    squares = errors = zeros = broadcast(0.0)
    for first in range(0, -(-len(members) // PANEL_ROWS) * PANEL_ROWS, LANES):
        rest, place = members[first:], cell.first_panel * PANEL_ROWS + first
        if len(rest):
            _widen_box(points, rest[:LANES], cells.boxes[leaf])
        rows = quantise(points, rest, centre, cell.unit, scratch.quantise)
        lanes = first_lanes(len(rest))
        error = select(lanes, rows.error, zeros)
        base = select(lanes, base_of(rows, cells.rounding), broadcast(np.inf))
        squares, errors = maximum(rows.square, squares), maximum(error, errors)
        store(panels.scales, place, convert(rows.scale, np.float32))
        store(panels.errors, place, convert(error, np.float32))
        store(panels.bases, place, convert(base, np.float32))
        panel = scratch.words[place // PANEL_ROWS]
        for quad in range(len(panel)):
            word = load(scratch.quantise.words, quad * LANES) + CODE_LIMIT * 0x01010101
            store(panel, quad * PANEL_ROWS + first % PANEL_ROWS, word)
    cell.radius = math.sqrt(lane_max(squares)) * (1 + cells.rounding)
    cell.error = lane_max(errors) * (1 + cells.rounding)


@kernel
def _pack(
    points: NDArray[Any], cells: Cells, leaves: NDArray[np.int32], scratch: _PackScratch
) -> None:
    sample = scratch.sample
    for leaf in leaves:
        node, box, number = cells.nodes[leaf], cells.boxes[leaf], cells.numbers[leaf]
        for draw in range(len(sample)):
            sample[draw] = cells.order[node.start + (node.end - node.start) * draw // len(sample)]
            prefetch_row(points, sample[draw])
        _widen_box(points, sample, box)
        _find_centre(points, sample, box, cells.centres[number])
        # The sample's box gives the unit. If the whole box is far larger, the cell is done again.
        cell = cells.records[number]
        cell.unit = np.inf
        while not 1 / UNIT_TOLERANCE < cell.unit / _unit_of(box) < UNIT_TOLERANCE:
            cell.unit = _unit_of(box)
            _fill(points, cells, leaf, scratch)


@kernel
def _box_leaves(
    points: NDArray[Any],
    nodes: Nodes,
    order: NDArray[np.int32],
    leaves: NDArray[np.int32],
    boxes: NDArray[np.float64],
) -> None:
    for leaf in leaves:
        _widen_box(points, order[nodes[leaf].start : nodes[leaf].end], boxes[leaf])


def _empty_boxes(n_boxes: int, width: int) -> NDArray[np.float64]:
    boxes = aligned((n_boxes, 2, width), np.float64)
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    return boxes


def build_cells(
    points: NDArray[Any], sketches: NDArray[np.float64] | None, tree: Tree, workers: Workers
) -> Cells:
    """Box and quantise the leaves of a tree over `points`, or over their `sketches`."""
    nodes, leaves, n_features = frozen(tree.nodes), tree.leaves, points.shape[1]
    width = -(-n_features // LANES) * LANES
    n_panels = -(-(nodes["end"][leaves] - nodes["start"][leaves]) // PANEL_ROWS)
    records = np.empty(len(leaves), CELL)
    records["first_panel"] = n_panels.cumsum() - n_panels
    numbers = np.zeros(len(nodes), np.int32)
    numbers[leaves] = np.arange(len(leaves))
    total = int(n_panels.sum())
    codes = aligned((total, -(-n_features // QUAD), PANEL_ROWS, QUAD), np.uint8)
    panels = Panels(codes, *aligned((3, total * PANEL_ROWS), np.float32))
    boxes = _empty_boxes(len(nodes), width)
    centres = aligned((len(leaves), width), np.float64)
    rounding = rounding_of(n_features)
    cells = Cells(nodes, tree.order, boxes, numbers, records, centres, panels, rounding)

    def pack(run: slice) -> None:
        words, sample = codes.view(np.int32)[..., 0], np.empty(3 * CENTRE_SAMPLE, np.int32)
        scratch = _PackScratch(QuantiseScratch.empty(width), words, sample)
        _pack(points, cells, leaves[run], scratch)

    cell_values = points.size / len(leaves)
    most = max(int(MOST_TASK_VALUES / cell_values), 1)
    workers.map(pack, workers.split(len(leaves), cell_values * PACK_VALUE_NS, most=most))
    if sketches is not None:
        doubts = doubt_of(boxes[leaves], n_features)
        boxes = _empty_boxes(len(nodes), N_AXES)
        workers.map(
            lambda run: _box_leaves(sketches, nodes, tree.order, leaves[run], boxes),
            workers.split(len(leaves), len(points) / len(leaves) * BOX_SKETCH_NS),
        )
        boxes[leaves] += doubts[:, None, None] * [[-1], [1]]
    join_boxes(nodes, boxes)
    return all_frozen(cells._replace(boxes=boxes))
