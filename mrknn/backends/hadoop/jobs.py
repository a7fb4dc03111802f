"""The MRJobs. The search is imported only by steps that use it, since Numba is slow to load."""

import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob

from mrknn.backends.hadoop.records import (
    FAILURE,
    FAILURES_PROPERTY,
    RecordProtocol,
    decode,
    encode,
    line,
)
from mrknn.backends.hadoop.stages import Host, Record
from mrknn.errors import BackendError, CoverageError
from mrknn.mapreduce.failures import Failure, is_passing

if TYPE_CHECKING:
    from mrknn.mapreduce import Neighbors
    from mrknn.search import Method, Workers
    from mrknn.sources import Block

# Hadoop kills a task that is silent for ten minutes.
HEARTBEAT_SECONDS = 30

Records = Iterator[tuple[bytes, bytes]]


class TaskJob(MRJob):
    """A job whose parameters are files in the distributed cache, and whose errors are records."""

    INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = RecordProtocol

    #: Where the distributed cache appears.
    folder = Path()

    def cached(self, name: str) -> Any:
        """Load a parameter."""
        with (self.folder / name).open("rb") as file:
            return pickle.load(file)

    def should_retry(self, error: Exception) -> bool:
        """Return whether Hadoop should make another attempt. It alone knows if any are left."""
        return is_passing(error) and bool(jobconf_from_env(FAILURES_PROPERTY))

    def _leave_word(self, error: Exception) -> None:
        """Store an error for the driver, since Hadoop keeps nothing of a failed attempt."""
        from mrknn.filesystems.hadoop import HadoopFileSystem

        system, notes = HadoopFileSystem(), jobconf_from_env(FAILURES_PROPERTY)
        with suppress(OSError, BackendError), tempfile.TemporaryDirectory() as folder:
            note = Path(folder, jobconf_from_env("mapreduce.task.attempt.id"))
            note.write_bytes(encode(Failure.of(error)) + b"\n")
            system.make_folder(notes)
            system.upload([note], notes)

    def _beat(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            self.set_status("working")

    def execute(self) -> None:
        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=[done], daemon=True)
        heart.start()
        try:
            super().execute()
        except Exception as error:
            if self.should_retry(error):
                self._leave_word(error)
                raise
            self.stdout.write(line(FAILURE, Failure.of(error)))
        finally:
            done.set()
            heart.join()


class ApplyJob(TaskJob):
    """Call a function on each numbered item."""

    def call(self, item: Any) -> Any:
        return self.cached("function")(item)

    def mapper(self, number: bytes, item: bytes) -> Records:
        try:
            result = self.call(decode(item))
        except Exception as error:
            if self.should_retry(error):
                raise
            result = Failure.of(error)
        yield number, encode(result)


def _count_threads() -> int:
    step = "reduce" if jobconf_from_env("mapreduce.task.ismap") == "false" else "map"
    return int(jobconf_from_env(f"mapreduce.{step}.cpu.vcores", 1))


class ReplicaJob(ApplyJob):
    """Give each task the whole source, mapped from the distributed cache."""

    def call(self, item: Any) -> Any:
        source = self.cached("shared")._replace(path=self.folder / "source").load()
        return item(source, _count_threads())


def _lines(records: Iterable[Record]) -> Records:
    for tag, group, order, value in records:
        yield b"%s-%08d" % (tag.encode(), group), b"%012d\t%s" % (order, encode(value))


def read_record(key: bytes, value: bytes) -> Record:
    """Return the record that a stage wrote."""
    (tag, _, group), (order, _, text) = key.partition(b"-"), value.partition(b"\t")
    return Record(tag.decode(), int(group), int(order), decode(text))


class MapStageJob(TaskJob):
    """Map each item to records."""

    def mapper(self, key: bytes, item: bytes) -> Records:
        return _lines(self.cached("map")(Host(self.folder, _count_threads()), decode(item)))


class FirstShuffleJob(MapStageJob):
    """Map each item to records, and reduce those that have a tag."""

    @cached_property
    def prefix(self) -> bytes:
        return f"{self.cached('tag')}-".encode()

    @cached_property
    def reduce(self) -> Any:
        return self.cached("reduce")

    def reducer(self, key: bytes, values: Iterator[bytes]) -> Records:
        if not key.startswith(self.prefix):
            return ((key, value) for value in values)
        host, group = Host(self.folder, _count_threads()), int(key.removeprefix(self.prefix))
        return _lines(self.reduce(host, group, (read_record(key, text).value for text in values)))


class LaterShuffleJob(FirstShuffleJob):
    """Reduce those records of earlier jobs that have a tag."""

    def mapper(self, key: bytes, item: bytes) -> Records:
        if key == FAILURE or key.startswith(self.prefix):
            yield key, item


class Search(NamedTuple):
    """What every step of a search must know."""

    method: "Method"
    n_pieces: int
    block_bytes: int


class SearchJob(TaskJob):
    """Input is keyed by piece, and holds its partition and rows: None for a portable source.

    Every later record is keyed by query block.
    """

    @cached_property
    def search(self) -> Search:
        return self.cached("search")

    @cached_property
    def requests(self) -> list[Any]:
        return self.cached("requests")

    def mapper_init(self) -> None:
        self.found: list[Neighbors] = []
        self.pieces: list[tuple[int, Block]] = []
        self.held_bytes = self.partition = 0

    def _search(self, numbers: list[int], load: Callable[["Workers"], Iterable[Any]]) -> None:
        """Search the indexed blocks that some pieces of the current partition make."""
        from mrknn.mapreduce import merge
        from mrknn.mapreduce.plan import map_pieces
        from mrknn.search import Workers

        with Workers(_count_threads()) as workers:
            found = map_pieces(numbers, self.partition, load(workers), self.requests, workers)
        # Merging here spares the combiner, which is a new process, from loading the search.
        self.found = [both.compact() for both in map(merge, self.found, found)] or found

    def _search_held(self) -> None:
        from mrknn.sources import Block

        numbers, pieces = zip(*self.pieces, strict=True)
        self.pieces, self.held_bytes = [], 0

        def load(workers: "Workers") -> Iterator[Any]:
            yield Block.joined(pieces).indexed(self.search.method, workers)

        self._search(list(numbers), load)

    def mapper(self, key: bytes, value: bytes) -> None:
        number, (partition, piece) = int(key), decode(value)
        if self.pieces and (
            partition != self.partition or self.held_bytes >= self.search.block_bytes
        ):
            self._search_held()
        self.partition = partition
        if piece is None:
            self._search([number], partial(self.cached("source").indexes, partition))
        else:
            self.pieces.append((number, piece))
            self.held_bytes += len(value)

    def mapper_final(self) -> Records:
        if self.pieces:
            self._search_held()
        for block, record in enumerate(self.found):
            yield b"%d" % block, encode(record)

    def _merged(self, values: Iterable[bytes]) -> "Neighbors":
        from mrknn.mapreduce.plan import merge_by_block

        return merge_by_block((0, decode(value)) for value in values)[0]

    def combiner(self, key: bytes, values: Iterator[bytes]) -> Records:
        head = list(islice(values, 2))
        if key == FAILURE or len(head) == 1:
            yield from ((key, value) for value in chain(head, values))
        else:
            yield key, encode(self._merged(chain(head, values)))

    def reducer(self, key: bytes, values: Iterator[bytes]) -> Records:
        from mrknn.mapreduce.neighbors import check_mapped

        if key == FAILURE:
            yield from ((key, value) for value in values)
            return
        try:
            record = check_mapped(self._merged(values), range(self.search.n_pieces))
        except CoverageError as error:
            # Carry on: the failure of a mapper, which would explain this, comes last.
            yield key, encode(Failure.of(error))
        else:
            yield key, encode(record)
