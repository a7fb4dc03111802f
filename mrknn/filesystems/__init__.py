"""Files that a URI names. Start at `base`.

| Module | Its job |
|---|---|
| `arrow` | `s3://`, `gs://` and `file://`, through pyarrow |
| `hadoop` | Every other scheme, through the `hadoop` command |
| `writing` | A file that is written here, and then sent |
"""

import re
from collections.abc import Sequence

from mrknn.filesystems.base import FileSystem

URI = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
LOCAL_URI = "file://"


def is_remote(location: str) -> bool:
    """Return whether a path or URI names something that is not this machine's to open."""
    return URI.match(location) is not None and not location.startswith(LOCAL_URI)


def find_file_system(location: str, conf_paths: Sequence[str] | None = None) -> FileSystem:
    """Return the file system of a path or URI. `conf_paths` stand in for the usual mrjob.conf."""
    from mrknn.filesystems import arrow, hadoop

    if not is_remote(location):
        return arrow.LocalFileSystem()
    scheme, _, path = location.partition("://")
    if scheme in arrow.SCHEMES:
        return arrow.ObjectStore(scheme, path.partition("/")[0])
    return hadoop.HadoopFileSystem.configured(conf_paths)
