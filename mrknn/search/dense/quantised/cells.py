"""Build the scan's cells: the leaves of a kd-tree, each with a box and its rows quantised."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import aligned, all_frozen, frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.references import by_reference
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
from mrknn.search.dense.quantised.bounds import (
    Frame,
    QuantiseScratch,
    find_residuals,
    needs_box,
    place_frame,
    round_rows,
)
from mrknn.search.dense.quantised.pca import FEWEST_PROBED_FEATURES, N_AXES, doubt_of
from mrknn.search.dense.quantised.tile import GROUP_ROWS, PANEL_ROWS, Panels

# A cell's rows lie in the panels from `place` on. `length` is the largest that the norm gives them.
# Rounding may move a row's sketch and a near query's `doubt` apart.
CELL = np.dtype([("unit", "f8"), ("length", "f8"), ("place", "i8"), ("doubt", "f8")])
# A centre is the median of three means of this many rows, which one outlier cannot drag away.
CENTRE_SAMPLE = 8
# A unit this far from its box's keeps residuals well within float32's range.
UNIT_TOLERANCE = 1e4
PACK_VALUE_NS = 0.5
BOX_SKETCH_NS = 8
MOST_TASK_VALUES = 2**24


@by_reference
class Cells(NamedTuple):
    """A tree whose leaves are quantised. Boxes and centres are zero-padded to whole vectors."""

    nodes: Nodes
    order: NDArray[np.int32]
    boxes: NDArray[np.float64]  # (n_nodes, 2, width), around sketches if the tree is over those
    numbers: NDArray[np.int32]  # each leaf's place in `records` and `centres`
    records: NDArray[Any]
    centres: NDArray[np.float64]
    reaches: NDArray[np.float64]
    panels: Panels
    norm: Any
    # Wide rows' sketches, placed as in the panels: (n_vectors, N_AXES, LANES).
    sketches: NDArray[np.float64]


@inlined
def frame_of(cells: Cells, number: int) -> Frame:
    """Return the frame of a cell, by its place in `records`."""
    return Frame(cells.centres[number], cells.reaches[number], cells.records[number].unit)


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
def _extent_of(box: NDArray[np.float64]) -> float:
    extent = size = 0.0
    for feature in range(box.shape[1]):
        extent = max(extent, box[1, feature] - box[0, feature])
        size = max(size, abs(box[0, feature]))
    return max(extent if extent else size if size else 1.0, 1e-150)


@inlined
def _place_of(position: int, number: int) -> int:
    """Return where a cell starts in the panels: on a group, with room for those before it."""
    return (position & -GROUP_ROWS) + number * GROUP_ROWS


@inlined
def _fill(points: NDArray[Any], cells: Cells, leaf: int, scratch: QuantiseScratch) -> None:
    """Quantise a cell's rows in its frame and widen its box to them, in one pass over memory."""
    node, panels, number = cells.nodes[leaf], cells.panels, cells.numbers[leaf]
    members, cell = cells.order[node.start : node.end], cells.records[number]
    longest = peak = zeros = broadcast(0.0)
    cell.place = _place_of(node.start, number)
    for first in range(0, _place_of(node.end, number + 1) - cell.place, LANES):
        rest, place = members[first:], cell.place + first
        if len(rest):
            _widen_box(points, rest[:LANES], cells.boxes[leaf])
        sizes = find_residuals(points, rest, frame_of(cells, number), scratch.residuals)
        panel = panels.quads[place // PANEL_ROWS]
        terms, bases, errors, lengths = round_rows(cells.norm, sizes, len(panel), scratch)
        longest = maximum(lengths, longest)
        peak = maximum(errors, peak if first % GROUP_ROWS else zeros)
        bases = select(first_lanes(len(rest)), bases, broadcast(np.inf))
        store(panels.terms, place, convert(terms, np.float32))
        store(panels.bases, place, convert(bases, np.float32))
        store(panels.errors, place, convert(errors, np.float32))
        store(panels.peak_errors, place // GROUP_ROWS * LANES, convert(peak, np.float32))
        for quad in range(len(panel)):
            store(panel, quad * PANEL_ROWS + first % PANEL_ROWS, load(scratch.words, quad * LANES))
    cell.length = lane_max(longest)


@kernel
def _pack(
    points: NDArray[Any],
    cells: Cells,
    leaves: NDArray[np.int32],
    first_number: int,
    sample: NDArray[np.int32],
    scratch: QuantiseScratch,
) -> None:
    for number in range(first_number, first_number + len(leaves)):
        leaf = leaves[number - first_number]
        node, box, cells.numbers[leaf] = cells.nodes[leaf], cells.boxes[leaf], number
        centre, reach = cells.centres[number], cells.reaches[number]
        for draw in range(len(sample)):
            sample[draw] = cells.order[node.start + (node.end - node.start) * draw // len(sample)]
            prefetch_row(points, sample[draw])
        _widen_box(points, sample, box)
        _find_centre(points, sample, box, centre)
        sampled, extent = _extent_of(box), np.inf
        for first in range(node.start, node.end if needs_box(cells.norm) else 0, LANES):
            _widen_box(points, cells.order[first : min(first + LANES, node.end)], box)
        # If the whole box turns out far larger than the sample's, the cell is done again.
        while not 1 / UNIT_TOLERANCE < extent / _extent_of(box) < UNIT_TOLERANCE:
            extent = _extent_of(box)
            cells.records[number].unit = place_frame(cells.norm, sampled, extent, box, centre)
            _fill(points, cells, leaf, scratch)
        for feature in range(len(reach)):
            low, high = centre[feature] - box[0, feature], box[1, feature] - centre[feature]
            reach[feature] = maximum(low, high)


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


def _keep_sketches(sketches: NDArray[np.float64], cells: Cells, leaves: NDArray[np.int32]) -> None:
    """Fill `cells.sketches`. A cell's last vector ends with copies of its first rows."""
    for node, cell in zip(cells.nodes[leaves], cells.records, strict=True):
        members, first = cells.order[node["start"] : node["end"]], cell["place"] // LANES
        vectors = sketches[np.resize(members, (-(-len(members) // LANES), LANES))]
        cells.sketches[first : first + len(vectors)] = vectors.swapaxes(1, 2)


def _empty_boxes(n_boxes: int, width: int) -> NDArray[np.float64]:
    boxes = aligned((n_boxes, 2, width), np.float64)
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    return boxes


def build_cells(
    points: NDArray[Any], sketches: Any, tree: Tree, norm: Any, workers: Workers
) -> Cells:
    """Box and quantise the leaves of a tree over `points`, or over their `sketches`."""
    nodes, leaves, n_features = frozen(tree.nodes), tree.leaves, points.shape[1]
    width = -(-n_features // LANES) * LANES
    total = _place_of(len(points), len(leaves))
    records, numbers = np.zeros(len(leaves), CELL), np.zeros(len(nodes), np.int32)
    n_quads = norm.scorer.count_quads(n_features)
    floats = aligned((3 * total + total // GROUP_ROWS * LANES,), np.float32)
    panels = Panels(
        aligned((total // PANEL_ROWS, n_quads, PANEL_ROWS), np.int32),
        floats[:total],
        floats[total : 2 * total],
        floats[2 * total : 3 * total],
        floats[3 * total :],
    )
    boxes = _empty_boxes(len(nodes), width)
    centres, reaches = aligned((2, len(leaves), width), np.float64)
    is_probed = sketches is not None and n_features >= FEWEST_PROBED_FEATURES
    kept = aligned((total // LANES * is_probed, N_AXES, LANES), np.float64)
    cells = Cells(nodes, tree.order, boxes, numbers, records, centres, reaches, panels, norm, kept)

    def pack(run: slice) -> None:
        sample = np.empty(3 * CENTRE_SAMPLE, np.int32)
        _pack(points, cells, leaves[run], run.start, sample, QuantiseScratch.empty(width))

    cell_values = points.size / len(leaves)
    most = max(int(MOST_TASK_VALUES / cell_values), 1)
    workers.map(pack, workers.split(len(leaves), cell_values * PACK_VALUE_NS, most=most))
    if sketches is not None:
        doubts = doubt_of(boxes[leaves], n_features)
        records["doubt"] = doubts * N_AXES**0.5
        boxes = _empty_boxes(len(nodes), N_AXES)
        workers.map(
            lambda run: _box_leaves(sketches, nodes, tree.order, leaves[run], boxes),
            workers.split(len(leaves), len(points) / len(leaves) * BOX_SKETCH_NS),
        )
        boxes[leaves] += doubts[:, None, None] * [[-1], [1]]
    if is_probed:
        _keep_sketches(sketches, cells, leaves)
    join_boxes(nodes, boxes)
    return all_frozen(cells._replace(boxes=boxes))
