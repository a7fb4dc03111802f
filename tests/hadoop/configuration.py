"""The files of a one-machine Hadoop installation, made around a folder of Apache's jars."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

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
exec java {options} -Xmx512m $HADOOP_OPTS "$main" "$@"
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
        *["-cp", f"{jars}/*:{home}/conf", f"-XX:SharedArchiveFile={home}/classes.jsa"],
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
        "core-site": {"fs.defaultFS": "hdfs://localhost:8020", "hadoop.tmp.dir": home / "data"},
        "hdfs-site": {
            "dfs.replication": 1,
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.fs-limits.min-block-size": 1024,
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 20,
        },
        "yarn-site": {
            "yarn.resourcemanager.hostname": "localhost",
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
            "yarn.application.classpath": classpath,
            "yarn.node-attribute.fs-store.root-dir": (home / "data" / "attributes").as_uri(),
            "yarn.nodemanager.hostname": "localhost",
            "yarn.nodemanager.aux-services": "mapreduce_shuffle",
            "yarn.nodemanager.env-whitelist": INHERITED,
            "yarn.nodemanager.force.path": programs(home),
            "yarn.nodemanager.user-home-dir": Path.home(),
            "yarn.nodemanager.log-dirs": home / "logs" / "userlogs",
            # Two tasks, their application master, and the last job's as it winds down.
            "yarn.nodemanager.resource.memory-mb": 2 * 1024 + 2 * 384,
            "yarn.nodemanager.pmem-check-enabled": "false",
            "yarn.nodemanager.vmem-check-enabled": "false",
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
            "yarn.scheduler.minimum-allocation-mb": 128,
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
            "mapreduce.jobhistory.address": "localhost:10020",
            "mapreduce.admin.map.child.java.opts": options,
            "mapreduce.admin.reduce.child.java.opts": options,
            # A spare attempt at a slow task would be counted as one more task.
            "mapreduce.map.speculative": "false",
            "mapreduce.reduce.speculative": "false",
            "mapreduce.job.reduce.slowstart.completedmaps": 1,
            "mapreduce.client.progressmonitor.pollinterval": 100,
            "mapreduce.client.completion.pollinterval": 100,
            "yarn.app.mapreduce.am.resource.mb": 384,
            "yarn.app.mapreduce.am.command-opts": f"-Xmx300m {options}",
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
        },
    }


def install(home, jars):
    """Write an installation into `home`, and return the environment in which to use it."""
    for folder in "bin", "conf", "logs", "share":
        (home / folder).mkdir()
    # HDFS insists on folders for its web pages, which its jars do not carry.
    for pages in "hdfs", "datanode", "static":
        (home / "conf" / "webapps" / pages).mkdir(parents=True)
    for name, properties in sites(home, jars).items():
        root = ElementTree.Element("configuration")
        for key, value in properties.items():
            entry = ElementTree.SubElement(root, "property")
            ElementTree.SubElement(entry, "name").text = key
            ElementTree.SubElement(entry, "value").text = str(value)
        ElementTree.ElementTree(root).write(home / "conf" / f"{name}.xml")
    (home / "conf" / "log4j.properties").write_text(LOG4J)
    command = home / "bin" / "hadoop"
    command.write_text(HADOOP.format(options=shlex.join(java_options(home, jars))))
    command.chmod(0o755)
    [streaming] = jars.glob("hadoop-streaming-*.jar")
    (home / "share" / streaming.name).symlink_to(streaming)
    java_home = Path(shutil.which("java")).resolve().parents[1]
    return {"JAVA_HOME": str(java_home), **os.environ} | {
        "HADOOP_HOME": str(home),
        "PATH": programs(home),
        "MRKNN_TEST_HADOOP": "1",
    }
