"""A query is routed to every leaf that holds a row within its bound, and to few others."""

import numpy as np
import pytest

from mrknn.jit.arrays import frozen
from mrknn.search import Metric, Workers
from mrknn.search.dense.kdtree.build import grow_tree
from mrknn.search.dense.routing import leaves_within
from tests import reference
from tests.search.data import KINDS, draw


def routed(metric, rows, queries, bounds):
    """Return whether each query is sent to each row's leaf."""
    with Workers(2) as workers:
        nodes, order, _ = grow_tree(frozen(rows), 30, 200, workers)
        members = [order[node["start"] : node["end"]] for node in nodes]
        boxes = np.array([(rows[ids].min(axis=0), rows[ids].max(axis=0)) for ids in members])
        pairs = leaves_within(metric, nodes, boxes, queries, bounds, workers)
    counts = np.zeros((len(queries), len(rows)), int)
    for query, leaf in pairs.T:
        counts[query, members[leaf]] += 1
    assert counts.max() == 1
    return counts == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_rows_at_the_bound_are_reached(kind, metric, monkeypatch):
    monkeypatch.setattr("mrknn.search.dense.routing.BLOCK_QUERIES", 7)
    rows, queries = (points.astype(float) for points in draw(kind, 0, 1000, 3))
    distances = np.array([reference.distances(rows, query, metric) for query in queries])
    bounds = np.sort(distances)[np.arange(40), np.arange(40)]
    bounds[5] = np.nan
    is_routed = routed(Metric(metric), rows, queries, bounds)
    assert is_routed[~(distances > bounds[:, None])].all()
    assert kind != "gaussian" or is_routed.mean() < 0.3
