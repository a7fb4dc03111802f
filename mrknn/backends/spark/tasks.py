"""What runs on Spark's executors."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import cloudpickle
from pyspark import Broadcast

from mrknn.backends.spark.executors import check_version, count_threads, this_task
from mrknn.mapreduce.failures import Failure, should_retry
from mrknn.mapreduce.neighbors import check_mapped
from mrknn.mapreduce.plan import map_pieces, merge_by_block
from mrknn.search import Method, Workers

# The key under which a failure passes through the shuffle.
FAILED = -1

Pairs = Iterable[tuple[int, Any]]


@dataclass(frozen=True)
class Guard:
    """Runs a step on one partition of an RDD, and turns a lasting error into a record."""

    step: Callable[..., Pairs]
    arguments: tuple[Any, ...]
    version: str
    n_attempts: int

    def __call__(self, number: int, pairs: Pairs) -> Pairs:
        failures = []

        def sound() -> Pairs:
            for key, value in pairs:
                if key == FAILED:
                    failures.append((key, value))
                else:
                    yield key, value

        try:
            check_version(self.version)
            yield from self.step(number, sound(), *self.arguments)
        except Exception as error:
            if should_retry(error, this_task().attemptNumber(), self.n_attempts):
                raise
            failures.append((FAILED, Failure.of(error)))
        yield from failures


def index_piece(
    _: int, pairs: Pairs, partition: int, piece: Broadcast[Any], method: Method
) -> Pairs:
    """Index the rows that the driver sent."""
    with Workers(count_threads()) as workers:
        for _pair in pairs:
            yield partition, piece.value.indexed(method, workers)


def index_partition(_: int, pairs: Pairs, source: Broadcast[Any]) -> Pairs:
    """Load and index a partition of a portable source."""
    with Workers(count_threads()) as workers:
        for number, _none in pairs:
            for block in source.value.indexes(number, workers):
                yield number, block


def search(number: int, pairs: Pairs, requests: Broadcast[Any]) -> Pairs:
    """Map: yield a piece's record for each query block."""
    head = list(islice(pairs, 1))
    partition, blocks = head[0][0] if head else 0, (block for _, block in chain(head, pairs))
    with Workers(count_threads()) as workers:
        yield from enumerate(map_pieces([number], partition, blocks, requests.value, workers))


def reduce_blocks(_: int, pairs: Pairs, n_pieces: int) -> Pairs:
    """Reduce: merge each query block's records as they arrive, and prove that none is missing."""
    for block, record in merge_by_block(pairs).items():
        yield block, check_mapped(record, range(n_pieces))


class Whole:
    """Is unpickled as its value. A broadcast's plain pickle could not hold a closure."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self._value, protocol=5),)


def answer(source: Broadcast[Any], task: Callable[[Any, int], Any]) -> Any:
    """Run a task on the whole source, which each Python worker keeps between tasks."""
    return task(source.value, count_threads())


def call(_: int, pairs: Pairs, function: Callable[[Any], Any]) -> Pairs:
    """Apply a function to each item."""
    for number, item in pairs:
        yield number, function(item)
