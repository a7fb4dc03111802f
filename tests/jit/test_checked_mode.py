"""Under NUMBA_BOUNDSCHECK=1, a vector that leaves its array is an error."""

import os
import subprocess
import sys

from tests.conftest import ROOT

SCRIPT = """
import numba, numpy as np
from mrknn.jit.compiling import OPTIONS, inlined
from mrknn.jit.simd import LANES, broadcast, lane_sum, load, load_first, prefetch, store, transpose

@inlined
def touch(operation, array, offset, count):
    if operation == 0:
        return lane_sum(load(array, offset))
    if operation == 1:
        return lane_sum(load_first(array, offset, count))
    if operation == 2:
        store(array, offset, broadcast(1.0))
    if operation == 3:
        transpose(array, offset)
    prefetch(array, offset)
    return 0.0

run = numba.njit(**OPTIONS)(lambda *arguments: touch(*arguments))
# The margins make an overrun that goes unnoticed harmless.
array = np.zeros((3, 20, 20))[1]

def accepted(operation, count=0):
    offsets = []
    for offset in range(-2, array.size + 2):
        try:
            run(operation, array, offset, count)
            offsets.append(offset)
        except IndexError:
            pass
    return offsets

def fitting(count):
    return list(range(array.size - count + 1))

assert accepted(0) == accepted(2) == accepted(1, 1000) == fitting(LANES)
assert accepted(1, 3) == fitting(3)
assert accepted(3) == fitting(LANES * LANES)
assert accepted(1, 0) == accepted(1, -5) == accepted(4) == list(range(-2, array.size + 2))
"""


def test_each_load_and_store_is_checked_to_the_element():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, cwd=ROOT, check=True)
