"""Totals are exact, so a sum is read as the float nearest to it."""

import math
from fractions import Fraction

import numba
import numpy as np
import pytest

from mrknn.search.topk.totals import Terms, add_row, read_sum

AMOUNTS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "whole": lambda rng, shape: rng.integers(-3, 9, shape),
    "all sizes": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.uniform(-320, 290, shape),
    "cancelling": lambda rng, shape: rng.choice([1e30, -1e30, 1, -(2.0**-53), 2.0**-200], shape),
    "subnormal": lambda rng, shape: rng.integers(-9, 9, shape) * 5e-324,
    "zero": lambda rng, shape: np.zeros(shape),
}


@numba.njit
def add_all(terms, totals):
    for row in range(len(terms.amounts)):
        add_row(terms, row, totals)


@numba.njit
def read_one(terms, totals, number):
    return read_sum(terms, totals, number)


def totals_of(terms):
    totals = np.zeros(terms.width, np.int64)
    add_all(terms, totals)
    return totals


@pytest.mark.parametrize("kind", AMOUNTS)
def test_sums_are_correctly_rounded_under_any_split(kind):
    for seed in range(30):
        amounts = AMOUNTS[kind](np.random.default_rng(seed), (seed + 2, 3))
        terms = Terms.of(np.empty((len(amounts), 0), np.uint8), amounts, 0)
        totals = totals_of(terms.take(slice(0, None, 2))) + totals_of(terms.take(slice(1, None, 2)))
        assert totals[0] == len(amounts)
        assert [read_one(terms, totals, j) for j in range(3)] == list(map(math.fsum, amounts.T))


def test_the_most_rows_do_not_overflow():
    amounts = np.array([[1 - 2.0**-53, 2.0**-53 - 1]])
    terms = Terms.of(np.empty((1, 0), np.uint8), amounts, 0)
    found = [read_one(terms, totals_of(terms) * 2**31, j) for j in range(2)]
    assert found == [Fraction(amount) * 2**31 for amount in amounts[0]]


@pytest.mark.parametrize("n_amounts", [0, 1])
@pytest.mark.parametrize(("n_codes", "dtype"), [(3, np.uint8), (300, np.int32)])
def test_codes_choose_a_sum_for_each_output(n_codes, dtype, n_amounts):
    rng = np.random.default_rng(0)
    codes, amounts = rng.integers(n_codes, size=(500, 2), dtype=dtype), rng.random((500, n_amounts))
    terms = Terms.of(codes, amounts, n_codes).as_bytes()
    totals, weights = totals_of(terms), amounts[:, 0] if n_amounts else np.ones(500)
    for output, code in np.ndindex(2, n_codes):
        expected = math.fsum(weights[codes[:, output] == code])
        assert read_one(terms, totals, output * n_codes + code) == expected
