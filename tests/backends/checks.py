"""Data and assertions that the backends' tests share."""

import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from mrknn import MRKNNClassifier
from mrknn.backends.engine import Engine
from mrknn.mapreduce import Job
from mrknn.mapreduce.request import Request
from mrknn.prediction.batches import Answerer
from mrknn.sources import Block
from tests import reference
from tests.backends.tasks import endless_gap


def tied_data(n_rows=600, n_queries=50, n_features=8, seed=0):
    """Return rows, labels and queries on a coarse grid, where most distances are tied."""
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 3, (n_rows + n_queries, n_features)) * 0.1
    return points[:n_rows], rng.integers(0, 3, n_rows), points[n_rows:]


def assert_same_bits(found, expected):
    for left, right in zip(found, expected, strict=True):
        assert (left.dtype, left.shape) == (right.dtype, right.shape)
        assert left.tobytes() == right.tobytes()


def assert_exact(model, rows, queries, metric="euclidean"):
    expected = reference.neighbors(rows, queries, model.n_neighbors, metric)
    assert_same_bits(model.kneighbors(queries), expected)


def job_of(source, queries, k):
    return Job(source, Request(queries, k))


def batches(engine, queries, k):
    """Return each batch's queries, and their distances and ids."""
    asked = len(queries), Request(None, k), Answerer(lists=True).finish, 8 * queries.shape[1]
    return list(engine.answer(Block(queries, 0).take, *asked))


def search(source, backend, queries, k):
    """Return the distances and ids that the engine finds, in a single batch."""
    [(_, lists)] = batches(Engine(source, backend, n_jobs=2), queries, k)
    return lists


def with_faulty_metric(backend, metric, **metric_params):
    """Return a model of two partitions, with its rows and queries. The metric is Manhattan."""
    rng = np.random.default_rng(0)
    rows, queries = rng.integers(0, 9, (2, 30, 2)).astype(float)
    model = MRKNNClassifier(
        metric=metric, metric_params=metric_params, backend=backend, n_partitions=2, n_jobs=2
    )
    return model.fit(rows, np.arange(30) % 2), rows, queries


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Waited in vain."
        time.sleep(0.02)


@contextmanager
def ctrl_c_when(condition):
    """Expect the block to be ended by the SIGINT that this process sends itself."""

    def press():
        try:
            wait_until(condition, seconds=120)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    # pyspark installs a handler of its own, which would do the backend's work for it.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    finger = threading.Thread(target=press)
    finger.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        finger.join()
        signal.signal(signal.SIGINT, previous)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_ctrl_c_ends_the_tasks(backend, folder):
    folder.mkdir()
    model, _, queries = with_faulty_metric(backend, endless_gap, folder=str(folder))
    with ctrl_c_when(lambda: any(folder.iterdir())):
        model.predict(queries)
    wait_until(lambda: all(has_ended(int(path.name)) for path in folder.iterdir()))
