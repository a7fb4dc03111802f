"""Exact totals over groups of training rows, which stand in for the rows of a large tie.

A row of totals is `int64[width]`. Column 0 counts rows, and sum `s` takes the `n_limbs` columns
from `1 + s * n_limbs` on. A sum is a whole number of `2 ** exponent`, in digits of `LIMB_BITS`
bits, lowest first. Nothing is carried until it is read, so totals merge by plain addition, in any
order, and hold up to 2 ** 31 rows exactly.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, subroutine

LIMB_BITS = 32
LIMB_MASK = (1 << LIMB_BITS) - 1
FLOAT_BITS = 53
CHUNK_VALUES = 1 << 16


def _bit_range(amounts: NDArray[np.float64]) -> tuple[int, int]:
    """Return the place of the lowest set bit among some amounts, and one past the highest."""
    lows, highs = [], []
    for start in range(0, len(amounts), CHUNK_VALUES):
        chunk = amounts[start : start + CHUNK_VALUES]
        if not np.isfinite(chunk).all():
            raise ValueError("Only finite weights and targets can be summed.")
        fractions, tops = np.frexp(chunk[chunk != 0])
        if len(tops):
            digits = (np.abs(fractions) * 2.0**FLOAT_BITS).astype(np.int64)
            lows.append(int((tops + np.bitwise_count(~digits & digits - 1)).min()) - FLOAT_BITS)
            highs.append(int(tops.max()))
    return min(lows, default=0), max(highs, default=1)


class Terms(NamedTuple):
    """What each training row adds to a total.

    With codes, a row adds 1, or its first amount if there are amounts, to sum
    `output * n_codes + code` for each output. Without, it adds its amount `j` to sum `j`.
    """

    codes: NDArray[Any]  # (n_rows, n_outputs), uint8 or int32
    amounts: NDArray[np.float64]  # (n_rows, n_amounts)
    n_codes: int
    exponent: int
    n_limbs: int

    @classmethod
    def of(cls, codes: NDArray[Any], amounts: NDArray[Any], n_codes: int) -> "Terms":
        """Return terms whose sums are exact. Either array may have no columns."""
        codes = frozen(codes if codes.dtype == np.uint8 else codes.astype(np.int32, copy=False))
        amounts = frozen(amounts.astype(np.float64, copy=False))
        low, high = _bit_range(amounts.ravel())
        return cls(codes, amounts, int(n_codes), low, -((low - high) // LIMB_BITS))

    @property
    def width(self) -> int:
        """The length of a row of totals."""
        return 1 + (self.codes.shape[1] * self.n_codes or self.amounts.shape[1]) * self.n_limbs

    def take(self, ids: NDArray[np.integer] | slice) -> "Terms":
        """Return some rows' terms, whose totals can be added to those of the others."""
        return self._replace(codes=frozen(self.codes[ids]), amounts=frozen(self.amounts[ids]))

    def as_bytes(self) -> "Terms":
        """Return a view with each code as its bytes, so that one kernel serves either type."""
        codes = frozen(self.codes)[:, :, None].view(np.uint8)
        return Terms(codes, frozen(self.amounts), self.n_codes, self.exponent, self.n_limbs)


@inlined
def _code_of(codes: NDArray[Any], row: int, output: int) -> Any:
    if codes.ndim == 2:
        return np.int64(codes[row, output])
    code = np.int64(codes[np.uint64(row), output, 0])
    if codes.shape[2] > 1:
        for byte in range(1, 4):
            code |= np.int64(codes[row, output, byte]) << 8 * byte
    return code


@subroutine
def _add_amount(amount: float, exponent: int, totals: NDArray[np.int64], first: int) -> None:
    fraction, top = math.frexp(amount)
    digits, place = np.int64(abs(fraction) * (1 << FLOAT_BITS)), top - FLOAT_BITS - exponent
    digits, place = digits >> min(max(-place, 0), FLOAT_BITS), max(place, 0)
    sign, at, shift = -1 if amount < 0 else 1, first + place // LIMB_BITS, place % LIMB_BITS
    while digits:
        totals[at] += sign * ((digits & LIMB_MASK >> shift) << shift)
        digits, at, shift = digits >> LIMB_BITS - shift, at + 1, 0


@inlined
def add_signed(terms: Terms, row: int, totals: NDArray[np.int64], sign: int) -> None:
    """Add a training row to a row of totals, or with a `sign` of -1 take it out."""
    totals[0] += sign
    n_outputs, n_amounts = terms.codes.shape[1], terms.amounts.shape[1]
    if n_outputs == 1 and not n_amounts:
        totals[np.uint64(1 + _code_of(terms.codes, row, 0))] += sign
        return
    for term in range(n_outputs if n_outputs else n_amounts):
        number = term * terms.n_codes + _code_of(terms.codes, row, term) if n_outputs else term
        if n_amounts:
            amount = sign * terms.amounts[row, 0 if n_outputs else term]
            _add_amount(amount, terms.exponent, totals, 1 + number * terms.n_limbs)
        else:
            totals[1 + number] += sign


@inlined
def add_row(terms: Terms, row: int, totals: NDArray[np.int64]) -> None:
    """Add a training row to a row of totals."""
    add_signed(terms, row, totals, 1)


@subroutine
def _rounded(limbs: NDArray[np.int64], exponent: int) -> float:
    carry = 0
    for limb in limbs:
        carry = carry + limb >> LIMB_BITS
    sign = -1 if carry < 0 else 1
    carry = low = middle = high = dropped = top = 0
    value = 0.0
    for at in range(len(limbs) + 1):
        carry += sign * limbs[at] if at < len(limbs) else 0
        dropped, low, middle, high = dropped | low, middle, high, carry & LIMB_MASK
        carry >>= LIMB_BITS
        if high:
            # Both halves are exact, and the last half unit stands for every lower digit.
            upper, lower = high << 16 | middle >> 16, (middle & 0xFFFF) << LIMB_BITS | low
            value, top = upper * 2.0**48 + (lower + 0.5 * (dropped != 0)), at
    return sign * math.ldexp(value, exponent + (top - 2) * LIMB_BITS)


@inlined
def read_sum(terms: Terms, totals: NDArray[np.int64], number: int) -> float:
    """Return the float64 nearest to one of the sums in a row of totals."""
    first = 1 + number * terms.n_limbs
    if terms.n_limbs == 1 and terms.exponent == 0:
        return np.float64(totals[first])
    return _rounded(totals[first : first + terms.n_limbs], terms.exponent)
