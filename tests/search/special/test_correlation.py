"""Correlation distance is SciPy's to within rounding, and NaN for constant rows."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.search.dense.test_indexes import assert_same
from tests.search.special.test_bits import nearest, search


@pytest.mark.parametrize(
    ("n_rows", "n_constant", "k"), [(3000, 0, 10), (3000, 200, 10), (30, 25, 9), (6, 6, 4)]
)
def test_neighbours_are_scipys(n_rows, n_constant, k):
    rng = np.random.default_rng(0)
    rows, queries = (rng.normal(size=(n, 20)) + rng.normal(size=(n, 1)) * 50 for n in (n_rows, 40))
    rows[rng.permutation(n_rows)[:n_constant]] = queries[::7] = 2
    index, found = search("correlation", rows, queries, k, n_jobs=2)
    distances, order = nearest(cdist(queries, rows, "correlation"), k)
    np.testing.assert_array_equal(found.ids, order)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-11)
    np.testing.assert_array_equal(index.rows(1, 5), rows[1:5])


def test_layout_and_the_largest_values_change_nothing():
    rows = np.random.default_rng(1).uniform(-1, 1, (700, 40)) ** 9
    rows[0] = [-1, *[1] * 39]
    large = np.asfortranarray(np.ldexp(rows, 498))
    expected = search("correlation", rows, rows[:30], 5)[1]
    assert_same(search("correlation", large, large[:30], 5)[1], expected)


def test_a_constant_whose_mean_rounds_is_still_constant():
    rows = np.array([[0.1] * 3, [1, 2, 4]])
    found = search("correlation", rows, rows, 2)[1]
    assert_same(found, ([[np.nan, np.nan], [0, np.nan]], [[0, 1], [1, 0]]))
