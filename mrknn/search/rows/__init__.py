"""Rows in the forms that kernels take: `dense`, `csr`, and the `sampling` of either."""
