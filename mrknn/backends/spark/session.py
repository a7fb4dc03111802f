"""Finding a Spark session, and running a job on it that can be watched and cancelled."""

import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from py4j.protocol import Py4JError
from pyspark import RDD, InheritableThread, SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mrknn import __version__
from mrknn.backends.spark.executors import INSTALL, NO_RDDS
from mrknn.errors import BackendError

POLL_SECONDS = 0.2
# As many tasks as Spark SQL makes by default.
MOST_AWAITED_CORES = 200
# Spark would otherwise serve its data and its web page to the whole network.
PRIVATE = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def _start_session() -> SparkSession:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        raise BackendError("Spark needs Java. Install Java 17 or later, or correct JAVA_HOME.")
    # The configuration of spark-submit and spark-defaults.conf can be read once Java is running.
    SparkContext._ensure_initialized()
    configuration = SparkConf().setIfMissing("spark.app.name", "mrknn")
    is_local = configuration.get("spark.master", "local").startswith("local")
    if is_local:
        for name, value in PRIVATE.items():
            configuration.setIfMissing(name, value)
    session = SparkSession.builder.config(conf=configuration).getOrCreate()
    if is_local and "PYSPARK_PYTHON" not in os.environ:
        session.sparkContext.pythonExec = sys.executable
    return session


def find_context(session: Any) -> SparkContext:
    """Return the context of a session, or else the running one, or else a new one."""
    if session is None:
        if SparkContext._active_spark_context is not None:
            return SparkContext._active_spark_context
        session = SparkSession.getActiveSession() or _start_session()
    if not isinstance(session, SparkSession):
        raise BackendError(
            f"SparkBackend needs a classic pyspark.sql.SparkSession, not {type(session)}. "
            + NO_RDDS
        )
    if is_stopped(session.sparkContext):
        raise BackendError("This Spark session has been stopped. Give SparkBackend a running one.")
    return session.sparkContext


def is_stopped(context: SparkContext) -> bool:
    """Return whether a context has been stopped, taking its caches with it."""
    return context._jsc is None


def count_attempts(context: SparkContext) -> int:
    """Return how many times Spark will run a task that keeps failing."""
    if local := re.fullmatch(r"local(\[[^,]*(?:,\s*(\d+))?\])?", str(context.master)):
        return int(local[2] or 1)
    return int(context.getConf().get("spark.task.maxFailures", "4"))


def count_cores(context: SparkContext) -> int:
    """Return how many tasks could run at once. Dynamic allocation adds cores as tasks wait."""
    get = context.getConf().get
    if get("spark.dynamicAllocation.enabled", "false").strip().lower() != "true":
        return context.defaultParallelism
    n_executors = int(get("spark.dynamicAllocation.maxExecutors", str(MOST_AWAITED_CORES)))
    n_cores = min(n_executors * int(get("spark.executor.cores", "1")), MOST_AWAITED_CORES)
    return max(context.defaultParallelism, n_cores)


def _share_done(context: SparkContext, group: str) -> float:
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    stages = [
        *filter(None, (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds))
    ]
    n_tasks = sum(stage.numTasks for stage in stages)
    return sum(stage.numCompletedTasks for stage in stages) / max(n_tasks, 1)


def _explain(error: Exception) -> BackendError:
    lines = [line for line in str(error).splitlines() if not re.match(r"\s+(at |\.\.\.)|$", line)]
    said = "\n".join(dict.fromkeys(lines[1:] or lines))
    lacks_mrknn = re.search(r"No module named|Can't get attribute|Cannot run program", said)
    fix = f" {INSTALL.format(__version__)}" if lacks_mrknn else ""
    return BackendError(f"The Spark job failed.{fix}\n{said}")


def collect(rdd: RDD[Any], progress: Callable[[float], object] = lambda share: None) -> list[Any]:
    """Return an RDD's elements, reporting each share done. An interruption cancels the job."""
    context, group = rdd.context, f"mrknn-{uuid.uuid4().hex}"
    result: Future[list[Any]] = Future()

    def run() -> None:
        try:
            # A job group belongs to a thread, so the caller's own is untouched.
            context.setJobGroup(group, "mrknn")
            result.set_result(rdd.collect())
        except (Py4JError, PySparkException) as error:
            result.set_exception(_explain(error))
        except BaseException as error:
            result.set_exception(error)

    InheritableThread(run, daemon=True).start()
    reported = 0.0
    try:
        while not wait([result], POLL_SECONDS).done:
            done = max(_share_done(context, group), reported)
            progress(done - reported)
            reported = done
    finally:
        # Cancelling does nothing to a job that has yet to be submitted, so it is repeated.
        while not result.done():
            context.cancelJobGroup(group)
            wait([result], POLL_SECONDS)
    return result.result()
