"""What is asked of a file system. A call can take a second, so most take many files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, NamedTuple

COPIED_BYTES = 2**20


class Listed(NamedTuple):
    """A file and its size, or a folder, which has none."""

    uri: str
    size: int | None

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]


class Extent(NamedTuple):
    """Some bytes of a file of a known size, and the local file that is to have them."""

    uri: str
    size: int
    span: range
    copy: Path

    @property
    def is_whole(self) -> bool:
        return len(self.span) == self.size

    def fill(self, stream: IO[bytes]) -> None:
        """Write a stream's next bytes in their place. The rest of the copy takes no room."""
        self.copy.touch(0o600)
        with self.copy.open("r+b") as copy:
            copy.truncate(self.size)
            copy.seek(self.span.start)
            while n_left := self.span.stop - copy.tell():
                if not copy.write(stream.read(min(n_left, COPIED_BYTES))):
                    raise self.changed()

    def changed(self) -> OSError:
        return OSError(f"{self.uri} changed while it was being read.")


class FileSystem(ABC):
    """It pickles, so that tasks can use it. A fault raises an OSError."""

    @abstractmethod
    def list(self, patterns: Sequence[str], are_globs: bool = False) -> Sequence[Listed]:
        """Return the files that are named, and what the folders that are named hold, if any."""

    @abstractmethod
    def open(self, uri: str) -> AbstractContextManager[Any]:
        """Yield a stream of a file's bytes."""

    @abstractmethod
    def fetch(self, extents: Sequence[Extent]) -> None:
        """Copy parts of files to this machine."""

    @abstractmethod
    def make_folder(self, uri: str, is_private: bool = False) -> None:
        """Make a folder and its parents. Only its owner can enter a private one."""

    @abstractmethod
    def upload(self, paths: Sequence[Path], folder: str) -> None:
        """Copy files or folders into a folder. Each file appears whole, and replaces any other."""

    @abstractmethod
    def move(self, uris: Sequence[str], folder: str) -> None:
        """Move files into a folder."""

    @abstractmethod
    def remove(self, uris: Sequence[str]) -> None:
        """Delete whichever of some files and folders exist."""

    def download(self, files: Sequence[Listed], folder: Path) -> None:
        """Copy files into a local folder."""
        sizes = [(file, file.size or 0) for file in files]
        self.fetch([Extent(f.uri, size, range(size), folder / f.name) for f, size in sizes])
