"""Exact top-k search in one block of training rows.

The contract, which every index keeps:

1. The distance that decides is computed in float64 from direct differences, feature by feature
   from the first (`metrics`). Faster arithmetic may only *discard* a row, under a worst-case
   error bound, and only when the row is strictly too far.
2. Neighbours are ordered by (distance as returned, row number), NaN last (`lists`).

A result therefore depends on the rows, the query and the metric alone, and `choice` is free to
pick whichever index is fastest. Nothing here imports scikit-learn.
"""

from mrknn.jit.workers import Workers
from mrknn.search.index import Index, Rows
from mrknn.search.method import Method
from mrknn.search.metrics.named import Metric
from mrknn.search.topk.results import NEAREST, WITHIN_RADIUS, Collector, Found

__all__ = [
    "NEAREST",
    "WITHIN_RADIUS",
    "Collector",
    "Found",
    "Index",
    "Method",
    "Metric",
    "Rows",
    "Workers",
]
