"""Choose the fastest index for dense rows under a kernel metric. No choice changes a result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.workers import Workers
from mrknn.search.dense.dimension import estimate_dimension, has_many_ties
from mrknn.search.dense.direct.brute import BruteIndex
from mrknn.search.dense.direct.tree import TreeIndex
from mrknn.search.dense.distinct import DistinctIndex
from mrknn.search.dense.duplicates import has_many_copies
from mrknn.search.dense.quantised.bounds import MOST_FEATURES
from mrknn.search.dense.quantised.scan import LARGE_CELL_ROWS, SMALL_CELL_ROWS, QuantisedIndex
from mrknn.search.index import Index
from mrknn.search.metrics.embeddings import Sphere
from mrknn.search.metrics.named import Metric
from mrknn.search.metrics.scaled import MOST_CORNERS, Scaled
from mrknn.search.rows.dense import as_floats
from mrknn.search.rows.sampling import draw_rows

# Too few to be worth sampling. If they hold few values too, no index repays being entered.
FEW_ROWS = 512
FEW_VALUES = 4096
# Sampling fewer rows than this takes longer than a better choice for the scan would save.
FEWEST_SAMPLED_ROWS = 16_000
# Their cells grow with their width instead: the wider the boxes, the less they prune.
CELL_ROWS_A_FEATURE = 80
# The scan's cells are large for wider rows than this, whatever their local dimension.
MOST_SAMPLED_FEATURES = 96
# The tree beats brute force up to a local dimension and a number of features, and at any width
# for rows that lie flatter still.
TREE_OVER_BRUTE = 8, 64
FLAT_DIMENSION = 5
# It beats the scan up to this many features. Beyond, the local dimension plus half the features
# must be within a limit, which is higher for values that tie, as its small leaves part them.
TREE_FEATURES = 4
TREE_OVER_SCAN = 6.2
TIED_TREE_OVER_SCAN = 7.5
# Above this local dimension, boxes prune little.
PRUNING_DIMENSION = 9
# The tree also wins beside this few numbers, if categories would double the rows' width there.
MOST_TREE_NUMBERS = 7
# The scan filters next to nothing if rows are typically within this many margins of each other.
TIGHT_MARGINS = 4
TIGHT_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class _ScaledRows:
    """Raw rows whose samples are read as points."""

    rows: NDArray[Any]
    metric: Metric
    workers: Workers

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, ids: Any) -> NDArray[Any]:
        sample = as_floats(self.rows[ids])
        embedding = Scaled.of(sample, self.metric.formula.scales, 2, self.workers)
        return embedding.place(sample, self.workers, are_queries=True)


def build_dense(rows: NDArray[Any], metric: Metric, algorithm: str, workers: Workers) -> Index:
    """Return an index over dense rows. "brute" rules the tree out; a tree's name asks for it."""
    if len(rows) > FEW_ROWS and has_many_copies(rows):
        return DistinctIndex(rows, lambda kept: _build(kept, metric, algorithm, workers), workers)
    return _build(rows, metric, algorithm, workers)


def _suits_tree(rows: NDArray[Any], dimension: float, can_scan: bool) -> bool:
    n_features = rows.shape[1]
    if not can_scan:
        is_narrow = n_features <= TREE_OVER_BRUTE[1]
        return dimension <= (TREE_OVER_BRUTE[0] if is_narrow else FLAT_DIMENSION)
    burden = dimension + n_features / 2
    if n_features <= TREE_FEATURES or burden <= TREE_OVER_SCAN:
        return True
    return burden <= TIED_TREE_OVER_SCAN and has_many_ties(rows)


def _is_mostly_categories(rows: NDArray[Any], metric: Metric) -> bool:
    if not np.any(metric.params.get("categorical")):
        return False
    is_used, is_code = metric.params["scales"] > 0, metric.params["categorical"]
    sample = np.sort(rows[draw_rows(len(rows), FEW_ROWS)][:, is_used & is_code], axis=0)
    n_corners = np.minimum((sample[1:] != sample[:-1]).sum(axis=0), MOST_CORNERS).sum()
    n_numbers = np.count_nonzero(is_used & ~is_code)
    return bool(n_numbers <= MOST_TREE_NUMBERS and n_corners > len(is_code))


def _is_too_tight(rows: NDArray[Any], metric: Metric, workers: Workers) -> bool:
    """Whether most points are within rounding of each other, as a timestamp puts them by cosine."""
    embedding = metric.definition.embedding
    if not isinstance(embedding, Sphere):
        return False
    sample = as_floats(rows[draw_rows(len(rows), TIGHT_SAMPLE_ROWS)])
    points = embedding.place(sample, workers, are_queries=False)
    gaps = np.square(points[1:] - points[:-1]).sum(axis=1)
    limit = TIGHT_MARGINS * embedding.margin(rows.shape[1])
    return bool(2 * np.count_nonzero(gaps < limit**2) > len(gaps))


def _build(rows: NDArray[Any], metric: Metric, algorithm: str, workers: Workers) -> Index:
    n_rows, n_features = rows.shape
    if n_rows <= FEW_ROWS and n_rows * n_features <= FEW_VALUES and algorithm == "auto":
        return BruteIndex(rows, metric, workers)
    n_axes = n_features + MOST_CORNERS * np.count_nonzero(metric.params.get("categorical", 0))
    can_scan = metric.definition.embedding is not None and n_axes <= MOST_FEATURES
    if (
        algorithm == "auto"
        and n_rows >= FEWEST_SAMPLED_ROWS
        and _is_mostly_categories(rows, metric)
    ):
        return TreeIndex(rows, metric, workers)
    if can_scan:
        is_sampled = TREE_FEATURES < n_features <= MOST_SAMPLED_FEATURES
        is_sampled &= n_rows >= FEWEST_SAMPLED_ROWS
    else:
        is_sampled = n_features > TREE_OVER_BRUTE[0] and metric.prunes_boxes
    dimension: float = n_features
    if is_sampled and n_rows > FEW_ROWS:
        seen: Any = _ScaledRows(rows, metric, workers) if "scales" in metric.params else rows
        dimension = estimate_dimension(seen)
    if metric.prunes_boxes and (
        _suits_tree(rows, dimension, can_scan) if algorithm == "auto" else algorithm != "brute"
    ):
        return TreeIndex(rows, metric, workers)
    if not can_scan or _is_too_tight(rows, metric, workers):
        return BruteIndex(rows, metric, workers)
    cell_rows = LARGE_CELL_ROWS if dimension > PRUNING_DIMENSION else SMALL_CELL_ROWS
    if n_rows < FEWEST_SAMPLED_ROWS:
        cell_rows = min(max(CELL_ROWS_A_FEATURE * n_features, SMALL_CELL_ROWS), LARGE_CELL_ROWS)
    return QuantisedIndex(rows, metric, workers, cell_rows)
