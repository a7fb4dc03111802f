"""Worker processes through joblib: loky's by default, or those of Dask or Ray."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import LokyBackend, MultiprocessingBackend, get_active_backend
from numpy.typing import NDArray

from mrknn.backends.base import BackendError
from mrknn.backends.sharing import SharedPickle
from mrknn.backends.staging import StagingBackend
from mrknn.backends.threads import ThreadingBackend
from mrknn.mapreduce import Job, Neighbors, map_partition, merge, stack
from mrknn.search import Rows, Workers
from mrknn.search.workers import count_workers, even_slices
from mrknn.sources import Source

# Enough that uneven tasks even out. Each costs a few milliseconds.
TASKS_PER_WORKER = 4
# With fewer queries than this, threads do better: they can share out the rows of one index.
FEW_QUERIES = 16

# How a worker gets its partition: from the mapped source, from the source itself if that is
# portable, or as pickled indexes. The pickle is an array because Dask and Ray send those only once.
Parcel = SharedPickle | Source | NDArray[np.uint8]


def _search(parcel: Parcel, partition: int, block: int, queries: Rows, k: int) -> Any:
    with Workers() as workers:
        if isinstance(parcel, np.ndarray):
            indexes = pickle.loads(parcel.data)
        else:
            source = parcel.load() if isinstance(parcel, SharedPickle) else parcel
            indexes = source.indexes(partition, workers)
        return block, map_partition(partition, indexes, [queries], k, workers)[0]


def _share(source: Source, steps: ExitStack) -> SharedPickle:
    parent = os.environ.get("JOBLIB_TEMP_FOLDER")
    folder = tempfile.mkdtemp(prefix="mrknn-", dir=parent)
    steps.callback(shutil.rmtree, folder, ignore_errors=True)
    return SharedPickle.dump(source, Path(folder, "source"))


def _pack(source: Source, partition: int) -> Parcel:
    if source.portable:
        return source
    with Workers() as workers:
        return np.frombuffer(cloudpickle.dumps([*source.indexes(partition, workers)]), np.uint8)


def _is_local(pool: object) -> bool:
    # Ray's backend is a subclass of one of these.
    return type(pool) in (LokyBackend, MultiprocessingBackend)


def _has_only_threads(pool: object) -> bool:
    return getattr(pool, "supports_sharedmem", False)


def _count_processes(n_jobs: int | None) -> int:
    """Return how many workers joblib's active backend should use, or 1 if it has only threads."""
    pool, configured = get_active_backend()
    if _has_only_threads(pool):
        return 1
    n_jobs = n_jobs or configured
    return effective_n_jobs(count_workers(n_jobs) if _is_local(pool) else n_jobs or -1)


def _run_tasks(tasks: Iterable[Any], n_workers: int, take: Callable[[Any], object]) -> None:
    """Give each task's result to `take`, in order."""
    streams = get_active_backend()[0].supports_return_generator
    parallel = Parallel(n_workers, batch_size=1, return_as="generator" if streams else "list")
    try:
        for result in parallel(tasks):
            take(result)
    except BrokenExecutor as error:
        raise BackendError(f"A worker process died, so there is no answer. {error}") from error


class JoblibBackend(StagingBackend):
    """Search in worker processes, which share one memory-mapped copy of the indexes.

    Under `joblib.parallel_config`, the work goes to that backend's workers, such as Dask's or
    Ray's, and partitions are sent to them at each call.

    Parameters
    ----------
    inline : bool, default=True
        Whether a call too small to repay starting processes runs on threads of this one.
    """

    #: The number of queries x rows x features up to which a call is small: some milliseconds.
    small_job = 10**8

    def __init__(self, *, inline: bool = True) -> None:
        super().__init__()
        self.inline = inline

    @property
    def sees_local_files(self) -> bool:
        pool, _ = get_active_backend()
        return _is_local(pool) or _has_only_threads(pool)

    def _is_small(self, job: Job) -> bool:
        n_queries, source = job.queries.shape[0], job.source
        if n_queries < FEW_QUERIES and not source.portable:
            return True
        return n_queries * source.n_rows * source.n_features <= self.small_job

    def run(self, job: Job) -> Neighbors:
        source = job.source
        n_workers = 1 if self.inline and self._is_small(job) else _count_processes(job.n_jobs)
        if n_workers == 1:
            return ThreadingBackend().run(job)
        if not _is_local(get_active_backend()[0]):
            return self._spread(job, n_workers, partial(_pack, source))
        with self._staging(source, partial(_share, source)) as shared:
            return self._spread(job, n_workers, lambda partition: shared)

    def _spread(self, job: Job, n_workers: int, parcel_of: Callable[[int], Parcel]) -> Neighbors:
        n_queries, n_partitions = job.queries.shape[0], job.source.n_partitions
        # Every task loads a portable partition anew, so those get as few tasks as will do.
        n_tasks = n_workers * (1 if job.source.portable else TASKS_PER_WORKER)
        runs = even_slices(n_queries, min(ceil(n_tasks / n_partitions), n_queries))
        tasks = (
            delayed(_search)(parcel, partition, block, job.queries[run], job.k)
            for partition, parcel in enumerate(map(parcel_of, range(n_partitions)))
            for block, run in enumerate(runs)
        )
        found: dict[int, Neighbors] = {}

        def take(result: tuple[int, Neighbors]) -> None:
            block, record = result
            found[block] = merge(found[block], record) if block in found else record
            job.progress(1 / (n_partitions * len(runs)))

        _run_tasks(tasks, n_workers, take)
        return stack([found[block] for block in range(len(runs))])

    def apply(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        tasks = [delayed(function)(item) for item in items]
        results: list[Any] = []
        _run_tasks(tasks, _count_processes(None) if len(tasks) > 1 else 1, results.append)
        return results
