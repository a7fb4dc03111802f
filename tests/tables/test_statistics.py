import statistics
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

from mrknn.tables.schema.statistics import FEWEST_VALUES, Statistics, exact_sums

KINDS = {
    "normal": lambda random, n: random.normal(size=n),
    "large offset": lambda random, n: 1.7e9 + random.random(n),
    "any size": lambda random, n: random.normal(size=n) * 10.0 ** random.integers(-323, 149, n),
    "tiny": lambda random, n: random.normal(size=n) * 1e-200,
    "mostly zero": lambda random, n: random.normal(size=n) * (random.random(n) < 0.4),
    "few values": lambda random, n: random.integers(5, size=n) / 10,
}
# With this many columns, each keeps the fewest distinct values.
MANY_COLUMNS = 10**6


@pytest.fixture(params=KINDS)
def draw(request):
    return lambda n: KINDS[request.param](np.random.default_rng(0), n)


def gathered(*parts):
    found = Statistics(MANY_COLUMNS, with_sums=True)
    for part in parts:
        found.add(part)
    return found


def merged(left, right):
    left.merge(right)
    return left


def figures(found):
    return found.n_gaps, found.lowest, found.highest, found.median, found.mean_and_deviation()


def test_sums_are_exact(draw):
    fractions = list(map(Fraction, draw(500)))
    assert exact_sums(draw(500)) == (sum(fractions), sum(value**2 for value in fractions))


@pytest.mark.parametrize("n_values", [1, 2, 301, 1000])
def test_figures_of_a_column_with_its_gaps_filled(draw, n_values):
    values = draw(n_values)
    found = gathered(np.append(values, [np.nan] * 9))
    filled = [*values.tolist(), *[float(np.median(values))] * 9]
    assert figures(found)[:4] == (9, values.min(), values.max(), np.median(values))
    expected = statistics.mean(filled), statistics.pstdev(filled)
    assert found.mean_and_deviation() == pytest.approx(expected, rel=1e-15, abs=0)


def test_no_division_or_order_changes_a_bit(draw):
    values, random = draw(10 * FEWEST_VALUES), np.random.default_rng(1)
    values[::97] = np.nan
    whole = figures(gathered(values))
    for ordered in (np.sort(values), random.permutation(values)):
        parts = np.split(ordered, np.sort([0, *random.integers(len(values), size=7)]))
        assert figures(gathered(*parts)) == whole
        assert figures(reduce(merged, map(gathered, parts))) == whole


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"any size"}))
def test_the_median_of_many_distinct_values_is_near_the_middle(kind):
    values = KINDS[kind](np.random.default_rng(0), 200_000)
    median = gathered(values).median
    assert np.mean(values < median) <= 0.501
    assert np.mean(values > median) <= 0.501
