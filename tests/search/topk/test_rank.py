"""Measured rows are ranked by distance and then by row, however their distances are spread."""

import numba
import numpy as np
import pytest

from mrknn.search.topk.lists import Lists
from mrknn.search.topk.rank import FULLEST_BIN, MOST_UNSPREAD, RankScratch, rank

SPREADS = {
    "even": lambda rng, n: rng.random(n),
    "far from zero": lambda rng, n: np.r_[0, 1e9 + rng.random(n - 1)],
    "all sizes": lambda rng, n: 10 ** rng.uniform(-320, 308, n),
    "tiny": lambda rng, n: rng.integers(9, size=n) * 5e-324,
    "few values": lambda rng, n: rng.integers(4, size=n) / 10,
    "one value": lambda rng, n: np.full(n, 0.1),
    "infinite": lambda rng, n: np.where(rng.random(n) < 0.1, np.inf, rng.random(n)),
    "NaN": lambda rng, n: np.where(rng.random(n) < 0.1, np.nan, rng.random(n)),
}


@numba.njit
def rank_first(scratch, count, lists):
    rank(scratch, count, lists, 0)


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("count", [1, MOST_UNSPREAD, MOST_UNSPREAD + 1, 333, 2 * FULLEST_BIN])
def test_the_order_is_by_distance_and_then_by_row(spread, count):
    rng = np.random.default_rng(count)
    distances, rows = SPREADS[spread](rng, count), rng.permutation(count)
    for k in 1, count // 2 + 1, count + 3:
        scratch, lists = RankScratch.empty(count), Lists.allocate(1, k)
        scratch.distances[:count], scratch.ids[:count] = distances, rows
        rank_first(scratch, count, lists)
        order = np.lexsort((rows, distances))[:k]
        np.testing.assert_array_equal(lists.ids[0, :count], rows[order])
        np.testing.assert_array_equal(lists.distances[0, :count], distances[order])
        assert np.isnan(lists.distances[0, count:]).all()
