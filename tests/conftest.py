"""Skip the tests that need a cluster where there is none, and start Spark or S3 for others."""

import logging
import os
import shutil
import signal
import sys
import tempfile
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import clusters
from tests.clusters import hosts

ROOT = Path(__file__).parents[1]

# Without a cluster of its own, Spark stays on loopback, here and in any subprocess.
if clusters.KIND != "spark":
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
# A developer's mrjob.conf is left unread.
os.environ["MRJOB_CONF"] = os.devnull
# A shell starts background jobs with Ctrl-C ignored, which the tests of it would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: needs the whole of its cluster")


def pytest_collection_modifyitems(items):
    reasons = {}
    if clusters.KIND != "hadoop":
        reasons["hadoop"] = "needs a real Hadoop: run tests/clusters/run hadoop"
    if not (find_spec("pyspark") and shutil.which("java")):
        reasons["spark"] = "needs Java and the spark extra"
    for item in items:
        for marker, reason in reasons.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session")
def spark():
    """A session with two executors, which are on the worker hosts if there are any."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.executorEnv.PYTHONPATH": str(ROOT),
    }
    if clusters.KIND == "spark":
        del settings["spark.master"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def shared_path(tmp_path):
    """An empty folder that tasks can see too. Worker hosts cannot see `tmp_path`."""
    return Path(tempfile.mkdtemp(dir=hosts.shared_folder() if clusters.KIND else tmp_path))


@pytest.fixture
def kill_host():
    """A function that kills the worker host of that name. After the test it starts afresh."""
    if not clusters.KIND:
        pytest.skip("needs worker hosts: run tests/clusters/run")
    killed = []

    def kill(host):
        killed.append(host)
        hosts.kill(host)

    yield kill
    for host in killed:
        hosts.boot(host)
        hosts.await_ready(clusters.running_cluster().start_daemons(host))


@pytest.fixture(scope="session")
def s3_endpoint():
    """The address of a mock S3, which listens on loopback."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The URI of an empty bucket of the mock. No real key is read, and no other host is asked."""
    import boto3

    for name in [name for name in os.environ if name.upper().endswith("_PROXY") or "AWS_" in name]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    name = uuid.uuid4().hex
    boto3.client("s3", endpoint_url=s3_endpoint).create_bucket(Bucket=name)
    return f"s3://{name}"
