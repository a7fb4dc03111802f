"""Each shortcut of the sparse index collects what measuring every pair does."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from mrknn.search import Metric, Workers
from mrknn.search.special import sparse
from tests.search.topk.test_results import assert_collects, by_reference

N_ROWS, N_QUERIES, N_FEATURES = 1500, 30, 200
SHAPE = N_ROWS + N_QUERIES, N_FEATURES


def text(rng):
    rates = 0.7 / np.arange(1, N_FEATURES + 1) ** 0.8
    return rng.poisson(rates, SHAPE) * np.log(1 / rates)


def one_hot(rng):
    points = np.zeros(SHAPE)
    points[np.arange(len(points))[:, None], rng.integers(N_FEATURES, size=(len(points), 2))] = 1
    return points * (rng.random((len(points), 1)) < 0.99)


def beside_a_timestamp(rng):
    points = text(rng)
    points[:, 7] = (1.7e9 + rng.integers(3, size=len(points))) * (rng.random(len(points)) < 0.9)
    return points


KINDS = {
    "text": text,
    "signed": lambda rng: text(rng) * rng.choice([-1, 1], SHAPE),
    "counts": lambda rng: np.rint(text(rng)),
    "repeats": lambda rng: text(rng)[rng.integers(60, size=SHAPE[0])],
    "one-hot": one_hot,
    "scaled one-hot": lambda rng: one_hot(rng) * rng.choice([0.1, 0.3], N_FEATURES),
    "timestamp": beside_a_timestamp,
}


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data(kind, metric):
    rows, queries = np.split(KINDS[kind](np.random.default_rng(0)), [N_ROWS])
    index = sparse.SparseIndex(csr_array(rows), Metric(metric))
    distances = by_reference(rows, queries, metric)
    for k in 3, 40:
        assert_collects(index, csr_array(queries), distances, k)


def test_text_is_settled_without_a_pass_over_the_rows(monkeypatch):
    monkeypatch.setattr(sparse, "_search", lambda *_: pytest.fail("Every row was given a key."))
    rows, queries = np.split(text(np.random.default_rng(0)), [N_ROWS])
    queries = queries[np.count_nonzero(queries, axis=1) > 2]
    index = sparse.SparseIndex(csr_array(rows), Metric("cosine"))
    found = index.search(csr_array(queries), 3, Workers())
    assert (found.distances == np.sort(by_reference(rows, queries, "cosine"))[:, :3]).all()
