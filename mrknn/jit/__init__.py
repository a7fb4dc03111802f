"""Compile and run kernels. Nothing here knows of neighbours.

Start at `compiling`, whose decorators rest on `linking` and `cache`, which names its files by
`fingerprint` and keeps them in `folders`. `simd` gives kernels vectors, built from `llvm` for the
CPU in `targets`. `workers` runs kernels on the threads of a `pool`.
"""
