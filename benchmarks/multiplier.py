"""Measure the peak rate of the byte multiply that the scan is built on."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.timing import seconds_of
from mrknn.jit.llvm import INT32, splat
from mrknn.jit.simd import LANES
from mrknn.jit.targets import QUAD, TARGET

# Enough independent sums to hide the instruction's latency.
CHAINS = 12
STEPS = 20_000_000


@intrinsic
def _spin(_: Any, steps: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        seed = splat(builder, builder.trunc(values[0], INT32), LANES)
        sums = [
            cgutils.alloca_once_value(builder, builder.add(seed, ir.Constant(seed.type, chain)))
            for chain in range(CHAINS)
        ]
        with cgutils.for_range(builder, values[0]):
            for total in sums:
                value = builder.load(total)
                builder.store(TARGET.add_products(builder, value, value, seed), total)
        for total in sums:
            seed = builder.xor(seed, builder.load(total))
        return builder.extract_element(seed, INT32(0))

    return numba.int32(numba.intp), emit


def peak_products_per_second() -> float:
    """Return how many pairs of bytes one core can multiply and add, with nothing to load."""
    spin = numba.njit(lambda steps: _spin(steps))
    return STEPS * CHAINS * LANES * QUAD / min(seconds_of(lambda: spin(STEPS)) for _ in range(6))
