"""`mrknn fit` and `mrknn predict`, from Parquet on HDFS to Parquet on HDFS, in 1 GB containers.

tests/clusters/run hadoop python -m benchmarks.hadoop
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import Report, describe_machine, figure
from tests import reference
from tests.clusters import hosts
from tests.clusters.hadoop import TASK_MB, hadoop

FOLDER = "hdfs:///tmp/benchmark"
K = 10
CLASSES = ["a", "b", "c"]
N_CHECKED = 200
DRIVER_MB = 500
SAMPLE_SECONDS = 0.25


def _write(path: Path, rows: np.ndarray, labels: np.ndarray) -> None:
    columns = dict(zip("xyz", rows.T, strict=True)) | {"label": pa.array(CLASSES).take(labels)}
    pq.write_table(pa.table(columns), path)


def _megabytes(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 2**20


def _largest_task() -> float:
    """Return the resident memory of a task's JVM and all that it has started, as YARN counts it."""
    sizes = [0.0]
    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error):
            if process.info["name"] == "java" and "YarnChild" in " ".join(process.cmdline()):
                sizes.append(_megabytes([process, *process.children(recursive=True)]))
    return max(sizes)


def _measure(report: Report, *arguments: object) -> None:
    start, driver, task = time.monotonic(), 0.0, 0.0
    command = psutil.Popen([sys.executable, "-m", "mrknn", *map(str, arguments), "-r", "hadoop"])
    while command.poll() is None:
        driver, task = max(driver, _megabytes([command])), max(task, _largest_task())
        time.sleep(SAMPLE_SECONDS)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    report.row([arguments[0], figure(time.monotonic() - start), f"{driver:.0f}", f"{task:.0f}"])
    report.at_most("The driver's memory in MB", driver, DRIVER_MB)
    report.at_most("A task's memory in MB", task, TASK_MB)


def _count_wrong(rows: np.ndarray, labels: np.ndarray, queries: np.ndarray, found: pa.Table) -> int:
    """Compare some answers with the reference's, among the rows of a box that holds the nearest."""
    reach, n_wrong = 3 * (K / len(rows)) ** (1 / 3), 0
    for at in np.random.default_rng(1).choice(len(queries), N_CHECKED, replace=False).tolist():
        near = np.flatnonzero(np.abs(rows[:, 0] - queries[at, 0]) < reach)
        near = near[(np.abs(rows[near] - queries[at]) < reach).all(axis=1)]
        distances, places = reference.neighbors(rows[near], queries[[at]], K)
        assert distances.max() < reach
        shares = reference.shares(distances, labels[near[places]], range(len(CLASSES)))[0]
        last = int(near[places[0, -1]]), distances[0, -1]
        expected = {"id": str(at), "prediction": CLASSES[shares.argmax()]}
        expected |= dict(zip([f"neighbor{K}_id", f"neighbor{K}_distance"], last, strict=True))
        expected |= {f"p_{name}": share for name, share in zip(CLASSES, shares, strict=True)}
        n_wrong += found.select(list(expected)).slice(at, 1).to_pylist() != [expected]
    return n_wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--queries", type=int, default=1_000_000)
    options, report, rng = parser.parse_args(), Report(), np.random.default_rng(0)
    print(describe_machine())
    rows, queries = (rng.random((count, 3)) for count in (options.rows, options.queries))
    labels = rng.integers(len(CLASSES), size=len(rows))
    with tempfile.TemporaryDirectory() as scratch:
        _write(train := Path(scratch, "train.parquet"), rows, labels)
        _write(test := Path(scratch, "test.parquet"), queries, labels[: len(queries)])
        hadoop("fs", "-mkdir", FOLDER)
        hadoop("fs", "-put", train, test, FOLDER)
        model, output = f"{FOLDER}/model", f"{FOLDER}/out.parquet"
        report.table("Command", "Time (s)", "Driver's Python (MB)", "Largest task (MB)")
        _measure(report, "fit", f"{FOLDER}/{train.name}", "--scale", "none", "-k", K, "-o", model)
        asked = "--test", f"{FOLDER}/{test.name}", "--proba", "--neighbors", K
        _measure(report, "predict", "--model", model, *asked, "-o", output)
        hadoop("fs", "-get", output, scratch)
        found = pq.read_table(Path(scratch, "out.parquet"))
    n_wrong = _count_wrong(rows, labels, queries, found)
    logs = (path.read_text() for path in hosts.home().glob("logs/*NodeManager.log"))
    n_killed = sum(log.count("B beyond the") for log in logs)
    print(
        f"\n{len(found):,} rows written, {n_wrong} of {N_CHECKED} wrong, {n_killed} tasks killed."
    )
    report.at_most("The number of missing rows", abs(len(queries) - len(found)), 0)
    report.at_most("The number of wrong answers", n_wrong, 0)
    report.at_most("The number of tasks that YARN killed", n_killed, 0)
    report.finish()


if __name__ == "__main__":
    main()
