"""The index that filters in 8-bit integers. Start at `scan`; the proofs are in `squares` and `gaps`.

Rows lie in `cells`, which `filter` scores a `tile` at a time. `pca` sketches wide rows.
"""
