"""Threads start only when they are worth it, stop on Ctrl-C, and leave a fork safe."""

import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest

from mrknn import MRKNNClassifier
from mrknn.search import Workers
from mrknn.search.workers import count_workers
from tests.search.data import draw

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def test_tasks_cover_every_item_once_and_keep_their_order():
    with Workers(3) as workers:
        tasks = workers.split(1000, 1e6, most=17)
        parts = workers.map(lambda task: range(1000)[task], tasks)
    assert max(map(len, parts)) <= 17
    assert [item for part in parts for item in part] == list(range(1000))


def test_a_small_job_runs_in_the_calling_thread():
    with Workers(3) as workers:
        threads = workers.map(lambda _: threading.current_thread(), workers.split(1000, 1))
    assert threads == [threading.current_thread()]


def test_a_tasks_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        workers.map(lambda divisor: 1 / divisor, [1, 0, 2, 3])


def test_the_default_respects_joblibs_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (count_workers(None), count_workers(5)) == (1, 5)


@posix_only
@pytest.mark.parametrize(
    "parameters", [{"algorithm": "brute"}, {"algorithm": "kd_tree"}, {"metric": "manhattan"}]
)
def test_ctrl_c_ends_a_search_and_its_threads(parameters):
    rows, queries = draw("gaussian", 0, 200_000, 40, n_queries=100_000)
    model = MRKNNClassifier(n_jobs=2, **parameters).fit(rows, np.arange(len(rows)) % 2)
    expected, threads = model.predict(queries[:8]), threading.active_count()
    interrupt = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        interrupt.start()
        model.predict(queries)
    interrupt.join()
    assert threading.active_count() <= threads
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
