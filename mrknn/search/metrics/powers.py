"""Fractional powers of whole vectors, close enough to filter rows by. They decide no result."""

import math
from typing import Any, NamedTuple

import numpy as np

from mrknn.jit.compiling import inlined
from mrknn.jit.simd import broadcast, maximum, minimum, not_above, reinterpret, select
from mrknn.search.metrics.formulas import gap_of

# Up to this power the relative error is below 1e-7, which a shortlist's `KEY_SLACK` covers.
LARGEST_ROUGH_POWER = 1000
SMALLEST_NORMAL = 2.3e-308
MANTISSA_BITS = 52
BIAS = 1023
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Added to this, a number is rounded to a whole one, which is then in the sum's lowest bits.
SHIFTER = 1.5 * 2.0**MANTISSA_BITS
SHIFTER_BITS = int(np.float64(SHIFTER).view(np.int64))
# Taylor series, highest term first: of log2((1 + s) / (1 - s)) / s in s squared, and of 2 ** x.
LOG_TERMS = tuple(2 / math.log(2) / n for n in range(11, 0, -2))
EXP_TERMS = tuple(math.log(2) ** n / math.factorial(n) for n in range(7, -1, -1))


@inlined
def _polynomial(terms: tuple[float, ...], values: Any) -> Any:
    total = broadcast(terms[0])
    for at in range(1, len(terms)):
        total = total * values + terms[at]
    return total


@inlined
def rough_power(sizes: Any, p: float) -> Any:
    """Return about `sizes ** p`, held within 2 ** ±1000. Sizes that have underflowed give zero."""
    bits = reinterpret(sizes, np.int64) + ((BIAS << MANTISSA_BITS) - ROOT_HALF_BITS)
    exponent = reinterpret((bits >> MANTISSA_BITS) + SHIFTER_BITS, np.float64) - (SHIFTER + BIAS)
    # Between the roots of a half and of two.
    mantissa = reinterpret((bits & (1 << MANTISSA_BITS) - 1) + ROOT_HALF_BITS, np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    logarithm = (exponent + ratio * _polynomial(LOG_TERMS, ratio * ratio)) * p
    logarithm = minimum(maximum(logarithm, -1000.0), 1000.0)
    whole = logarithm + (SHIFTER + BIAS)
    scale = reinterpret(reinterpret(whole, np.int64) * (1 << MANTISSA_BITS), np.float64)
    powers = scale * _polynomial(EXP_TERMS, logarithm - (whole - (SHIFTER + BIAS)))
    return select(not_above(sizes, SMALLEST_NORMAL), broadcast(0.0), powers)


class RoughMinkowski(NamedTuple):
    """Stands in for `Minkowski` where vectors of rows are filtered."""

    p: float
    scales: Any

    def accumulate(self, total: Any, value: Any, coordinate: float, feature: int) -> Any:
        return total + rough_power(gap_of(self.scales, value, coordinate, feature), self.p)
