"""Partitions on disk, opened by memory map. Start at `source`.

`building` writes them, as `plain` values in the checked `sections` of data files. A `folder` holds
those files and the manifest that lists them, and may be `remote`. Rows may have `names`.
"""
