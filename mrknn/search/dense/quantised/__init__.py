"""The index that filters in bytes. Start at `scan`; the proofs begin at `bounds`.

Rows lie in `cells`, which `filter` scores a `tile` at a time. `pca` sketches wide rows.
`join` searches the rows for themselves.
"""
