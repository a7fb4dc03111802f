"""Bray-Curtis and Canberra distance, whose terms are relative to the values' sizes.

No bound follows from differences alone, so every pair is measured, a vector of rows at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import LANES, broadcast, load, not_above, select, store

RATIO_METRICS = ("braycurtis", "canberra")


@inlined
def _share(gaps: Any, sizes: Any) -> Any:
    """Divide, with zero for zero by zero."""
    return gaps / select(not_above(sizes, 0.0), broadcast(1.0), sizes)


@kernel
def _measure(
    queries: NDArray[np.float64],
    columns: NDArray[np.float64],
    is_termwise: bool,
    distances: NDArray[np.float64],
) -> None:
    n_features, width = columns.shape
    for first in range(0, width, LANES):
        for query in range(len(queries)):
            gaps = sizes = broadcast(0.0)
            for feature in range(n_features):
                values, coordinate = load(columns, feature * width + first), queries[query, feature]
                gap, size = abs(values - coordinate), abs(values) + abs(coordinate)
                gaps = gaps + (_share(gap, size) if is_termwise else gap)
                sizes = sizes + size
            store(distances, query * width + first, gaps if is_termwise else _share(gaps, sizes))


def measure_ratios(
    name: str, queries: NDArray[np.float64], rows: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the matrix of distances. As in scikit-learn, sizes are |x| + |q|, not |x + q|."""
    width = -(-len(rows) // LANES) * LANES
    columns, distances = np.ones((rows.shape[1], width)), np.empty((len(queries), width))
    columns[:, : len(rows)] = rows.T
    _measure(frozen(queries), columns, name == "canberra", distances)
    return distances[:, : len(rows)]
