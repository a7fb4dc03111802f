"""The RDDs of a search: cached indexes, a map over broadcast queries, and a shuffle to merge."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from math import ceil
from typing import Any, NamedTuple

from py4j.protocol import Py4JError
from pyspark import RDD, Broadcast, SparkContext, StorageLevel

from mrknn import __version__
from mrknn.backends.spark import tasks
from mrknn.backends.spark.session import (
    collect,
    count_attempts,
    count_cores,
    find_context,
    is_stopped,
)
from mrknn.mapreduce import Job, Neighbors
from mrknn.mapreduce.failures import without_failures
from mrknn.mapreduce.plan import Plan, cut_pieces
from mrknn.sources import Source

__all__ = ["apply", "cache_source", "count_cores", "find_context", "search", "send_whole"]

# A smaller piece is not worth a task.
SMALLEST_PIECE_BYTES = 2**20


class Replica(NamedTuple):
    """A whole source, on every executor."""

    context: SparkContext
    source: Broadcast[Any]


def _then(rdd: RDD[Any], step: Callable[..., tasks.Pairs], *arguments: Any) -> RDD[Any]:
    guard = tasks.Guard(step, arguments, __version__, count_attempts(rdd.context))
    return rdd.mapPartitionsWithIndex(guard)


def _numbered(context: SparkContext, items: list[Any]) -> RDD[Any]:
    """Return an RDD with one (number, item) in each partition."""
    return context.parallelize(list(enumerate(items)), len(items))


def _release(context: SparkContext, releases: list[Callable[[], object]]) -> None:
    """Drop cached RDDs and broadcasts, unless they are going with their session or process."""

    def release_all() -> None:
        with suppress(Py4JError, OSError):
            for release in reversed(releases):
                release()

    if not is_stopped(context) and threading.main_thread().is_alive():
        # Garbage collection can strike while this thread is in the middle of a call to Java.
        thread = threading.Thread(target=release_all)
        thread.start()
        thread.join()


def cache_source(
    piece_bytes: int, context: SparkContext, source: Source, steps: ExitStack
) -> RDD[Any]:
    """Return a cached RDD of indexed blocks, with a partition for each piece."""
    releases: list[Callable[[], object]] = []
    sent: list[Broadcast[Any]] = []
    steps.callback(_release, context, releases)

    def send(value: object) -> Broadcast[Any]:
        sent.append(context.broadcast(value))
        releases.append(sent[-1].destroy)
        return sent[-1]

    if source.portable:
        partitions = _numbered(context, [None] * source.n_partitions)
        indexes = _then(partitions, tasks.index_partition, send(tasks.Whole(source)))
    else:
        # A broadcast of its own lets a piece go only where it is needed, again if an executor is
        # lost, and lets the driver's JVM keep it on disk. `parallelize` would put it in every task.
        share = ceil(source.n_bytes / count_cores(context))
        piece_bytes = min(piece_bytes, max(share, SMALLEST_PIECE_BYTES))
        seed = _numbered(context, [None])
        indexes = context.union(
            [
                _then(seed, tasks.index_piece, partition, send(piece), source.method)
                for partition in range(source.n_partitions)
                for piece in cut_pieces(source, partition, piece_bytes)
            ]
        )
    releases.append(indexes.unpersist)
    # Python is sent the bytes either way, and caching them in the heap can end the session.
    indexes.setName("mrknn training set").persist(StorageLevel.DISK_ONLY)
    # This is a job of its own, since Spark 4.3 cannot kill a task that caches and then searches.
    without_failures(collect(indexes.filter(lambda pair: pair[0] == tasks.FAILED)))
    for broadcast in sent:
        broadcast.unpersist()
    return indexes


def send_whole(context: SparkContext, source: Source, steps: ExitStack) -> Replica:
    """Broadcast a source with its indexes."""
    sent = context.broadcast(tasks.Whole(source.detached()))
    steps.callback(_release, context, [sent.destroy])
    return Replica(context, sent)


def search(indexes: RDD[Any], job: Job) -> Neighbors:
    """Run a job on its source's cached indexes."""
    n_pieces = indexes.getNumPartitions()
    plan = Plan.of(job, n_pieces)
    queries = indexes.context.broadcast(plan.requests)
    releases: list[Callable[[], object]] = [queries.destroy]
    try:
        # The keys are block numbers, so they are their own hashes.
        mapped = _then(indexes, tasks.search, queries).partitionBy(plan.n_reducers, abs)
        releases.append(mapped.cleanShuffleDependencies)
        reduced = _then(mapped, tasks.reduce_blocks, n_pieces)
        pairs = collect(reduced, job.progress)
    finally:
        _release(indexes.context, releases)
    return plan.assemble(without_failures(pairs), job)


def apply(
    context: SparkContext,
    function: Callable[[Any], Any],
    items: list[Any],
    progress: Callable[[float], object] = lambda share: None,
) -> list[Any]:
    """Return `function(item)` for each item, from a task each."""
    if not items:
        return []
    pairs = collect(_then(_numbered(context, items), tasks.call, function), progress)
    return [result for _, result in without_failures(pairs)]
