"""Bray-Curtis and Canberra distance are summed from the first feature to the last."""

import numpy as np
import pytest

from mrknn.search import Method, Metric, Workers
from tests.search.dense.test_indexes import assert_same
from tests.search.special.test_bits import nearest, search


@pytest.mark.parametrize(("n_rows", "n_features"), [(1, 1), (16, 3), (37, 130)])
def test_distances_follow_their_definitions(n_rows, n_features):
    rng = np.random.default_rng(0)
    rows, queries = (rng.normal(size=(n, n_features)).round(1).clip(-0.3) for n in (n_rows, 9))
    rows[0] = queries[0] = 0
    gaps, sizes = np.abs(queries[:, None] - rows), np.abs(queries[:, None]) + np.abs(rows)
    with np.errstate(invalid="ignore"):
        expected = {
            "braycurtis": np.nan_to_num(gaps.cumsum(axis=2) / sizes.cumsum(axis=2)),
            "canberra": np.nan_to_num(gaps / sizes).cumsum(axis=2),
        }
    for name, running in expected.items():
        assert_same(search(name, rows, queries, n_rows)[1], nearest(running[..., -1], n_rows))


@pytest.mark.parametrize("weights", [[1, 1, 1], [2, 0, 0.5]])
def test_bray_curtis_weights_multiply_the_features(weights):
    rows, metric = (
        np.random.default_rng(0).normal(size=(40, 3)),
        Metric("braycurtis", {"w": weights}),
    )
    found = Method(metric).build(rows, Workers()).search(rows, 9, Workers())
    assert_same(found, search("braycurtis", rows * weights, rows * weights, 9)[1])
