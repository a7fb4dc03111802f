"""A Spark standalone cluster, from pyspark's own jars. Each worker has one core."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.clusters import hosts
from tests.clusters.hosts import ADDRESSES, MASTER, WORKERS, Daemon

URL = f"spark://{MASTER}:7077"
DEFAULTS = {
    "spark.master": URL,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.cores.max": len(WORKERS),
    # A host that is killed closes its connections, which is noticed at once.
    "spark.network.timeout": "600s",
    "spark.shuffle.io.retryWait": "1s",
}
DAEMON_OPTIONS = "-Dspark.worker.timeout=600 -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def _address(host):
    return {"SPARK_LOCAL_IP": ADDRESSES[host], "SPARK_LOCAL_HOSTNAME": host}


def start_daemons(host):
    if host == MASTER:
        main, sign = ["org.apache.spark.deploy.master.Master"], "elected leader"
    else:
        work = hosts.home().parent / "work"
        main = ["org.apache.spark.deploy.worker.Worker", "--cores", 1, "--work-dir", work, URL]
        sign = "Successfully registered with master"
    launcher = Path(find_spec("pyspark").origin).with_name("bin") / "spark-class"
    variables = _address(host) | {"SPARK_DAEMON_JAVA_OPTS": DAEMON_OPTIONS}
    variables["SPARK_HOME"] = str(launcher.parents[1])
    return [Daemon.start(host, "spark", [launcher, *main], sign, variables)]


def start():
    (folder := hosts.home() / "conf").mkdir()
    lines = (f"{name} {value}\n" for name, value in DEFAULTS.items())
    (folder / "spark-defaults.conf").write_text("".join(lines))
    os.environ.update(SPARK_CONF_DIR=str(folder), PYSPARK_PYTHON=sys.executable)
    os.environ["SPARK_LOCAL_IP"] = ADDRESSES[MASTER]
    hosts.await_ready(start_daemons(MASTER))
    hosts.await_ready([daemon for host in WORKERS for daemon in start_daemons(host)])
