"""Object stores and this machine's disk, through pyarrow's file systems."""

import os
import posixpath
import secrets
import shutil
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow.fs as arrow

from mrknn.filesystems.base import COPIED_BYTES, Extent, FileSystem, Listed

SCHEMES = ("s3", "gs")
# S3 cannot rename a larger object.
MOST_MOVED_BYTES = 5 * 10**9


def _path(uri: str) -> str:
    return uri.split("://", 1)[-1].rstrip("/")


class ArrowFileSystem(FileSystem):
    """One of pyarrow's."""

    @property
    @abstractmethod
    def _own(self) -> Any:
        """pyarrow's object."""

    def _inside(self, info: Any) -> Any:
        is_folder = info.type == arrow.FileType.Directory
        return self._own.get_file_info(arrow.FileSelector(info.path)) if is_folder else []

    def _matches(self, path: str, is_glob: bool) -> Iterator[Any]:
        if not (is_glob and any(mark in path for mark in "*?[")):
            yield self._own.get_file_info(path)
            return
        folder, name = posixpath.split(path)
        for parent in self._matches(folder, True):
            yield from (info for info in self._inside(parent) if fnmatchcase(info.base_name, name))

    def list(self, patterns: Sequence[str], are_globs: bool = False) -> Sequence[Listed]:
        return [
            Listed("".join(pattern.rpartition("://")[:2]) + info.path, info.size)
            for pattern in patterns
            for match in self._matches(_path(pattern), are_globs)
            for info in ([match] if match.is_file else self._inside(match))
        ]

    def open(self, uri: str) -> Any:
        return self._own.open_input_file(_path(uri))

    def fetch(self, extents: Sequence[Extent]) -> None:
        for extent in extents:
            with self.open(extent.uri) as stream:
                if stream.size() != extent.size:
                    raise extent.changed()
                stream.seek(extent.span.start)
                extent.fill(stream)

    def upload(self, paths: Sequence[Path], folder: str) -> None:
        for path in paths:
            if path.is_dir():
                self.make_folder(inner := f"{folder}/{path.name}")
                self.upload(sorted(path.iterdir()), inner)
                continue
            draft = target = f"{_path(folder)}/{path.name}"
            if path.stat().st_size < MOST_MOVED_BYTES:
                draft = f"{_path(folder)}/.mrknn-{secrets.token_hex(8)}"
            try:
                with path.open("rb") as stream, self._own.open_output_stream(draft, None) as copy:
                    shutil.copyfileobj(stream, copy, COPIED_BYTES)
                if draft != target:
                    self._own.move(draft, target)
            except BaseException:
                # Closing the stream has stored whatever was sent.
                with suppress(OSError):
                    self._own.delete_file(draft)
                raise

    def move(self, uris: Sequence[str], folder: str) -> None:
        for path in map(_path, uris):
            self._own.move(path, f"{_path(folder)}/{posixpath.basename(path)}")

    def remove(self, uris: Sequence[str]) -> None:
        for info in self._own.get_file_info([_path(uri) for uri in uris]):
            if info.type != arrow.FileType.NotFound:
                (self._own.delete_file if info.is_file else self._own.delete_dir)(info.path)


@dataclass(frozen=True)
class LocalFileSystem(ArrowFileSystem):
    """This machine's files, which may be a folder that every host of a cluster mounts."""

    @property
    def _own(self) -> Any:
        return arrow.LocalFileSystem()

    def make_folder(self, uri: str, is_private: bool = False) -> None:
        os.makedirs(_path(uri), exist_ok=True)
        if is_private:
            os.chmod(_path(uri), 0o700)


@cache
def _connect(scheme: str, bucket: str, endpoint: str | None) -> Any:
    if scheme == "s3" and endpoint:
        region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
        return arrow.S3FileSystem(endpoint_override=endpoint, region=region)
    return arrow.FileSystem.from_uri(f"{scheme}://{bucket}")[0]


@dataclass(frozen=True)
class ObjectStore(ArrowFileSystem):
    """A bucket, reached with the credentials that its vendor's tools would find."""

    scheme: str
    bucket: str

    @property
    def _own(self) -> Any:
        endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
        return _connect(self.scheme, self.bucket, endpoint)

    def make_folder(self, uri: str, is_private: bool = False) -> None:
        """A bucket has no folders to make, and its own policy says who may read it."""
