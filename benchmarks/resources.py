"""Measure peak memory, start-up and the delay after Ctrl-C, each in a fresh process. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import Report, describe_machine, figure, take_turns
from benchmarks.workloads import FIRST, GENERATED, SECOND, load

MEMORY = """
import re, sys
import numpy as np

def kilobytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

rows, labels, queries = np.load(sys.argv[1]).values()
before = kilobytes("VmRSS")
from mrknn import MRKNNClassifier
result = MRKNNClassifier(10).fit(rows, labels).predict(queries)
print((1024 * (kilobytes("VmHWM") - before) - result.nbytes) / 1e6)
"""
FIRST_EVER = """
import time
import numpy as np
from mrknn import MRKNNClassifier

rng = np.random.default_rng(0)
rows = {rows}
start = time.perf_counter()
MRKNNClassifier().fit(rows, np.arange(len(rows)) % 3).predict(rows[:1000])
print(time.perf_counter() - start)
"""
FIRST_ROWS = {
    "150 x 4": "rng.random((150, 4))",
    "50,000 x 3": "rng.random((50_000, 3))",
    "50,000 x 30": "rng.random((50_000, 30))",
    "50,000 x 30, with many copies": "rng.random((5000, 30)).repeat(10, axis=0)",
    "50,000 x 100, correlated": "(rng.random((50_000, 5)) @ rng.random((5, 100))).astype('f4')",
}
IRIS = """
from sklearn.datasets import load_iris
from {} as Classifier
X, y = load_iris(return_X_y=True)
print(Classifier().fit(X, y).score(X, y))
"""
INTERRUPTED = """
import os, signal, threading, time
import numpy as np
from mrknn import MRKNNClassifier

rows = np.random.default_rng(0).random((300_000, 100))
model = MRKNNClassifier({parameters}).fit(rows, np.arange(len(rows)) % 3)
model.predict(rows[:10])
signal.signal(signal.SIGINT, signal.default_int_handler)
start = time.perf_counter()
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    model.predict(rows)
except KeyboardInterrupt:
    print(time.perf_counter() - start - 1)
"""


def _run(script: str, *arguments: object, **variables: str) -> float:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return float(subprocess.check_output(command, env=os.environ | variables))


def _memory(report: Report, data: Path | None, scratch: Path) -> None:
    report.table("Workload", "Peak (MB)", "At ten times the queries", "Limit")
    for name in FIRST | SECOND if data else GENERATED:
        rows, labels, queries = load(name, data)
        more = np.concatenate([queries * (1 + step / 1000) for step in range(10)])
        peaks, limit = [], 1.5 * 8 * rows.size / 1e6 + 300
        # The first run fills the kernel cache.
        for asked in queries[:100], queries, more:
            np.savez(scratch / "workload", rows, labels, asked)
            peaks.append(_run(MEMORY, scratch / "workload.npz"))
        report.row([name, *map(figure, [*peaks[1:], limit])])
        report.at_most(f"{name}'s memory in MB", max(peaks[1:]), limit)


def _start_up(report: Report, scratch: Path) -> None:
    report.table("Wait", "Seconds", "Limit")

    def row(name: str, seconds: float, limit: float) -> None:
        report.row([name, figure(seconds), limit])
        report.at_most(name, seconds, limit)

    for number, (name, rows) in enumerate(FIRST_ROWS.items()):
        seconds = _run(FIRST_EVER.format(rows=rows), NUMBA_CACHE_DIR=str(scratch / str(number)))
        row(f"The first `fit` + `predict` ever, on {name}", seconds, 8)
    imports = "mrknn import MRKNNClassifier", "sklearn.neighbors import KNeighborsClassifier"
    _run(IRIS.format(imports[0]))
    ours, theirs = take_turns({name: partial(_run, IRIS.format(name)) for name in imports}).values()
    row(f"A later process on iris, beyond scikit-learn's {figure(theirs)} s", ours - theirs, 0.7)
    searches = "", "algorithm='kd_tree'", "metric='manhattan'", "metric='canberra'"
    delays = [_run(INTERRUPTED.format(parameters=parameters)) for parameters in searches]
    row("From Ctrl-C to the end of a long `predict`, the worst of four searches", max(delays), 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds arrays/")
    data, report = parser.parse_args().data, Report()
    print(describe_machine("scikit-learn"))
    with tempfile.TemporaryDirectory() as scratch:
        _memory(report, data, Path(scratch))
        _start_up(report, Path(scratch))
    report.finish()


if __name__ == "__main__":
    main()
