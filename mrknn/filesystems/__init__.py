"""Files that a URI names. Start at `base`.

| Module | Its job |
|---|---|
| `arrow` | `s3://`, `gs://` and `file://`, through pyarrow |
| `hadoop` | Every other scheme, through the `hadoop` command |
| `writing` | A file that is written here, and then sent |
"""

import posixpath
import re
from collections.abc import Sequence

from mrknn.filesystems.base import FileSystem

__all__ = ["LOCAL_URI", "FileSystem", "find_file_system", "is_remote", "may_be_the_same"]
URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://([^/]*)(.*)", re.DOTALL)
LOCAL_URI = "file://"


def is_remote(location: str) -> bool:
    """Return whether a path or URI names something that is not this machine's to open."""
    return URI.match(location) is not None and not location.startswith(LOCAL_URI)


def may_be_the_same(first: str, second: str) -> bool:
    """Return whether two URIs may name one file. Only a bucket is sure to have a single name."""

    def key(uri: str) -> tuple[str, str]:
        match = URI.match(uri)
        assert match is not None
        bucket = match[1] if uri.startswith(("s3", "gs")) else ""
        return bucket, posixpath.normpath(f"/{match[2].lstrip('/')}")

    return key(first) == key(second)


def find_file_system(location: str, conf_paths: Sequence[str] | None = None) -> FileSystem:
    """Return the file system of a path or URI. `conf_paths` stand in for the usual mrjob.conf."""
    from mrknn.filesystems import arrow, hadoop

    if not is_remote(location):
        return arrow.LocalFileSystem()
    scheme, _, path = location.partition("://")
    if scheme in arrow.SCHEMES:
        return arrow.ObjectStore(scheme, path.partition("/")[0])
    return hadoop.HadoopFileSystem.configured(conf_paths)
