"""Threads start only when they are worth it, stop on Ctrl-C, and leave a fork safe."""

import multiprocessing
import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest

from mrknn import MRKNNClassifier
from mrknn.jit.workers import HEAD_START_NS, count_workers
from mrknn.search import Workers
from tests.search.data import draw

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


@pytest.mark.parametrize("count", [1, 2, 3, 64])
@pytest.mark.parametrize("n_items", [1, 2, 5, 17, 65, 1000])
@pytest.mark.parametrize(("item_ns", "fewest", "most"), [(1e6, 1, 17), (1, 1, 3), (1e4, 48, 24)])
def test_tasks_cover_every_item_once_and_keep_their_order(count, n_items, item_ns, fewest, most):
    with Workers(count) as workers:
        tasks = workers.split(n_items, item_ns, fewest=fewest, most=most)
        parts = workers.map(lambda task: range(n_items)[task], tasks)
    assert all(0 < len(part) <= most for part in parts)
    assert [item for part in parts for item in part] == list(range(n_items))


def test_each_threads_tasks_shrink_so_that_threads_end_together():
    lead = HEAD_START_NS // 10_000
    sizes = [task.stop - task.start for task in Workers(2).split(64_000 + lead, 1e4)]
    sizes[0] -= lead
    first, second = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    assert first == second == sorted(first, reverse=True)
    assert first[-1] < 2000 and len(first) < 16


def test_the_caller_gets_more_of_a_short_job_than_a_thread_that_must_wake():
    own, other = Workers(2).split(700, 1000)
    assert own.start == 0 and own.stop == other.start and other.stop == 700
    assert (own.stop - own.start) - (other.stop - other.start) == HEAD_START_NS // 1000


def test_progress_counts_items():
    shares = []
    with Workers(1, shares.append) as workers:
        workers.map(str, [slice(0, 3), slice(3, 4)], report=True)
    assert shares == [0.75, 0.25]


def test_a_small_job_runs_in_the_calling_thread():
    with Workers(3) as workers:
        threads = workers.map(lambda _: threading.current_thread(), workers.split(1000, 1))
    assert threads == [threading.current_thread()]


@pytest.mark.parametrize("report", [False, True])
@pytest.mark.parametrize("divisors", [[0, 1, 2, 3], [1, 2, 0, 3]])
def test_a_tasks_error_reaches_the_caller(divisors, report):
    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        workers.map(lambda divisor: 1 / divisor, divisors, report=report)


def threads_of_a_search(count):
    """Return the threads of tasks that can only end if all run at once."""
    barrier = threading.Barrier(count, timeout=60)

    def meet(_):
        barrier.wait()
        return threading.current_thread()

    with Workers(count) as workers:
        return set(workers.map(meet, range(count), report=True))


def test_threads_serve_the_next_call():
    assert threads_of_a_search(3) == threads_of_a_search(3)


def test_calls_at_once_do_not_wait_for_each_others_threads():
    with Workers(2) as workers:
        inner = workers.map(threads_of_a_search, [2, 2], report=True)
    assert list(map(len, inner)) == [2, 2]


def test_a_slow_tasks_share_is_taken_over():
    rest_done = threading.Semaphore(0)

    def run(task):
        if task:
            return rest_done.release()
        return all(rest_done.acquire(timeout=60) for _ in range(9))

    with Workers(2) as workers:
        assert workers.map(run, range(10))[0]


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_idle_threads_end_before_a_fork():
    threads = threads_of_a_search(2)
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start()
    child.join()
    assert not any(thread.is_alive() for thread in threads)


def test_the_default_respects_joblibs_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (count_workers(None), count_workers(5)) == (1, 5)


def processor_seconds(function, argument):
    start = time.thread_time()
    function(argument)
    return time.thread_time() - start


@posix_only
@pytest.mark.parametrize(
    "parameters", [{"algorithm": "brute"}, {"algorithm": "kd_tree"}, {"metric": "manhattan"}]
)
def test_ctrl_c_ends_a_search_and_its_threads(parameters, monkeypatch):
    rows, queries = draw("gaussian", 0, 50_000, 40, n_queries=8000)
    model = MRKNNClassifier(n_jobs=2, **parameters).fit(rows, np.arange(len(rows)) % 2)
    expected, real_map, tasks_run = model.predict(queries[:8]), Workers.map, []
    ctrl_c = partial(signal.pthread_kill, threading.get_ident(), signal.SIGINT)
    both_busy = threading.Barrier(2, ctrl_c, timeout=60)

    def run_before_and_after_ctrl_c(workers, search, task):
        whole = processor_seconds(search, task)
        both_busy.wait()
        deadline = time.monotonic() + 10
        while not workers.stop[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        tasks_run.append((threading.current_thread(), processor_seconds(search, task) / whole))

    def spy(workers, function, tasks, report=False):
        run = partial(run_before_and_after_ctrl_c, workers, function) if report else function
        return real_map(workers, run, tasks, report=report)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Workers, "map", spy)
        model.predict(queries)
    assert len(tasks_run) == 2
    for thread, share_of_work in tasks_run:
        assert not thread.is_alive() and share_of_work < 0.25
    np.testing.assert_array_equal(model.predict(queries[:8]), expected)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_predict():
    rows, queries = draw("gaussian", 0, 20_000, 20, n_queries=2000)
    model = MRKNNClassifier(n_jobs=2).fit(rows, np.arange(len(rows)) % 3)
    expected = model.predict(queries)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model.predict(queries), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
