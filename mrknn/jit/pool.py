"""Threads that wait between calls, since starting one takes half a millisecond.

`ThreadPoolExecutor` would not do. It refuses work once the main thread has ended, and a Ctrl-C that
lands among its locks leaves them held. Here threads share only queues, whose calls are atomic.
"""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

Job = Callable[[], None]


def _serve(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        job()
        # An idle thread must not keep a call's arrays alive.
        del job
    jobs.put(None)


class Pool:
    """Threads that run jobs, until the pool is closed or dropped. A job must not raise."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._threads: list[Thread] = []
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def grow(self, count: int) -> int:
        """Start threads until there are `count` or no more can start, and return how many run."""
        with suppress(RuntimeError):
            while len(self._threads) < count:
                thread = Thread(target=_serve, args=[self._jobs], name="mrknn", daemon=True)
                thread.start()
                self._threads.append(thread)
        return len(self._threads)

    def submit(self, job: Job) -> None:
        """Have the next free thread run a job."""
        self._jobs.put(job)

    def close(self) -> None:
        """Wait for the jobs, and end the threads."""
        self._jobs.put(None)
        for thread in self._threads:
            thread.join()


# One for each number of threads.
_idle_pools: dict[int, Pool] = {}


def borrow_pool(count: int) -> Pool:
    """Return a pool that no other call is using."""
    return _idle_pools.pop(count, None) or Pool()


def return_pool(count: int, pool: Pool) -> None:
    """Keep a pool for the next call."""
    if _idle_pools.setdefault(count, pool) is not pool:
        pool.close()


def _end_idle_threads() -> None:
    with suppress(KeyError):
        while True:
            _idle_pools.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_idle_threads, after_in_child=_idle_pools.clear)
