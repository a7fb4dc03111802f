"""Worker processes through joblib: loky's by default, or those of Dask or Ray."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from functools import partial
from math import ceil
from typing import Any

import cloudpickle
import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import LokyBackend, MultiprocessingBackend, get_active_backend
from numpy.typing import NDArray

from mrknn.backends.sharing import SharedPickle
from mrknn.backends.staging import ClusterBackend, private_folder
from mrknn.backends.threads import ThreadingBackend
from mrknn.errors import BackendError
from mrknn.jit.workers import count_workers
from mrknn.mapreduce import Job, Neighbors
from mrknn.mapreduce.plan import Plan, cut_pieces, map_pieces, merge_by_block
from mrknn.mapreduce.request import Request
from mrknn.search import Workers
from mrknn.sources import IndexedBlock, Source

# Enough that uneven tasks even out. Each costs a few milliseconds.
TASKS_PER_WORKER = 4
# With fewer queries than this, threads do better: they can share out the rows of one index.
FEW_QUERIES = 16
# A call is small up to this many queries x bytes of rows, which is some milliseconds of search.
SMALL_BYTES = 10**9
# The same for queries x rows, when each pair is a call to a Python function.
SMALL_CALLS = 10**4
# The most rows that are sent to a remote worker at once, in bytes.
PIECE_BYTES = 64 * 2**20
FIRST_PROCESS = os.getpid()
DASK_LOSSES = ("FutureCancelledError", "KilledWorker")

# How a worker gets its rows: from a memory-mapped source, from a portable one, or in a pickle.
# The pickle is an array because Dask and Ray send one only once, however many tasks use it.
TaskInput = SharedPickle | Source | NDArray[np.uint8]


def _search(task_input: TaskInput, piece: int, partition: int, block: int, request: Request) -> Any:
    with Workers() as workers:
        if isinstance(task_input, np.ndarray):
            rows, method = pickle.loads(task_input.data)
            indexes: Iterable[IndexedBlock] = [rows.indexed(method, workers)]
        else:
            indexes = _open(task_input).indexes(partition, workers)
        return block, map_pieces([piece], partition, indexes, [request], workers)[0]


def _open(task_input: TaskInput) -> Source:
    if isinstance(task_input, np.ndarray):
        return pickle.loads(task_input.data)
    return task_input.load() if isinstance(task_input, SharedPickle) else task_input


def _answer(task: Callable[[Source, int], Any], task_input: TaskInput) -> Any:
    return task(_open(task_input), 1)


def _pickled(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(cloudpickle.dumps(value), np.uint8)


def _share(source: Source, steps: ExitStack) -> SharedPickle:
    folder = private_folder(os.environ.get("JOBLIB_TEMP_FOLDER"), steps)
    return SharedPickle.dump(source, folder / "source")


def _remote_inputs(job: Job) -> Iterator[tuple[int, TaskInput]]:
    source = job.source
    for partition in job.partitions:
        if source.portable:
            yield partition, source
            continue
        for piece in cut_pieces(source, partition, PIECE_BYTES):
            yield partition, _pickled((piece, source.method))


def _is_small(job: Job) -> bool:
    n_queries, source = job.queries.shape[0], job.source
    if callable(source.method.metric.name):
        return n_queries * source.n_rows <= SMALL_CALLS
    if n_queries < FEW_QUERIES and not source.portable:
        return True
    return n_queries * source.n_bytes <= SMALL_BYTES


def _is_local(pool: object) -> bool:
    # Ray's backend is a subclass of one of these.
    return type(pool) in (LokyBackend, MultiprocessingBackend)


def _has_only_threads(pool: object) -> bool:
    return getattr(pool, "supports_sharedmem", False)


def _count_processes(n_jobs: int | None) -> int:
    """Return how many workers joblib's active backend should use, or 1 to stay with threads."""
    pool, configured = get_active_backend()
    if _has_only_threads(pool):
        return 1
    if _is_local(pool) and os.getpid() != FIRST_PROCESS:
        # A forked child inherits loky's pool without the thread that serves it, and would hang.
        return 1
    n_jobs = n_jobs or configured
    return effective_n_jobs(count_workers(n_jobs) if _is_local(pool) else n_jobs or -1)


def _run_tasks(tasks: Iterable[Any], n_workers: int) -> Iterator[Any]:
    """Yield each task's result, in order."""
    streams = get_active_backend()[0].supports_return_generator
    parallel = Parallel(n_workers, batch_size=1, return_as="generator" if streams else "list")
    try:
        yield from parallel(tasks)
    except Exception as error:
        # Dask's are known by name, so that it need not be installed.
        if not isinstance(error, BrokenExecutor) and type(error).__name__ not in DASK_LOSSES:
            raise
        raise BackendError(f"A worker process died, so there is no answer. {error}") from error


def _spread(job: Job, inputs: Iterable[tuple[int, TaskInput]], n_workers: int) -> Neighbors:
    """Search each partition's inputs for each block of queries that visits it."""
    visits = [job.request.count_visitors(partition) for partition in job.partitions]
    # The busiest partition is shared between as many tasks as its part of the work deserves.
    plan = Plan.in_blocks(job, ceil(n_workers * max(visits) / sum(visits)))
    tasks = (
        delayed(_search)(task_input, piece, partition, block, request)
        for piece, (partition, task_input) in enumerate(inputs)
        for block, request in enumerate(plan.requests)
    )
    n_pairs = job.n_pairs

    def reported(pair: tuple[int, Neighbors]) -> tuple[int, Neighbors]:
        job.progress(pair[1].n_pairs / n_pairs)
        return pair

    merged = merge_by_block(map(reported, _run_tasks(tasks, n_workers)))
    return plan.assemble(merged.items(), job)


class JoblibBackend(ClusterBackend):
    """Search in worker processes, which share one memory-mapped copy of the indexes.

    Under `joblib.parallel_config`, the work goes to that backend's workers, such as Dask's or
    Ray's, and the training rows are sent to them at each call.

    Parameters
    ----------
    inline : bool, default=True
        Whether a call too small to repay starting processes runs on threads of this one.
    """

    __module__ = "mrknn.backends"

    def __init__(self, *, inline: bool = True) -> None:
        super().__init__()
        self.inline = inline

    @property
    def sees_local_files(self) -> bool:
        pool, _ = get_active_backend()
        return _is_local(pool) or _has_only_threads(pool)

    def _count_workers(self, job: Job) -> int:
        return 1 if self.inline and _is_small(job) else _count_processes(job.n_jobs)

    def count_replicas(self, job: Job) -> int:
        if not job.source.is_indexed or (n_workers := self._count_workers(job)) == 1:
            return 0
        if _is_local(get_active_backend()[0]):
            return n_workers * TASKS_PER_WORKER
        return n_workers * self._fits_a_node(job.source)

    def replicate(self, job: Job, tasks: Sequence[Callable[[Any, int], Any]]) -> list[Any]:
        with ExitStack() as steps:
            whole: TaskInput
            if _is_local(get_active_backend()[0]):
                whole = steps.enter_context(self._staging(job.source, partial(_share, job.source)))
            else:
                whole = _pickled(job.source.detached())
            calls, answers = (delayed(_answer)(task, whole) for task in tasks), []
            for answer in _run_tasks(calls, self._count_workers(job)):
                answers.append(answer)
                job.progress(1 / len(tasks))
            return answers

    def count_partitions(self, n_rows: int, n_features: int) -> int:
        return 1 if self.sees_local_files else super().count_partitions(n_rows, n_features)

    def run(self, job: Job) -> Neighbors:
        if (n_workers := self._count_workers(job)) == 1:
            return ThreadingBackend().run(job)
        if not _is_local(get_active_backend()[0]):
            return _spread(job, _remote_inputs(job), n_workers)
        with self._staging(job.source, partial(_share, job.source)) as shared:
            return _spread(job, [(partition, shared) for partition in job.partitions], n_workers)

    def apply(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        tasks = [delayed(function)(item) for item in items]
        return list(_run_tasks(tasks, _count_processes(None) if len(tasks) > 1 else 1))
