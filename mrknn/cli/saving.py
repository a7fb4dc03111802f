"""Write files whole or not at all, and never over an input."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from mrknn.filesystems import LOCAL_URI, find_file_system, is_remote, may_be_the_same
from mrknn.filesystems.writing import uploaded
from mrknn.tables.read.files import File

# As many as Linux follows.
MOST_LINKS = 40


def check_outputs(paths: Iterable[str | None], inputs: list[File]) -> None:
    """Raise ValueError if writing to these paths would lose a file or cannot work."""
    seen = set()
    for path in paths:
        if path is None or path == "-":
            continue
        path = path.removeprefix(LOCAL_URI)
        if os.path.realpath(path) in seen:
            raise ValueError(f"{path} is named for two outputs.")
        seen.add(os.path.realpath(path))
        if is_remote(path):
            if any(file.is_remote and may_be_the_same(path, file.location) for file in inputs):
                raise ValueError(f"{path} is one of the input files, so it will not be replaced.")
            continue
        if os.path.isdir(path):
            raise ValueError(f"Cannot write {path}: it is a folder.")
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise ValueError(f"Cannot write {path}: there is no folder {folder}.")
        for file in inputs if os.path.exists(path) else []:
            if not file.is_remote and os.path.samefile(path, file.location):
                raise ValueError(f"{path} is one of the input files, so it will not be replaced.")


def _descriptor_of(path: str) -> int | None:
    """Return the open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_standard_output(path: str) -> bool:
    """Whether what is saved to `path` would be mixed with what is printed."""
    return path == "-" or _descriptor_of(path) == 1


@contextmanager
def saved(path: str, conf_paths: list[str] | None = None) -> Iterator[IO[bytes]]:
    """Yield a stream that replaces `path` if the block ends well. "-" is standard output."""
    if path == "-":
        yield sys.stdout.buffer
        return
    if is_remote(path):
        with uploaded(find_file_system(path, conf_paths), path) as remote:
            yield remote
        return
    path = path.removeprefix(LOCAL_URI)
    # Opened again by its name, a file that the shell is appending to would be emptied.
    if os.path.exists(path) and (descriptor := _descriptor_of(path)) is not None:
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            yield device
        return
    target = Path(path).resolve()
    draft = target.with_name(f".mrknn-{secrets.token_hex(8)}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with open(draft, "wb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
