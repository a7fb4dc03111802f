"""A user's function is called less when a tree is asked for, with the same result."""

import math

import numpy as np
import pytest

from mrknn.search import Method, Metric, Workers
from tests.search.data import draw
from tests.search.topk.test_results import assert_collects


def squared(left, right):
    return math.dist(left, right) ** 2


def rounded(left, right):
    return np.float32(math.dist(left, right))


@pytest.mark.parametrize("function", [math.dist, rounded, squared])
@pytest.mark.parametrize("kind", ["gaussian", "grid", "clusters", "offset", "heavy tails"])
def test_the_result_is_that_of_measuring_every_pair(kind, function):
    rows, queries = draw(kind, 0, 300, 2, 12)
    distances = np.array([[function(query, row) for row in rows] for query in queries], float)
    index = Method(Metric(function), "ball_tree").build(rows, Workers())
    assert_collects(index, queries, distances, 4)


@pytest.mark.parametrize(
    ("algorithm", "function", "prunes"),
    [("kd_tree", math.dist, True), ("auto", math.dist, False), ("ball_tree", squared, False)],
)
def test_only_a_tree_of_a_true_metric_prunes(algorithm, function, prunes):
    rows, queries = draw("gaussian", 0, 1000, 2, 8)
    calls = []
    metric = Metric(lambda *pair: calls.append(1) or function(*pair))
    index = Method(metric, algorithm).build(rows, Workers())
    calls.clear()
    index.search(queries, 3, Workers())
    assert len(calls) < 800 if prunes else len(calls) == 8000
