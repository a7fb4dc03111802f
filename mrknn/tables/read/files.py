"""Find and open files: on this machine, or wherever the `hadoop` command can reach."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, NamedTuple

import pyarrow as pa

from mrknn.errors import BackendError
from mrknn.hadoop_client import Client
from mrknn.tables.errors import TableError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET_SUFFIXES = (".parquet", ".pq")
URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
LOCAL_URI = "file://"


class File(NamedTuple):
    """A table file.

    Attributes
    ----------
    name : str
        What messages call it.
    location : str
        An absolute path, or a URI for Hadoop.
    shared : bool
        Whether it was given as a URI, so that every machine of a cluster can read it.
    """

    name: str
    location: str
    shared: bool = False

    @property
    def is_remote(self) -> bool:
        return URI.match(self.location) is not None

    @property
    def is_parquet(self) -> bool:
        return self.name.lower().endswith(PARQUET_SUFFIXES)


def find_files(patterns: Sequence[str]) -> list[File]:
    """Expand paths, folders and globs: in the order given, and by name within each."""
    files: dict[str, File] = {}
    for pattern in patterns:
        is_remote = URI.match(pattern) and not pattern.startswith(LOCAL_URI)
        sizes = _list_remote(pattern) if is_remote else _list_local(pattern)
        found = [
            file
            for file, size in sorted(sizes.items())
            # Hadoop and Spark leave markers and empty parts beside their output.
            if file.name == pattern or (size and PurePath(file.name).name[0] not in "._")
        ]
        if not found:
            raise TableError(f"{pattern}: no such file, or none with anything in it.")
        for file in found:
            if file.location in files:
                raise TableError(f"{file.name} is given twice, so its rows would count twice.")
            files[file.location] = file
    return list(files.values())


def _list_local(pattern: str) -> dict[File, int]:
    scheme = LOCAL_URI if pattern.startswith(LOCAL_URI) else ""
    path = os.path.expanduser(pattern.removeprefix(scheme))
    if path == "-" or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
        raise TableError(f"{pattern} is a pipe or a device. Tables are read twice: save it first.")
    paths = []
    for match in [path] if os.path.exists(path) else glob.glob(path, recursive=True):
        if not os.path.isdir(match):
            paths.append(match)
        elif "**" not in path:
            paths += [os.path.join(match, name) for name in os.listdir(match)]
    for path in filter(os.path.isdir, paths):
        if PurePath(path).name[0] not in "._":
            raise _nested(path)
    return {
        File(scheme + path, os.path.realpath(path), bool(scheme)): os.path.getsize(path)
        for path in filter(os.path.isfile, paths)
    }


def _list_remote(pattern: str) -> dict[File, int]:
    with _hadoop("-ls", pattern) as output:
        entries = [line.split(None, 7) for line in os.fsdecode(output.read()).splitlines()]
    sizes = {}
    for mode, _, _, _, size, _, _, uri in (entry for entry in entries if len(entry) == 8):
        if mode.startswith("-"):
            sizes[File(uri, uri, shared=True)] = int(size)
        elif mode.startswith("d") and PurePath(uri).name[0] not in "._":
            raise _nested(uri)
    return sizes


def _nested(folder: str) -> TableError:
    return TableError(f"{folder} is a folder inside a folder. Name the files, or use a glob.")


@contextmanager
def _hadoop(action: str, uri: str) -> Iterator[IO[bytes]]:
    """Yield the output of `hadoop fs`."""
    from mrjob.fs.hadoop import HadoopFilesystem

    try:
        with Client(tuple(HadoopFilesystem().get_hadoop_bin())).output("fs", action, uri) as output:
            yield output
    except BackendError as error:
        raise TableError(f"Reading {uri} needs the hadoop command. {error}") from None


@contextmanager
def open_bytes(file: File) -> Iterator[pa.NativeFile]:
    """Yield a stream of a file's decompressed bytes."""
    compression = COMPRESSIONS.get(PurePath(file.name).suffix.lower())
    if file.is_remote:
        with _hadoop("-cat", re.sub(r"[][*?{}\\]", r"\\\g<0>", file.location)) as output:
            yield pa.input_stream(output, compression)
    else:
        yield pa.input_stream(pa.OSFile(os.fsencode(file.location)), compression)
