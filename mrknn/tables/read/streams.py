"""Open a file's bytes, whatever holds or compresses them."""

import codecs
import io
import lzma
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import pyarrow as pa

from mrknn.tables.errors import TableError, counted, listed, quoted
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import MOST_ROW_BYTES

# Each one's suffix and signature.
COMPRESSIONS = {
    "gzip": (".gz", rb"\x1f\x8b"),
    "bz2": (".bz2", rb"BZh\d(1AY|\x17rE)"),
    "zstd": (".zst", rb"\x28\xb5\x2f\xfd"),
    "xz": (".xz", rb"\xfd7zXZ"),
    "zip": (".zip", rb"PK\x03\x04"),
}
# Decompressing a whole block, only to look at it, would take a tenth of a small job.
PEEK_BYTES = 2**18
PEEK_LINES = 1000
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


@contextmanager
def open_bytes(file: File) -> Iterator[pa.NativeFile]:
    """Yield a stream of a file's decompressed bytes."""
    with ExitStack() as stack:
        stream: Any
        if file.system:
            stream = stack.enter_context(file.system.open(file.location))
            suffix = PurePath(file.name).suffix
            found = (name for name, (end, _) in COMPRESSIONS.items() if end == suffix.lower())
        else:
            stream = pa.OSFile(os.fsencode(file.location))
            start = stream.read_at(8, 0)
            stream.seek(0)
            found = (name for name, (_, mark) in COMPRESSIONS.items() if re.match(mark, start))
        compression = next(found, None)
        if compression == "xz":
            yield pa.PythonFile(stack.enter_context(lzma.open(stream)), "r")
        elif compression == "zip":
            with _copy(stream) if file.is_remote else open(file.location, "rb") as archive:
                yield _only_member(file, archive)
        else:
            yield pa.input_stream(stream, compression)


def _only_member(file: File, stream: IO[bytes]) -> pa.NativeFile:
    """Open the one file in a zip archive, or the archive itself if it is a workbook."""
    if not zipfile.is_zipfile(stream):
        raise TableError(f"{file.name} is a workbook or a zip archive that is cut short.")
    archive = zipfile.ZipFile(stream)
    if WORKBOOK_PARTS.intersection(archive.namelist()):
        stream.seek(0)
        return pa.input_stream(stream, None)
    names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
    if len(names) != 1:
        raise TableError(
            f"{file.name} is a zip archive of {counted(len(names), 'file')}: "
            f"{listed(list(map(quoted, names)), 4)}. Unpack it, and name the tables."
        )
    return pa.PythonFile(archive.open(names[0]), "r")


@contextmanager
def _copy(stream: Any) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


@contextmanager
def open_seekable(file: File) -> Iterator[Any]:
    """Yield a file's bytes for a reader that starts at their end, which a pipe cannot do."""
    with open_bytes(file) as stream:
        if not isinstance(stream, pa.PythonFile) and stream.seekable():
            yield stream
        else:
            with _copy(stream) as copy:
                yield copy


class Peeked(NamedTuple):
    """A file and its first bytes, which may be all of them."""

    file: File
    start: bytes
    is_whole: bool = False

    @classmethod
    def at(cls, file: File, n_skipped: int = 0) -> "Peeked":
        """Read plenty of lines past the skipped ones, or as many bytes as hold any one row."""
        with open_bytes(file) as stream:
            start = stream.read(size := PEEK_BYTES)
            if len(start) == size and start.count(b"\n") < n_skipped + PEEK_LINES:
                start += stream.read((size := MOST_ROW_BYTES) - PEEK_BYTES)
            return cls(file, start, len(start) < size)

    def first_lines(self, encoding: str) -> Iterator[str]:
        """Yield the whole lines among the first bytes. Raises UnicodeError."""
        opening = codecs.getincrementaldecoder(encoding)().decode(self.start[:100])
        if opening.count("\0") > len(opening) // 3:
            raise UnicodeError
        # The bytes may end inside a character. Whoever reads on checks the encoding.
        text = io.TextIOWrapper(io.BytesIO(self.start), encoding, errors="replace")
        yield text.readline().removeprefix("\ufeff")
        yield from (line for line in text if self.is_whole or line.endswith("\n"))
