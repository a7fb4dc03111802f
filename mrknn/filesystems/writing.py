"""Write a remote file whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mrknn.filesystems.base import FileSystem


@contextmanager
def uploaded(system: FileSystem, uri: str) -> Iterator[IO[bytes]]:
    """Yield a stream that replaces the file at `uri` if the block ends well."""
    folder, _, name = uri.rpartition("/")
    if not name or any(listed.name != name for listed in system.list([uri])):
        raise ValueError(f"Cannot write {uri}: it is a folder.")
    with tempfile.TemporaryDirectory(prefix="mrknn-") as drafts:
        with (draft := Path(drafts, name)).open("wb") as stream:
            yield stream
        system.make_folder(f"{folder}/")
        system.upload([draft], folder)
