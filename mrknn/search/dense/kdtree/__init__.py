"""A kd-tree: its `nodes`, and how to `build` it."""
