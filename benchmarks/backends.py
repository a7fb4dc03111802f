"""Each backend's fixed cost and pace, on the airline workload.

    python -m benchmarks.backends [--data DIR] [BACKEND...]
    tests/clusters/run hadoop python -m benchmarks.backends [--data DIR] hadoop

Spark is measured where pyspark and Java are installed. Hadoop is measured only if it is named.
"""

import argparse
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import backends_baseline
from benchmarks.timing import Report, describe_machine, figure, seconds_of, take_turns
from benchmarks.workloads import Workload, generate, load, table
from mrknn import MRKNNClassifier
from mrknn.backends import JoblibBackend, MRJobBackend, SparkBackend

K = 10
MORE_QUERIES = 10
N_MAPPERS, N_REDUCERS = 4, 2
# A neighbour's 16 bytes, in base64.
SHUFFLED_NEIGHBOR_BYTES = 16 * 4 / 3
BACKENDS = ("multiprocessing", "inline", "local", "spark", "hadoop")


class Times(NamedTuple):
    """Seconds for 100 rows and queries, for a first and a later search, and for more queries."""

    fixed: float
    first: float
    repeated: float
    longer: float


@contextmanager
def settings(name: str) -> Iterator[dict[str, Any]]:
    """Yield the estimator's parameters for a row of the table."""
    if name == "spark":
        from pyspark.sql import SparkSession

        os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        conf = {
            "spark.master": "local-cluster[2,1,1024]",
            "spark.log.level": "ERROR",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[1]),
        }
        with SparkSession.builder.config(map=conf).getOrCreate() as session:
            yield {"backend": SparkBackend(session)}
    elif name == "hadoop":
        backend = MRJobBackend(jobconf={"mapreduce.job.reduces": N_REDUCERS})
        yield {"backend": backend, "n_partitions": N_MAPPERS}
    elif name in ("inline", "local"):
        yield {"backend": MRJobBackend(name)}
    elif name == "multiprocessing":
        yield {"backend": JoblibBackend(inline=False)}
    else:
        yield {"n_jobs": 1 if name == "threading, n_jobs=1" else None}


def best(run: Any) -> float:
    """Return a call's best time in a few seconds of tries."""
    return take_turns({"": run})[""]


def check_shuffle(counters: Any, n_queries: int, report: Report) -> str:
    """Check Hadoop's own account of a job, and return it in words."""
    jobs = counters["Job Counters"]
    n_mappers, n_reducers = jobs["Launched map tasks"], jobs["Launched reduce tasks"]
    shuffled = counters["Map-Reduce Framework"]["Reduce shuffle bytes"]
    each = shuffled / (n_queries * K * n_mappers)
    report.at_least("Hadoop's map tasks", n_mappers, N_MAPPERS)
    report.at_least("Hadoop's reducers", n_reducers, N_REDUCERS)
    report.at_most("Bytes shuffled for a neighbour", each, 1.01 * SHUFFLED_NEIGHBOR_BYTES)
    return (
        f"Hadoop, {n_queries:,} queries: {n_mappers} map tasks, {n_reducers} reducers, "
        f"{shuffled:,} bytes shuffled, or {each:.2f} x queries x k x map tasks."
    )


def measure(name: str, workload: Workload, report: Report, notes: list[str]) -> Times:
    """Time one backend, and check that it finds the default's neighbours."""
    rows, labels, queries = workload
    expected = MRKNNClassifier(K).fit(rows, labels).kneighbors(queries)
    more = np.tile(queries, (MORE_QUERIES, 1))
    more += np.random.default_rng(0).normal(0, 0.01, more.shape)
    with settings(name) as parameters:
        model = MRKNNClassifier(K, **parameters)
        model.fit(rows[:100], labels[:100]).predict(queries[:100])
        fixed = best(lambda: model.predict(queries[:100]))
        model.fit(rows, labels)
        if not all(map(np.array_equal, model.kneighbors(queries), expected)):
            report.misses.append(f"{name} does not find the default's neighbours")
        first = best(lambda: model.fit(rows, labels).predict(queries))
        seconds = []
        for asked in queries, more:
            seconds.append(best(lambda asked=asked: model.predict(asked)))
            if name == "hadoop":
                notes.append(check_shuffle(model.backend.counters, len(asked), report))
        model.close()
    return Times(fixed, first, *seconds)


def baseline_pace(workload: Workload) -> float:
    """Return the pairs a second of the textbook job, on a sample."""
    rows, queries = workload.rows[:2000], workload.queries[:100]
    start = time.perf_counter()
    found = backends_baseline.search(rows.tolist(), queries.tolist(), K)
    seconds = time.perf_counter() - start
    expected, _ = MRKNNClassifier(K).fit(rows, workload.labels[:2000]).kneighbors(queries)
    np.testing.assert_allclose(found, expected)
    return len(rows) * len(queries) / seconds


def ctrl_c_seconds(workload: Workload) -> float:
    """Return how long worker processes take to stop in the middle of a long search."""
    model = MRKNNClassifier(K, backend="multiprocessing").fit(workload.rows, workload.labels)
    queries, delay = np.tile(workload.queries, (100, 1)), 2.0

    def interrupted() -> None:
        threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
        with suppress(KeyboardInterrupt):
            while True:
                model.predict(queries)

    return seconds_of(interrupted) - delay


def main() -> None:
    """Print the table, and check the targets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="without it, a table of the same size is made")
    parser.add_argument("backends", nargs="*", help=f"any of {', '.join(BACKENDS)}")
    arguments = parser.parse_args()
    if unknown := {*arguments.backends} - {*BACKENDS}:
        parser.error(f"unknown backend {min(unknown)!r}")
    has_spark = find_spec("pyspark") and shutil.which("java")
    names = arguments.backends or BACKENDS[: 4 if has_spark else 3]
    data = arguments.data
    workload = load("airline", data) if data else generate(table, 103_904, 27, 25_976)
    n_pairs = len(workload.rows) * len(workload.queries)

    print(f"{workload.shape}, k={K}. {describe_machine('mrjob')}")
    report, notes, times = Report(), [], {}
    report.table(
        "Backend",
        "Fixed cost (s)",
        "`fit` + `predict` (s)",
        "Repeated `predict` (s)",
        f"{MORE_QUERIES}x the queries (s)",
        "Million pairs a second, beyond the fixed cost",
    )
    for name in "threading, n_jobs=1", "threading", *names:
        times[name] = taken = measure(name, workload, report, notes)
        pace = MORE_QUERIES * n_pairs / (taken.longer - taken.fixed)
        report.row([name, *map(figure, taken), figure(pace / 1e6)])
    report.row(["one record a pair, inline", *[""] * 4, figure(baseline_pace(workload) / 1e6)])

    if "inline" in times:
        for call in "first", "repeated":
            ratio = getattr(times["inline"], call) / getattr(times["threading, n_jobs=1"], call)
            notes.append(f"A {call} search takes inline {ratio:.2f}x the time of one thread.")
            report.at_most(f"Inline's {call} search over one thread's", ratio, 3)
    if "spark" in times:
        limit = 3 * times["threading"].repeated + 1
        report.at_most("A repeated Spark predict", times["spark"].repeated, limit)
    if "multiprocessing" in times:
        seconds = ctrl_c_seconds(workload)
        notes.append(f"Ctrl-C stops worker processes in {seconds:.2f} s.")
        report.at_most("Ctrl-C on worker processes", seconds, 0.5)
    print("", *notes, sep="\n")
    report.finish()


if __name__ == "__main__":
    main()
