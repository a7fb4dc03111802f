"""Data files: runs of arrays, each with a checksum that is verified when it is first read."""

import mmap
import os
import tempfile
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import CACHE_LINE
from mrknn.sources.stored.plain import from_json, to_json

WRITTEN_BYTES = 2**24
# What a worker process has verified. It opens a model anew for each task.
_verified_by_worker: dict[tuple[int, ...], set[int]] = {}


class DamagedModelError(ValueError):
    """A file of a stored model is missing, cut short or altered."""


class Section(NamedTuple):
    """A value, as JSON whose arrays lie in some bytes of a file."""

    file: str
    start: int
    stop: int
    checksum: int
    value: Any


class Writer:
    """Appends values to a data file."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.stream, self.name = stream, name

    @classmethod
    def temporary(cls, folder: Path | None = None) -> Self:
        """Return a writer to a file with no name, which nothing can change or leave behind."""
        return cls(tempfile.TemporaryFile(dir=folder), "a temporary file")

    def put(self, value: Any) -> Section:
        """Write a plain value, or raise `NotPlainError` having written nothing."""
        arrays: list[NDArray[Any]] = []
        start = stop = self.stream.tell()

        def place(array: NDArray[Any]) -> int:
            nonlocal stop
            arrays.append(array)
            offset, stop = stop, stop + array.nbytes + -array.nbytes % CACHE_LINE
            return offset

        described, checksum = to_json(value, place), 0
        for array in map(np.atleast_1d, arrays):
            step = max(WRITTEN_BYTES * len(array) // max(array.nbytes, 1), 1)
            for first in range(0, len(array), step):
                part = np.ascontiguousarray(array[first : first + step]).reshape(-1).view(np.uint8)
                checksum = self._write(part.data, checksum)
            checksum = self._write(bytes(-array.nbytes % CACHE_LINE), checksum)
        # An empty file cannot be mapped.
        checksum = self._write(bytes(CACHE_LINE), checksum)
        return Section(self.name, start, stop + CACHE_LINE, checksum, described)

    def _write(self, octets: Any, checksum: int) -> int:
        self.stream.write(octets)
        return zlib.crc32(octets, checksum)

    def open(self) -> "DataFile":
        """Finish writing, and return the file for reading."""
        self.stream.flush()
        return DataFile(self.stream, self.name, self.stream.tell())


class DataFile:
    """An open data file. It keeps its contents if it is deleted or replaced."""

    def __init__(self, stream: IO[bytes], name: str, size: int, is_lent: bool = False) -> None:
        self._stream, self.name, self._size, self._is_lent = stream, name, size, is_lent
        self._stamp: tuple[int, ...] = ()
        self._look()
        self._memory = mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ)

    @classmethod
    def open(cls, path: Path | str, size: int, name: str = "") -> Self:
        """Open a file that should have a size. With a `name`, it is another process's."""
        try:
            stream = open(path, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            raise DamagedModelError(
                f"{name or path} is missing, so the model cannot be used."
            ) from None
        return cls(stream, name or str(path), size, bool(name))

    def __del__(self) -> None:
        self._stream.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Let another process of this machine share the pages. It needs Linux."""
        return DataFile.open, (
            f"/proc/{os.getpid()}/fd/{self._stream.fileno()}",
            self._size,
            self.name,
        )

    def _look(self) -> None:
        """Check the size, and forget what was verified if the file has been written to."""
        status = os.fstat(self._stream.fileno())
        # Reading a map past the end of its file would kill the process.
        if status.st_size != self._size:
            raise DamagedModelError(
                f"{self.name} has {status.st_size:,} bytes, but was saved with {self._size:,}."
            )
        if (stamp := (status.st_dev, status.st_ino, status.st_mtime_ns)) != self._stamp:
            self._verified = (
                _verified_by_worker.setdefault(stamp, set()) if self._is_lent else set()
            )
            self._stamp = stamp

    def verify(self, section: Section) -> None:
        """Raise `DamagedModelError` unless a section has the bytes that were written."""
        self._look()
        if section.start not in (verified := self._verified):
            if (
                zlib.crc32(memoryview(self._memory)[section.start : section.stop])
                != section.checksum
            ):
                raise DamagedModelError(f"{self.name} has been altered since it was saved.")
            verified.add(section.start)

    def get(self, section: Section) -> Any:
        """Return a section's value, whose arrays are read-only views of the file."""
        self.verify(section)
        return from_json(section.value, self._memory)
