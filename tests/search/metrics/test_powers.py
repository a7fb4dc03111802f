"""Rough powers are as close as the shortlists assume."""

import numba
import numpy as np
import pytest

from mrknn.jit.simd import LANES, load, store
from mrknn.search.metrics.powers import LARGEST_ROUGH_POWER, rough_power


@numba.njit
def rough_powers(sizes, p):
    powers = np.empty_like(sizes)
    for first in range(0, len(sizes), LANES):
        store(powers, first, rough_power(load(sizes, first), p))
    return powers


@pytest.mark.parametrize("p", [1e-3, 0.5, 1.5, 17.0, LARGEST_ROUGH_POWER - 0.5])
def test_the_relative_error_is_below_a_ten_millionth(p):
    widest = min(990 / p, 500)
    sizes = 2 ** np.random.default_rng(0).uniform(-widest, widest, 2**16)
    np.testing.assert_allclose(rough_powers(sizes, p), sizes**p, rtol=1e-7)


def test_the_ends_of_the_range():
    sizes = np.resize([0, 5e-324, 1e-300, 1, 1e150], LANES)
    assert list(rough_powers(sizes, 2.5)[:5]) == [0, 0, 2.0**-1000, 1, 2.0**1000]
