"""Build the scan's cells: the leaves of a kd-tree, each with a box and its rows quantised."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import aligned, all_frozen, frozen, inlined, kernel
from mrknn.search.quantising import base_of, quantise, rounding_of
from mrknn.search.routing import Nodes
from mrknn.search.simd import (
    LANES,
    PREFETCH_BYTES,
    copies,
    load,
    load_padded,
    maximum,
    minimum,
    prefetch_row,
    store,
)
from mrknn.search.splitting import Tree, join_boxes
from mrknn.search.tile import CODE_LIMIT, PANEL_ROWS, QUAD, Panels
from mrknn.search.workers import Workers

# Residuals are multiplied by `unit`. `radius` and `error` are the largest among the cell's rows.
CELL = np.dtype([("unit", "f8"), ("radius", "f8"), ("error", "f8"), ("first_panel", "i8")])
# A centre is the median of three means of this many rows, which one outlier cannot drag away.
CENTRE_SAMPLE = 8
PACK_VALUE_NS = 0.5
MOST_TASK_VALUES = 2**24


class Cells(NamedTuple):
    """A tree whose leaves are quantised. Boxes and centres are zero-padded to whole vectors."""

    nodes: Nodes
    order: NDArray[np.int32]
    boxes: NDArray[np.float64]  # (n_nodes, 2, width)
    numbers: NDArray[np.int32]  # each leaf's place in `records` and `centres`
    records: NDArray[Any]
    centres: NDArray[np.float64]
    panels: Panels
    rounding: float


@inlined
def _rows_ahead(points: NDArray[Any]) -> int:
    return PREFETCH_BYTES // (points.shape[1] * points.itemsize) + 1


@inlined
def _find_box(points: NDArray[Any], members: NDArray[np.int32], box: NDArray[np.float64]) -> None:
    width = box.shape[1]
    ahead = _rows_ahead(points)
    for feature in range(width):
        box[0, feature], box[1, feature] = np.inf, -np.inf
    for member in range(len(members)):
        prefetch_row(points, members[min(member + ahead, len(members) - 1)])
        for first in range(0, width, LANES):
            values = load_padded(points, members[member], first)
            store(box, first, minimum(values, load(box, first)))
            store(box, width + first, maximum(values, load(box, width + first)))


@inlined
def _find_centre(points: NDArray[Any], members: NDArray[np.int32], centre: NDArray[Any]) -> None:
    step = len(members) / (3 * CENTRE_SAMPLE)
    for first in range(0, len(centre), LANES):
        a = b = c = copies(0.0)
        for draw in range(CENTRE_SAMPLE):
            a = a + load_padded(points, members[int(step * (3 * draw))], first)
            b = b + load_padded(points, members[int(step * (3 * draw + 1))], first)
            c = c + load_padded(points, members[int(step * (3 * draw + 2))], first)
        median = maximum(minimum(a, b), minimum(maximum(a, b), c))
        store(centre, first, median * (1 / CENTRE_SAMPLE))


@kernel
def _pack(
    points: NDArray[Any],
    cells: Cells,
    leaves: NDArray[np.int32],
    words: NDArray[np.uint32],
    scratch: tuple[NDArray[np.int8], NDArray[np.uint32], NDArray[np.float32]],
) -> None:
    """Fill in some cells. `words` views the panels' codes by quad, as `quads` does `codes`."""
    codes, quads, residuals = scratch
    panels, ahead = cells.panels, _rows_ahead(points)
    for leaf in leaves:
        node, box = cells.nodes[leaf], cells.boxes[leaf]
        members = cells.order[node.start : node.end]
        cell, centre = cells.records[cells.numbers[leaf]], cells.centres[cells.numbers[leaf]]
        _find_box(points, members, box)
        _find_centre(points, members, centre)
        extent = size = 0.0
        for feature in range(len(centre)):
            centre[feature] = min(max(centre[feature], box[0, feature]), box[1, feature])
            extent = max(extent, box[1, feature] - box[0, feature])
            size = max(size, abs(centre[feature]))
        cell.unit = 1 / max(extent if extent else size if size else 1.0, 1e-150)
        square = error = 0.0
        row = quantise(points[members[0]], centre, cell.unit, codes, residuals)
        for member in range(-(-len(members) // PANEL_ROWS) * PANEL_ROWS):
            place = cell.first_panel * PANEL_ROWS + member
            if member < len(members):
                prefetch_row(points, members[min(member + ahead, len(members) - 1)])
                row = quantise(points[members[member]], centre, cell.unit, codes, residuals)
            square, error = max(square, row.square), max(error, row.error)
            panels.scales[place], panels.errors[place] = row.scale, row.error
            panels.bases[place] = base_of(row, cells.rounding) if member < len(members) else np.inf
            panel = words[np.uint64(place) // np.uint64(PANEL_ROWS)]
            for quad in range(len(panel)):
                panel[quad, np.uint64(member % PANEL_ROWS)] = _unsigned(quads[quad])
        cell.radius = math.sqrt(square) * (1 + cells.rounding)
        cell.error = error * (1 + cells.rounding)


@inlined
def _unsigned(quad: int) -> int:
    """Add `CODE_LIMIT` to each of four signed bytes: 128 by flipping a bit, less the excess."""
    return (quad ^ 0x80808080) - (128 - CODE_LIMIT) * 0x01010101


def build_cells(points: NDArray[Any], tree: Tree, workers: Workers) -> Cells:
    """Box and quantise the leaves of a tree over `points`."""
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
    boxes = aligned((len(nodes), 2, width), np.float64)
    centres = aligned((len(leaves), width), np.float64)
    rounding = rounding_of(n_features)
    cells = Cells(nodes, tree.order, boxes, numbers, records, centres, panels, rounding)

    def pack(run: slice) -> None:
        row = np.empty(width, np.int8)
        scratch = row, row.view(np.uint32), aligned((width,), np.float32)
        _pack(points, cells, leaves[run], codes.view(np.uint32)[..., 0], scratch)

    cell_values = points.size / len(leaves)
    most = max(int(MOST_TASK_VALUES / cell_values), 1)
    workers.map(pack, workers.split(len(leaves), cell_values * PACK_VALUE_NS, most=most))
    join_boxes(nodes, boxes)
    return all_frozen(cells)
