"""The index that filters in 8-bit integers. Start at `scan`; the proof is in `bounds`.

Rows lie in `cells`, which `filter` scores a `tile` at a time. `pca` sketches wide rows.
"""
