"""Indexes for dense rows under a formula. Start at `choice`, which picks one from a sample.

`direct` and `quantised` both rest on a `kdtree`. `distinct` wraps either, if `duplicates` are many.
`routing` says which parts of a larger set of rows a query need search.
"""
