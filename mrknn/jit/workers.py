"""Threads for the kernels of one call."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise, starmap
from queue import Empty, SimpleQueue
from typing import Self, TypeVar

import numpy as np

from mrknn.jit.pool import Pool, borrow_pool, return_pool

Task = TypeVar("Task")
Result = TypeVar("Result")

# The caller is given this much more work than a thread that must first wake. Ending last, it need
# not be woken itself. A task should be worth more than that.
HEAD_START_NS = 150_000
SHORTEST_TASK_NS = 250_000
# Each task is this part of what is left of a thread's share, down to a small part of the whole
# share. So there are about a dozen, and threads end together however uneven the work.
TAPER = 4
FINEST_PART = 32
# Threads that are woken while the caller still runs often queue on one core for milliseconds. Each
# time the caller goes back to sleep, Linux looks for a waiting thread to move to the caller's core.
FIRST_WAITS = 0.0003, 0.0005, 0.001
# Ctrl-C can wait for a search this short, even if it takes many times its estimate.
BRIEF_SEARCH_NS = 10_000_000


@cache
def _count_cores(affinity: int) -> int:
    """Ask joblib, which reads a container's quota from files, once for each size of CPU set."""
    from joblib import cpu_count

    return int(cpu_count())


def count_workers(n_jobs: int | None) -> int:
    """Return how many workers `n_jobs` means: None is every core that the process may use."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _count_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
    if n_jobs is not None:
        return max(cores + 1 + n_jobs, 1)
    # joblib tells each of its workers its share of the cores through this variable.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, max(int(limit), 1)) if limit.isdigit() else cores


def even_slices(n_items: int, n_slices: int) -> list[slice]:
    """Cut `range(n_items)` into slices whose lengths differ by at most one."""
    if n_slices == 1:
        return [slice(0, n_items)]
    edges = [n_items * part // n_slices for part in range(n_slices + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _tapering_edges(n_items: int, fewest: int, most: int) -> list[int]:
    edges, left = [0], n_items
    while left:
        n_parts = max(min(TAPER, left // fewest), -(-left // most), 1)
        left -= -(-left // n_parts)
        edges.append(n_items - left)
    return edges


class _Runs(list[slice]):
    """Tasks, and about how long they take in all."""

    total_ns: float


def _size_of(task: object) -> int:
    return task.stop - task.start if isinstance(task, slice) else 1


def _claims(own: deque[int], shares: list[deque[int]]) -> Iterator[int]:
    """Take a thread's own tasks from the front, and then the others' from the back.

    So threads work far apart. Side by side, two would often fault in and zero the same huge page.
    """
    while any(shares):
        with suppress(IndexError):
            yield own.popleft() if own else max(shares, key=len).pop()


class Workers:
    """Threads that are borrowed only if a job is worth it, until the end of a `with` block.

    The calling thread takes its share of the tasks, except in a search that may be long.
    There it only waits, so it sees Ctrl-C at once. It then raises `stop`, which the kernels poll.
    """

    def __init__(
        self, n_jobs: int | None = 1, progress: Callable[[float], object] | None = None
    ) -> None:
        self.stop = np.zeros(1, np.uint8)
        self._n_jobs = n_jobs
        self._progress = progress
        self._count = 0
        self._pool: Pool | None = None

    # Before Python 3.12, `cached_property` takes a lock, which a forked child could inherit held.
    @property
    def count(self) -> int:
        """The number of threads."""
        self._count = self._count or count_workers(self._n_jobs)
        return self._count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        pool, self._pool = self._pool, None
        if pool and error:
            self.stop[0] = 1
            pool.close()
        elif pool:
            return_pool(self.count, pool)

    def split(
        self, n_items: int, item_ns: float, *, fewest: int = 1, most: int = 2**62
    ) -> list[slice]:
        """Cut items of about `item_ns` each into shrinking tasks of `fewest` to `most` items."""
        if n_items <= most and n_items * item_ns < 2 * SHORTEST_TASK_NS:
            return [slice(0, n_items)]
        fewest = min(max(fewest, int(SHORTEST_TASK_NS / item_ns)), most)
        n_shares = max(min(self.count, n_items // fewest), 1)
        has_lead = n_shares > 1 and n_items <= most
        lead = min(int(HEAD_START_NS / item_ns), fewest - 1) if has_lead else 0
        size = -(-(n_items - lead) // n_shares)
        edges = _tapering_edges(size, max(fewest, size // FINEST_PART), most)[1:]
        ends = {
            min(first + edge, n_items) for first in range(lead, n_items, size) for edge in edges
        }
        tasks = _Runs(starmap(slice, pairwise([0, *sorted(ends)])))
        tasks.total_ns = n_items * item_ns
        return tasks

    def map(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], *, report: float = 0
    ) -> list[Result]:
        """Return `function(task)` for each task. They `report` as this share of a whole search."""
        n_items = sum(map(_size_of, tasks)) if report else 0

        def run(task: Task) -> Result:
            result = function(task)
            if n_items and self._progress is not None:
                self._progress(report * _size_of(task) / n_items)
            return result

        only_waits = report and not (isinstance(tasks, _Runs) and tasks.total_ns < BRIEF_SEARCH_NS)
        if len(tasks) <= 1 or (self.count == 1 and not only_waits):
            return [run(task) for task in tasks]
        results: dict[int, Result] = {}
        parts = even_slices(len(tasks), min(self.count, len(tasks)))
        shares = [deque(range(part.start, part.stop)) for part in parts]
        errors: list[BaseException] = []
        ended: SimpleQueue[None] = SimpleQueue()

        def drain(own: deque[int]) -> None:
            try:
                for number in _claims(own, shares):
                    if self.stop[0]:
                        return
                    results[number] = run(tasks[number])
            finally:
                # They are empty already, unless a task failed.
                for share in shares:
                    share.clear()

        def assist(own: deque[int]) -> None:
            try:
                drain(own)
            except BaseException as error:
                errors.append(error)
            ended.put(None)

        self._pool = pool = self._pool or borrow_pool(self.count)
        n_wanted = len(shares) if only_waits else len(shares) - 1
        n_running = min(pool.grow(n_wanted), n_wanted)
        for share in shares[len(shares) - n_running :]:
            pool.submit(partial(assist, share))
        if n_running < len(shares):
            drain(shares[0])
        waits = iter(FIRST_WAITS if only_waits else ())
        # A thread that wakes too late to find a task is not waited for.
        while n_running and not errors and len(results) < len(tasks):
            with suppress(Empty):
                ended.get(timeout=next(waits, None))
                n_running -= 1
        if errors:
            raise errors.pop(0)
        return [results[number] for number in range(len(tasks))]
