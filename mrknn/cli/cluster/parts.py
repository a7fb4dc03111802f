"""What the task that answers a split writes, and how such parts become the output."""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from mrknn.backends.engine import Answer
from mrknn.cli.answering import Answering, Batches
from mrknn.cli.cluster.surveying import Counted
from mrknn.cli.output.tally import Tally
from mrknn.errors import CoverageError
from mrknn.filesystems import FileSystem
from mrknn.filesystems.base import Listed
from mrknn.sources.stored.names import RowNames
from mrknn.tables.errors import TableError
from mrknn.tables.schema.parsing import Chunk

# Hadoop, Spark and mrknn all pass over names that start with an underscore.
ATTEMPTS, SUCCESS = "_temporary", "_SUCCESS"


class Part(NamedTuple):
    """A file that a task has written. There is no tally if it holds answers, and not results."""

    number: int
    file: Listed
    tally: Tally | None


def paired(chunks: Iterator[Chunk], answers: Iterable[Answer]) -> Batches:
    """Yield each answer with its rows."""
    rest: Chunk | None = None
    changed = TableError("A test file changed while it was being read.")
    for answer in answers:
        taken, room = [], len(answer[0])
        while room:
            if (chunk := rest or next(chunks, None)) is None:
                raise changed
            taken.append(chunk.cut(0, room))
            rest = chunk.cut(room, chunk.n_rows) if chunk.n_rows > room else None
            room -= taken[-1].n_rows
        yield taken, answer
    if rest or next(chunks, None):
        raise changed


class PartWriter(NamedTuple):
    """Writes a split's results in a `format`, or with none its answers, for the driver to write."""

    answering: Answering
    conform: Callable[[Chunk], Chunk]
    system: FileSystem
    folder: str
    format: str | None

    def chunks(self, split: Counted) -> Iterator[Chunk]:
        """Yield a split's rows."""
        return map(self.conform, split.read(self.answering.layout, is_test=True))

    def write(self, split: Counted, batches: Batches, names: RowNames | None) -> Part:
        """Send the part to a folder of this attempt's own, since a task may be run twice."""
        name, tally = f"part-{split.number:05d}.{self.format}", None
        with tempfile.TemporaryDirectory(prefix="mrknn-") as scratch:
            (attempt := Path(scratch, uuid.uuid4().hex)).mkdir()
            with (attempt / name).open("wb") as stream:
                if self.format:
                    tally = self.answering.write(stream, batches, split.rows.start, names)
                for _, answer in () if self.format else batches:
                    pickle.dump(answer, stream, protocol=5)
            self.system.upload([attempt], self.folder)
            file = Listed(f"{self.folder}/{attempt.name}/{name}", (attempt / name).stat().st_size)
        return Part(split.number, file, tally)


def check_parts(parts: Sequence[Part], splits: Sequence[Counted]) -> None:
    """Prove that each split was answered once."""
    if [part.number for part in parts] != [split.number for split in splits]:
        raise CoverageError(f"{len(parts)} parts were written, but there are {len(splits)}.")


@contextmanager
def new_output(system: FileSystem, uri: str) -> Iterator[str]:
    """Yield the folder for the attempts at an output, which is left whole or not at all."""
    if system.list([uri]):
        raise ValueError(
            f"{uri} exists. The tasks write a new folder of parts, so remove it or name another."
        )
    system.make_folder(attempts := f"{uri}/{ATTEMPTS}")
    try:
        yield attempts
        system.remove([attempts])
        with tempfile.TemporaryDirectory(prefix="mrknn-") as scratch:
            (marker := Path(scratch, SUCCESS)).touch()
            system.upload([marker], uri)
    except BaseException:
        with suppress(OSError):
            system.remove([uri])
        raise


def _answers(stream: IO[bytes], size: int | None) -> Iterator[Answer]:
    while stream.tell() != size:
        yield pickle.load(stream)


def fetch_answers(system: FileSystem, parts: Sequence[Part]) -> Iterator[Answer]:
    """Yield the answers in some parts, holding one of them on this machine at a time."""
    for part in parts:
        with tempfile.TemporaryDirectory(prefix="mrknn-") as scratch:
            system.download([part.file], Path(scratch))
            with Path(scratch, part.file.name).open("rb") as stream:
                yield from _answers(stream, part.file.size)
