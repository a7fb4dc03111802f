"""Draw the rows from which an index is chosen and planned. No draw changes a result."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

FEWEST_KEPT = 4096


@cache
def _fractions(count: int) -> NDArray[np.float64]:
    """Draw once, since seeding a generator takes longer than a small sample does to study."""
    return np.random.default_rng(0).random(count)


def draw_rows(n_rows: int, count: int) -> NDArray[np.intp]:
    """Return random row numbers, a few of which may repeat. They are the same on every call."""
    fractions = _fractions(max(1 << count.bit_length(), FEWEST_KEPT))
    return (fractions[:count] * n_rows).astype(np.intp)


@cache
def _arrivals(count: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).exponential(size=count).cumsum()


def draw_distinct(n_rows: int, count: int) -> NDArray[np.intp]:
    """Return random row numbers in ascending order: `count` of them, or all if there are fewer."""
    count = min(count, n_rows)
    arrivals = _arrivals(max(1 << count.bit_length(), FEWEST_KEPT))
    skipped = arrivals[:count] * ((n_rows - count) / arrivals[count])
    return skipped.astype(np.intp) + np.arange(count)
