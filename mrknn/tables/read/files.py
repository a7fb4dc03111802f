"""Find files: on this machine, or wherever a URI names."""

import atexit
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import IO, NamedTuple
from urllib.parse import unquote

from mrknn.errors import BackendError
from mrknn.filesystems import LOCAL_URI, FileSystem, find_file_system, is_remote
from mrknn.tables.errors import TableError

PARQUET_SUFFIXES = (".parquet", ".pq")
PARTITION = re.compile(r"([^=]+)=(.*)")
PARTITION_GAP = "__HIVE_DEFAULT_PARTITION__"
# In these tables' folders, a log says which files still count.
TABLE_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
TABLE_LOGS |= {
    "../metadata/*.metadata.json": "an Iceberg",
    "metadata/*.metadata.json": "an Iceberg",
}


class File(NamedTuple):
    """A table file.

    Attributes
    ----------
    name : str
        What messages call it.
    location : str
        An absolute path, or a URI.
    shared : bool
        Whether it was given as a URI, so that every machine of a cluster can read it.
    size : int
        Its bytes when it was found.
    system : FileSystem or None
        What holds it, if it is remote.
    row_groups : tuple of int or None
        Those to be read, if it is a Parquet file of which only a part is wanted.
    """

    name: str
    location: str
    shared: bool = False
    size: int = 0
    system: FileSystem | None = None
    row_groups: tuple[int, ...] | None = None

    @property
    def is_remote(self) -> bool:
        return self.system is not None

    @property
    def is_parquet(self) -> bool:
        return self.name.lower().endswith(PARQUET_SUFFIXES)

    @property
    def partitions(self) -> dict[str, str]:
        """The columns and values that folders such as `origin=EWR` give to all its rows."""
        matches = map(PARTITION.fullmatch, self.name.split("/")[:-1])
        return {unquote(m[1]): unquote(m[2].replace(PARTITION_GAP, "")) for m in matches if m}


def find_files(patterns: Sequence[str], conf_paths: Sequence[str] | None = None) -> list[File]:
    """Expand paths, folders and globs: in the order given, and by name within each.

    `conf_paths` stand in for mrjob.conf, which may name the `hadoop` command.
    """
    files: dict[str, File] = {}
    for pattern in patterns:
        sizes = _list_remote(pattern, conf_paths) if is_remote(pattern) else _list_local(pattern)
        # Hadoop and Spark leave markers and empty parts beside their output.
        found = [
            file._replace(size=size)
            for file, size in sorted(sizes.items())
            if file.name == pattern or (size and not _is_hidden(file.name, pattern))
        ]
        if not found:
            raise TableError(f"{pattern}: no such file, or none with anything in it.")
        for file in found:
            if file.location in files:
                raise TableError(f"{file.name} is given twice, so its rows would count twice.")
            files[file.location] = file
    return list(files.values())


def _is_hidden(path: str, pattern: str) -> bool:
    """Return whether a file, or a folder of it that the pattern does not name, is set aside."""
    named = os.path.expanduser(pattern).split("/")
    *folders, name = path.split("/")
    folders = [part for part in folders if part not in named and not PARTITION.fullmatch(part)]
    return any(part.startswith((".", "_")) for part in [*folders, name])


def _list_local(pattern: str) -> dict[File, int]:
    scheme = LOCAL_URI if pattern.startswith(LOCAL_URI) else ""
    path = os.path.expanduser(pattern.removeprefix(scheme))
    if Path(path).is_char_device() or (path == "-" and sys.stdin.isatty()):
        raise TableError(f"{pattern} is a terminal or a device. Name a file, or pipe a table in.")
    if path == "-" or Path(path).is_fifo():
        copy = _saved(sys.stdin.buffer if path == "-" else (path, os.stat(path).st_ino))
        return {File("standard input" if path == "-" else pattern, copy): os.path.getsize(copy)}
    paths = []
    for match in [path] if os.path.exists(path) else glob.glob(path, recursive=True):
        if not os.path.isdir(match):
            paths.append(match)
        elif "**" not in path:
            paths += _list_folder(match)
    for folder in {os.path.dirname(path) for path in paths}:
        _refuse_logged_table(folder)
    return {
        File(scheme + path, os.path.realpath(path), bool(scheme)): os.path.getsize(path)
        for path in filter(os.path.isfile, paths)
    }


def _list_folder(folder: str) -> Iterator[str]:
    _refuse_logged_table(folder)
    for entry in os.scandir(folder):
        if not entry.is_dir():
            yield entry.path
        elif _is_partition(entry.path):
            yield from _list_folder(entry.path)


def _refuse_logged_table(folder: str) -> None:
    root = PurePath(os.path.abspath(folder))
    while PARTITION.fullmatch(root.name):
        root = root.parent
    for log, what in TABLE_LOGS.items():
        if (root.name == "data" or not log.startswith("..")) and glob.glob(log, root_dir=root):
            raise _logged_table(str(root), what)


def _logged_table(folder: str, what: str) -> TableError:
    return TableError(
        f"{folder} is {what} table, whose files also hold rows that were deleted. Export its "
        "current rows as Parquet."
    )


def _is_partition(folder: str) -> bool:
    """Return whether a folder inside a folder is part of the table, or else is set aside."""
    name = PurePath(folder).name
    if name in TABLE_LOGS:
        raise _logged_table(folder.removesuffix(name), TABLE_LOGS[name])
    if not PARTITION.fullmatch(name) and name[0] not in "._":
        raise TableError(f"{folder} is a folder inside a folder. Name the files, or use a glob.")
    return PARTITION.fullmatch(name) is not None and name[0] != "."


@cache
def _saved(pipe: IO[bytes] | tuple[str, int]) -> str:
    """Return the path of a copy of a stream or a named pipe, since tables are read twice."""
    descriptor, path = tempfile.mkstemp(prefix="mrknn-")
    atexit.register(os.remove, path)
    with open(descriptor, "wb") as copy:
        if isinstance(pipe, tuple):
            with open(pipe[0], "rb") as stream:
                shutil.copyfileobj(stream, copy)
        else:
            shutil.copyfileobj(pipe, copy)
    return path


def _list_remote(pattern: str, conf_paths: Sequence[str] | None) -> dict[File, int]:
    system, sizes = find_file_system(pattern, conf_paths), {}
    try:
        found = system.list([pattern], are_globs=True)
        while found:
            for uri, size in found:
                if size is not None:
                    sizes[File(uri, uri, shared=True, system=system)] = size
            found = system.list([uri for uri, size in found if size is None and _is_partition(uri)])
    except OSError as error:
        raise TableError(f"{pattern} cannot be listed: {error}") from None
    except BackendError as error:
        raise TableError(f"Reading {pattern} needs the hadoop command. {error}") from None
    return sizes
