"""Run steps in tasks, and shuffle the records that they make.

A record is a pickle, cut into cells of a few kilobytes. Spark then moves a few hundred queries for
the price of one row, and neither its rows nor its batches of rows grow with a record's size.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrknn import __version__
from mrknn.backends.spark.executors import check_version, this_task
from mrknn.mapreduce.failures import Failure, is_passing, without_failures

# A DataFrame, classic or of Spark Connect.
Frame = Any
Batches = Iterable[pa.RecordBatch]

CELL_BYTES = 4096
# `origin` is the task that made a record and its number there, and `cell` counts its cells.
ORDER = "key", "rank", "origin", "cell"
SCHEMA = ", ".join(f"{name} long" for name in ORDER) + ", body binary"
FAILED = -(2**62)


class Record(NamedTuple):
    """A value on its way to the task of its `key`, which gets them in order of their `rank`."""

    key: int
    value: Any
    rank: int = 0


Records = Iterable[Record]


class Sealed(NamedTuple):
    """A value that is still a pickle, so a task can pass it on unread."""

    body: bytes

    def open(self) -> Any:
        return pickle.loads(self.body)


def pack(records: Records) -> Iterator[pa.RecordBatch]:
    """Yield the cells of records."""
    for origin, (key, value, rank) in enumerate(records, this_task().partitionId() << 32):
        body = value.body if isinstance(value, Sealed) else pickle.dumps(value, protocol=5)
        edges = np.append(np.arange(0, len(body), CELL_BYTES), len(body)).astype(np.int32)
        n_cells, buffers = len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(body)]
        places = [np.full(n_cells, place, np.int64) for place in (key, rank, origin)]
        bodies = pa.Array.from_buffers(pa.binary(), n_cells, buffers)
        yield pa.record_batch([*places, np.arange(n_cells), bodies], [*ORDER, "body"])


def _join_cells(cells: Iterable[Any]) -> Iterator[Record]:
    for (key, rank, _), run in groupby(cells, lambda cell: cell[:3]):
        yield Record(key, Sealed(b"".join(cell[-1] for cell in run)), rank)


def unpack(batches: Batches) -> Iterator[Record]:
    """Yield the records of some cells, with their values `Sealed`."""
    columns = (batch.to_pydict().values() for batch in batches)
    return _join_cells(cell for batch in columns for cell in zip(*batch, strict=True))


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Batches]
    arguments: tuple[Any, ...]
    names: list[str]
    version: str

    def __call__(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        check_version(self.version)
        named = (pa.record_batch(batch.columns, self.names) for batch in batches)
        yield from self.function(named, *self.arguments)


def step(frame: Frame, schema: Any, function: Callable[..., Batches], *arguments: Any) -> Frame:
    """Return the batches of `function(batches, *arguments)`, for each partition of a frame."""
    names = frame.columns
    # `mapInArrow` refuses a name that is repeated, or has a dot.
    numbered = frame.toDF(*map(str, range(len(names))))
    return numbered.mapInArrow(_Step(function, arguments, names, __version__), schema)


def _guarded(batches: Batches, function: Callable[..., Records], *arguments: Any) -> Batches:
    try:
        yield from pack(function(batches, *arguments))
    except Exception as error:
        if is_passing(error):
            raise
        yield from pack([Record(FAILED, Failure.of(error))])


def guarded_step(frame: Frame, function: Callable[..., Records], *arguments: Any) -> Frame:
    """Return a function's records, among which a lasting error is one, for `collect` to raise."""
    return step(frame, SCHEMA, _guarded, function, *arguments)


def _reduce(batches: Batches, reducer: Callable[..., Any], *arguments: Any) -> Records:
    for key, records in groupby(unpack(batches), lambda record: record.key):
        values = (record.value.open() for record in records)
        yield Record(key, next(values) if key == FAILED else reducer(key, values, *arguments))


def gather(cells: Frame, n_tasks: int | None = None) -> Frame:
    """Bring all the records of each key to one task."""
    moved = cells.repartition(n_tasks, "key") if n_tasks else cells.repartition("key")
    return moved.sortWithinPartitions(*ORDER)


def spread(cells: Frame) -> Frame:
    """Bring records together by key, in tasks of even size: Spark gives a busy key several."""
    return cells.hint("rebalance", "key").sortWithinPartitions(*ORDER)


def collect(cells: Frame) -> dict[int, Any]:
    """Return the value of each key, or raise the error of a task as itself."""
    records = _join_cells(cells.collect())
    return dict(without_failures((key, value.open()) for key, value, _ in records))


def reduce_by_key(
    cells: Frame, n_tasks: int | None, reducer: Callable[..., Any], *arguments: Any
) -> dict[int, Any]:
    """Return `reducer(key, values, *arguments)` for each key of a guarded step's records."""
    return collect(guarded_step(gather(cells, n_tasks), _reduce, reducer, *arguments))
