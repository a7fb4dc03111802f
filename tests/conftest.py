"""Skip the tests that need a cluster where there is none, and start Spark for those that can."""

import os
import shutil
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Spark stays on loopback, here and in any subprocess. A developer's mrjob.conf is left unread.
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["MRJOB_CONF"] = os.devnull
# A shell starts background jobs with Ctrl-C ignored, which the tests of it would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    reasons = {}
    if "MRKNN_TEST_HADOOP" not in os.environ:
        reasons["hadoop"] = "needs a real Hadoop: run tests/hadoop/run"
    if not (find_spec("pyspark") and shutil.which("java")):
        reasons["spark"] = "needs Java and the spark extra"
    for item in items:
        for marker, reason in reasons.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session")
def spark():
    """A session with two executors, each a JVM of its own."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.executorEnv.PYTHONPATH": str(ROOT),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.config(map=settings).getOrCreate()
    yield session
    session.stop()
