"""HDFS, YARN and the history server, installed around a folder of Apache's jars.

As on a real site, three users differ: the one who submits jobs, the one whose processes run the
tasks (the login), and HDFS's superuser.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from tests.clusters import hosts
from tests.clusters.hosts import MASTER, WORKERS, Daemon

DEFAULT_FS = f"hdfs://{MASTER}:8020"
USER, SUPERUSER = "analyst", "hdfs"
# Every path inherits this group from the root, and `hadoop fs -ls` prints its space as it is.
GROUP = "domain admins"
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
# Each daemon's main class, and what it logs once it is ready.
MASTER_DAEMONS = {
    NAME_NODE: "NameNode RPC up",
    "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager": "Transitioned to active state",
    "org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer": "Instantiated HistoryClientService",
}
WORKER_DAEMONS = {
    "org.apache.hadoop.hdfs.server.datanode.DataNode": "Successfully sent block report",
    "org.apache.hadoop.yarn.server.nodemanager.NodeManager": "Registered with ResourceManager",
}
# How long a host may be silent before it counts as lost. The test that kills one waits this long.
SILENCE_SECONDS = int(os.environ.get("MRKNN_TEST_SILENCE", "15"))
TASK_MB, APPLICATION_MASTER_MB = 1024, 480

OPENED = ["lang", "lang.reflect", "io", "net", "math", "text", "util", "util.concurrent"]

# The commands of Apache's own script that are needed here, which only name a main class.
HADOOP = """#!/bin/sh
case $1 in
    version) main=org.apache.hadoop.util.VersionInfo ;;
    fs) main=org.apache.hadoop.fs.FsShell ;;
    jar) main=org.apache.hadoop.util.RunJar ;;
    *) main=$1 ;;
esac
shift
exec java {options} -Xmx512m $HADOOP_OPTS $HADOOP_CLIENT_OPTS "$main" "$@"
"""

LOG4J = """log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
"""

INHERITED = "JAVA_HOME,HADOOP_HOME,PYTHONPATH,NUMBA_CACHE_DIR,XDG_CACHE_HOME,LANG"


def java_options(home, jars):
    """Return options for JVMs that live for seconds, and so should start fast and not optimise."""
    return [
        *["-cp", f"{jars}/*:{home}/conf", f"-XX:SharedArchiveFile={jars}/classes.jsa"],
        *["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmn64m"],
        "-Djava.net.preferIPv4Stack=true",
        *[f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in OPENED],
    ]


def programs(home):
    """Return a PATH on which the `python3` that tasks run by default is this one, with mrknn."""
    return f"{home / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"


def sites(home, jars):
    """Return the properties of each configuration file."""
    classpath, options = f"{home}/conf,{jars}/*", " ".join(java_options(home, jars))
    return {
        "core-site": {
            "fs.defaultFS": DEFAULT_FS,
            # Outside the common folder, so each host has its own.
            "hadoop.tmp.dir": home.parent / "data",
            "hadoop.security.group.mapping": "org.apache.hadoop.security.NullGroupsMapping",
            "ipc.client.connect.retry.interval": 200,
        },
        "hdfs-site": {
            "dfs.replication": len(WORKERS),
            "dfs.permissions.superusergroup": GROUP,
            "dfs.client.block.write.replace-datanode-on-failure.policy": "NEVER",
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.fs-limits.min-block-size": 1024,
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 20,
        },
        "yarn-site": {
            "yarn.resourcemanager.hostname": MASTER,
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
            "yarn.application.classpath": classpath,
            "yarn.node-attribute.fs-store.root-dir": (home.parent / "attributes").as_uri(),
            "yarn.nm.liveness-monitor.expiry-interval-ms": 1000 * SILENCE_SECONDS,
            "yarn.resourcemanager.connect.retry-interval.ms": 500,
            "yarn.client.nodemanager-connect.max-wait-ms": 1000,
            "yarn.client.nodemanager-connect.retry-interval-ms": 500,
            "yarn.nodemanager.aux-services": "mapreduce_shuffle",
            "yarn.nodemanager.env-whitelist": INHERITED,
            "yarn.nodemanager.force.path": programs(home),
            "yarn.nodemanager.user-home-dir": Path.home(),
            "yarn.nodemanager.log-dirs": home / "logs" / "userlogs",
            # One task, its application master, and the last job's as it winds down.
            "yarn.nodemanager.resource.memory-mb": TASK_MB + 2 * APPLICATION_MASTER_MB,
            "yarn.nodemanager.pmem-check-enabled": "true",
            "yarn.nodemanager.container-monitor.interval-ms": 500,
            # This counts address space that is reserved and never used, of which a JVM has GBs.
            "yarn.nodemanager.vmem-check-enabled": "false",
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
            "yarn.scheduler.minimum-allocation-mb": 32,
        },
        "capacity-scheduler": {
            "yarn.scheduler.capacity.root.queues": "default",
            "yarn.scheduler.capacity.root.default.capacity": 100,
            "yarn.scheduler.capacity.maximum-am-resource-percent": 0.5,
            "yarn.scheduler.capacity.node-locality-delay": -1,
        },
        "mapred-site": {
            "mapreduce.framework.name": "yarn",
            "mapreduce.application.classpath": classpath,
            "mapreduce.jobhistory.address": f"{MASTER}:10020",
            "mapreduce.map.memory.mb": TASK_MB,
            "mapreduce.reduce.memory.mb": TASK_MB,
            "mapreduce.admin.map.child.java.opts": options,
            "mapreduce.admin.reduce.child.java.opts": options,
            # A spare attempt at a slow task would be counted as one more task.
            "mapreduce.map.speculative": "false",
            "mapreduce.reduce.speculative": "false",
            "mapreduce.job.reduce.slowstart.completedmaps": 1,
            "mapreduce.client.progressmonitor.pollinterval": 100,
            "mapreduce.client.completion.pollinterval": 100,
            "yarn.app.mapreduce.am.resource.mb": APPLICATION_MASTER_MB,
            "yarn.app.mapreduce.am.command-opts": f"-Xmx300m {options}",
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
        },
    }


def write_site(folder, name, properties):
    root = ElementTree.Element("configuration")
    for key, value in properties.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = key
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.ElementTree(root).write(folder / f"{name}.xml")


def install(home, jars):
    """Write an installation into `home`, and point this process's environment at it."""
    for folder in "bin", "conf", "share":
        (home / folder).mkdir()
    # HDFS insists on folders for its web pages, which its jars do not carry.
    for pages in "hdfs", "datanode", "static":
        (home / "conf" / "webapps" / pages).mkdir(parents=True)
    for name, properties in sites(home, jars).items():
        write_site(home / "conf", name, properties)
    (home / "conf" / "log4j.properties").write_text(LOG4J)
    command = home / "bin" / "hadoop"
    command.write_text(HADOOP.format(options=shlex.join(java_options(home, jars))))
    command.chmod(0o755)
    [streaming] = jars.glob("hadoop-streaming-*.jar")
    (home / "share" / streaming.name).symlink_to(streaming)
    java_home = Path(shutil.which("java")).resolve().parents[1]
    os.environ.setdefault("JAVA_HOME", str(java_home))
    os.environ.update(HADOOP_HOME=str(home), PATH=programs(home), HADOOP_USER_NAME=USER)


def hadoop(*arguments, user=USER):
    """Run a command of Hadoop's, and return what it prints."""
    command, variables = ["hadoop", *map(str, arguments)], os.environ | {"HADOOP_USER_NAME": user}
    ran = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert not ran.returncode, ran.stderr
    return ran.stdout


def start_daemons(host):
    started = []
    for main, sign in (MASTER_DAEMONS if host == MASTER else WORKER_DAEMONS).items():
        name = main.rpartition(".")[2]
        variables = {"HADOOP_USER_NAME": SUPERUSER}
        if not Path(os.environ["MRKNN_TEST_JARS"], "classes.jsa").exists():
            variables["HADOOP_OPTS"] = f"-XX:DumpLoadedClassList={hosts.home()}/{name}.{host}.list"
        started.append(Daemon.start(host, name, ["hadoop", main], sign, variables))
    return started


def archive_classes(home, jars):
    """Save the classes that the daemons loaded, ready parsed, for every later JVM to start from."""
    lists = (path.read_text() for path in home.glob("*.list"))
    if names := {name for text in lists for name in re.findall(r"^[a-z]\S+", text, re.MULTILINE)}:
        (home / "classes").write_text("\n".join(sorted(names)))
        dump = ["-Xshare:dump", f"-XX:SharedClassListFile={home}/classes", "-cp", f"{jars}/*"]
        subprocess.run(["java", *java_options(home, jars), *dump], capture_output=True)


def start():
    home, jars = hosts.home(), Path(os.environ["MRKNN_TEST_JARS"])
    install(home, jars)
    hadoop(NAME_NODE, "-format", user=SUPERUSER)
    hosts.await_ready([daemon for host in (MASTER, *WORKERS) for daemon in start_daemons(host)])
    archive_classes(home, jars)
    hadoop("fs", "-mkdir", "-p", f"/user/{USER}", user=SUPERUSER)
    hadoop("fs", "-chown", USER, f"/user/{USER}", user=SUPERUSER)
    staging = Path("/tmp/hadoop-yarn/staging/history")
    hadoop("fs", "-chmod", "1777", staging, *staging.parents[:-1], user=SUPERUSER)
