"""SparkBackend, beyond the contract."""

import os
import pickle
import signal
import subprocess
import sys

import psutil
import pytest
from sklearn.base import clone

from mrknn import MRKNNClassifier
from mrknn.backends import BackendError, SparkBackend
from mrknn.mapreduce import CoverageError
from mrknn.search import Method, Workers
from mrknn.sources import Block
from tests import clusters
from tests.backends import tasks
from tests.backends.checks import (
    assert_ctrl_c_ends_the_tasks,
    assert_exact,
    job_of,
    tied_data,
    wait_until,
    with_faulty_metric,
)
from tests.conftest import ROOT

ROWS, LABELS, QUERIES = tied_data()
needs_spark = pytest.mark.spark


def fitted(session):
    return MRKNNClassifier(backend=SparkBackend(session), n_partitions=3).fit(ROWS, LABELS)


def cached_partitions(session):
    infos = session.sparkContext._jsc.sc().getRDDStorageInfo()
    return {info.id(): info.numCachedPartitions() for info in infos}


def run_python(code, **variables):
    environment = os.environ | variables
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@needs_spark
@pytest.mark.parametrize("end", ["close", "refit", "del"])
def test_indexes_are_cached_once_and_go_with_the_model(spark, end):
    before, model = cached_partitions(spark).keys(), fitted(spark)
    assert_exact(model, ROWS, QUERIES)
    assert_exact(model, ROWS, QUERIES[:1])
    [ours] = cached_partitions(spark).keys() - before
    wait_until(lambda: cached_partitions(spark)[ours] == 3)
    if end == "del":
        del model
    else:
        model.close() if end == "close" else model.fit(ROWS, LABELS)
    wait_until(lambda: ours not in cached_partitions(spark))


@needs_spark
def test_a_clone_keeps_the_session_and_a_pickle_does_not(spark):
    model = fitted(spark)
    assert clone(model).backend.session is spark
    assert pickle.loads(pickle.dumps(model)).backend.session is None


@needs_spark
@pytest.mark.parametrize("metric", [tasks.dying_gap, tasks.flaky_gap])
def test_a_failed_task_is_repeated(spark, shared_path, metric):
    marker = shared_path / "hit"
    model, rows, queries = with_faulty_metric(SparkBackend(spark), metric, marker=marker)
    assert_exact(model, rows, queries, "manhattan")
    assert marker.exists()


@needs_spark
def test_a_lost_executors_indexes_are_rebuilt(spark):
    model = fitted(spark)
    assert_exact(model, ROWS, QUERIES)
    children = psutil.Process(1 if clusters.KIND else None).children(recursive=True)
    commands = {child: child.as_dict(["cmdline"])["cmdline"] or [] for child in children}
    executors = [child for child, command in commands.items() if "--executor-id" in command]
    executors[0].send_signal(signal.SIGKILL)
    assert_exact(model, ROWS, QUERIES)


def truncated(pairs):
    for number, (index, ids, terms) in pairs:
        with Workers() as workers:
            yield number, Block(index.rows(1, index.n_rows), ids, terms).indexed(Method(), workers)


@needs_spark
@pytest.mark.parametrize(
    "damage",
    [
        lambda rdd: rdd.mapPartitionsWithIndex(lambda number, pairs: [] if number == 1 else pairs),
        lambda rdd: rdd.mapPartitions(truncated),
        lambda rdd: rdd.union(rdd),
    ],
    ids=["missing", "truncated", "duplicated"],
)
def test_a_damaged_block_is_an_error_and_is_then_cached_again(spark, damage):
    model = fitted(spark)
    model.predict(QUERIES)
    [staged] = model.backend._staged.values()
    staged.value = damage(staged.value)
    with pytest.raises(CoverageError, match="training rows were searched"):
        model.predict(QUERIES)
    assert_exact(model, ROWS, QUERIES)


@needs_spark
def test_ctrl_c_cancels_the_job(spark, shared_path):
    assert_ctrl_c_ends_the_tasks(SparkBackend(spark), shared_path / "tasks")
    wait_until(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds())


@needs_spark
def test_another_version_on_the_executors_is_named(spark, monkeypatch):
    monkeypatch.setattr("mrknn.backends.spark.jobs.__version__", "99.0")
    with pytest.raises(BackendError, match=r"An executor has mrknn \d.*Install mrknn==99.0"):
        fitted(spark).predict(QUERIES)


@needs_spark
def test_a_module_that_the_executors_lack_is_named(spark, tmp_path, monkeypatch):
    (tmp_path / "driver_only.py").write_text("def same(item): return item")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BackendError, match=r"(?s)PYSPARK_PYTHON.*No module named 'driver_only'"):
        SparkBackend(spark).apply(__import__("driver_only").same, [1])


PREDICT = """
from mrknn import MRKNNClassifier
model = MRKNNClassifier(1, backend="spark").fit([[0], [1]], ["a", "b"])
print(*model.predict([[0.9]]))
"""
RESTART = """
from pyspark.sql import SparkSession
session = SparkSession.getActiveSession()
print(session.conf.get("spark.driver.bindAddress"))
session.stop()
print(*model.predict([[0.1]]))
"""


@needs_spark
def test_a_session_is_started_on_loopback_and_again_if_it_is_stopped():
    arguments = "--master local[2] pyspark-shell"
    ran = run_python(PREDICT + RESTART, PYSPARK_SUBMIT_ARGS=arguments)
    assert (ran.returncode, ran.stdout.split()) == (0, ["b", "127.0.0.1", "a"]), ran.stderr
    assert "Traceback" not in ran.stderr


@needs_spark
def test_missing_java_is_named(tmp_path):
    assert "Spark needs Java" in run_python(PREDICT, JAVA_HOME=str(tmp_path)).stderr


def test_missing_pyspark_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(BackendError, match=r"pip install 'mrknn\[spark\]'"):
        fitted(None).predict(QUERIES)


@needs_spark
def test_a_connect_only_client_is_sent_to_the_stages(monkeypatch):
    monkeypatch.delattr("pyspark.RDD")
    with pytest.raises(BackendError, match=r"not pyspark-client.*mrknn\.spark"):
        fitted(None).predict(QUERIES)


@needs_spark
def test_dynamic_allocation_gets_pieces_for_the_cores_to_come(spark, monkeypatch):
    settings = {"enabled": "true", "maxExecutors": "6"}
    settings = {f"spark.dynamicAllocation.{name}": value for name, value in settings.items()}
    monkeypatch.setattr(spark.sparkContext, "getConf", lambda: settings)
    monkeypatch.setattr("mrknn.backends.spark.jobs.SMALLEST_PIECE_BYTES", 1)
    model = MRKNNClassifier(backend=SparkBackend(spark)).fit(ROWS, LABELS)
    assert model.backend.count_replicas(job_of(model._model.source, ROWS.repeat(20, 0), 1)) == 6
    model.backend.node_bytes = 0
    assert_exact(model, ROWS, QUERIES)
    [staged] = model.backend._staged.values()
    assert staged.value.getNumPartitions() == 6
