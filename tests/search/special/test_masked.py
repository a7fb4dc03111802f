"""The float32 filter ahead of `nan_euclidean` discards no neighbour."""

import numpy as np
import pytest

from mrknn.search import Metric, Workers
from mrknn.search.special.masked import MaskedIndex
from tests.search.data import KINDS, draw
from tests.search.topk.test_results import assert_collects, in_gaps


def with_gaps(kind, n_features, share):
    rng = np.random.default_rng(0)
    parts = (part.astype(np.float64) for part in draw(kind, 0, 700, n_features, 24))
    return [np.where(rng.random(part.shape) < share, np.nan, part) for part in parts]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data(kind):
    for n_features, share in (3, 0.6), (40, 0.1):
        rows, queries = with_gaps(kind, n_features, share)
        index = MaskedIndex(rows, Metric("nan_euclidean"), Workers())
        assert_collects(index, queries, in_gaps(rows, queries, None), 6)


@pytest.mark.parametrize("size", [1e-100, 1e-21, 1e-15, 1e15, 1e140])
def test_sizes_beyond_float32(size):
    rows, queries = (part * size for part in with_gaps("gaussian", 9, 0.2))
    index = MaskedIndex(rows, Metric("nan_euclidean"), Workers())
    assert_collects(index, queries, in_gaps(rows, queries, None), 6)


def test_threads_share_out_the_rows(monkeypatch):
    monkeypatch.setattr("mrknn.jit.workers.SHORTEST_TASK_NS", 50)
    rows, queries = with_gaps("grid", 9, 0.2)
    index = MaskedIndex(rows, Metric("nan_euclidean"), Workers())
    assert_collects(index, queries[:5], in_gaps(rows, queries[:5], None), 6, n_jobs=3)
