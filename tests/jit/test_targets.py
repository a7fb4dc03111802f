"""The kernels give the same bits when Numba compiles for other CPUs."""

import os
import pickle
import subprocess
import sys

import pytest

from mrknn.jit.targets import cpu_has
from mrknn.search import Metric, Workers
from mrknn.search.dense.quantised.scan import QuantisedIndex
from tests.conftest import ROOT
from tests.search.data import draw

AVX2 = "+avx,+avx2,+fma"
TARGETS = {
    "generic": ("generic", ""),
    "avx2": ("haswell", AVX2),
    "avxvnni": ("haswell", AVX2 + ",+avxvnni"),
    "avx512": ("skylake-avx512", AVX2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl"),
}
SCRIPT = """
import pickle, sys
import numpy as np
from mrknn.search import Workers
from tests import reference
from tests.search.metrics import test_powers, test_ratios
from tests.search.special import test_bits
from tests.search.data import KINDS, draw
from tests.search.dense.test_indexes import QuantisedIndex, TreeIndex, assert_same, search
from tests.search.dense import test_norms
from tests.search.dense.test_pca import mixed

for kind in KINDS:
    for n_rows, n_features, k in (4000, 3, 10), (2000, 70, 40):
        rows, queries = (points.astype(float) for points in draw(kind, 0, n_rows, n_features))
        expected = reference.neighbors(rows, queries, k)
        for index_type in QuantisedIndex, TreeIndex:
            assert_same(search(index_type, rows, queries, k), expected)

rows, queries = np.split(mixed(4, n_features=220), [4950])
assert_same(search(QuantisedIndex, rows, queries, 5), reference.neighbors(rows, queries, 5))

test_norms.test_the_largest_sums_of_products(200)
if sys.argv[1] in ("generic", "avx2"):
    test_norms.test_neighbours_that_overshoot_the_window("manhattan", 9)
if sys.argv[1] == "avx2":
    test_norms.test_neighbours_that_overshoot_the_window("chebyshev", 9)
    test_norms.test_16_bit_codes("sorted")
test_powers.test_the_relative_error_is_below_a_ten_millionth(1.5)
test_bits.test_distances_are_scipys("dice", 1500, 33, 7)
test_ratios.test_distances_follow_their_definitions(37, 130)

index, rows, queries = pickle.load(sys.stdin.buffer)
assert_same(index.search(queries, 5, Workers()), reference.neighbors(rows, queries, 5))
"""


@pytest.mark.parametrize("target", TARGETS)
def test_another_cpu_finds_the_same_neighbours_and_can_use_our_index(target):
    name, features = TARGETS[target]
    if not all(cpu_has(feature[1:]) for feature in features.split(",") if feature):
        pytest.skip(f"this CPU cannot run {target} code")
    rows, queries = draw("gaussian", 0, 3000, 20)
    with Workers() as workers:
        index = QuantisedIndex(rows, Metric(), workers)
    subprocess.run(
        [sys.executable, "-c", SCRIPT, target],
        input=pickle.dumps((index, rows, queries)),
        env=os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features},
        cwd=ROOT,
        check=True,
    )
