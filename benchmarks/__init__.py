"""Speed and memory targets. Run each module with `python -m benchmarks.<name>`."""

import os

# These would hold the peers' BLAS to another CPU's kernels.
for _variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(_variable, None)
# `--avx2` starts a benchmark again with this set.
HELD_TO_AVX2 = "MRKNN_BENCHMARK_AVX2" in os.environ
if HELD_TO_AVX2:
    os.environ["OPENBLAS_CORETYPE"] = "Haswell"
