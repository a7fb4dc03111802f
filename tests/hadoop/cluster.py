"""Start HDFS, YARN and the history server, run a command, and stop them. `run` calls this."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.hadoop.configuration import install, java_options

START_SECONDS = 180
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
# Each daemon's main class, and what it logs once it is ready.
DAEMONS = {
    NAME_NODE: "NameNode RPC up",
    "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager": "Transitioned to active state",
    "org.apache.hadoop.hdfs.server.datanode.DataNode": "Successfully sent block report",
    "org.apache.hadoop.yarn.server.nodemanager.NodeManager": "Registered with ResourceManager",
    "org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer": "Instantiated HistoryClientService",
}


def stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def start(main, log, environment, steps):
    environment = environment | {"HADOOP_OPTS": f"-XX:DumpLoadedClassList={log}.classes"}
    with log.open("w") as output:
        process = subprocess.Popen(
            ["hadoop", main], env=environment, stdout=output, stderr=output, process_group=0
        )
    steps.callback(stop, process)
    return process


def await_ready(process, log, sign):
    deadline = time.monotonic() + START_SECONDS
    while sign not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"{log.read_text()[-3000:]}\n{log.stem} did not start. Its log ends as above.")
        time.sleep(0.1)


def archive_classes(home, jars):
    """Save the classes that the daemons loaded, ready parsed, for every later JVM to start from."""
    lists = (path.read_text() for path in home.glob("logs/*.classes"))
    names = {name for text in lists for name in re.findall(r"^[a-z]\S+", text, re.MULTILINE)}
    (home / "classes").write_text("\n".join(sorted(names)))
    dump = ["-Xshare:dump", f"-XX:SharedClassListFile={home}/classes", "-cp", f"{jars}/*"]
    subprocess.run(["java", *java_options(home, jars), *dump], capture_output=True)


def main(jars, *command):
    links = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
    if [link.split()[0] for link in links.splitlines()] != ["lo"]:
        sys.exit("This Hadoop has no security, so it must be started by tests/hadoop/run.")
    with ExitStack() as steps:
        home = Path(steps.enter_context(tempfile.TemporaryDirectory(prefix="hadoop-")))
        environment = install(home, Path(jars))
        subprocess.run(["hadoop", NAME_NODE, "-format"], env=environment, capture_output=True)
        logs = {name: home / "logs" / f"{name.rpartition('.')[2]}.log" for name in DAEMONS}
        started = {name: start(name, logs[name], environment, steps) for name in DAEMONS}
        for name, sign in DAEMONS.items():
            await_ready(started[name], logs[name], sign)
        archive_classes(home, jars)
        return subprocess.call(command, env=environment)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
