"""Search a generated 4 GB memory map, and a tenth of it, watching private memory. Linux only."""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.timing import Report, describe_machine, figure, seconds_of
from benchmarks.workloads import gaussian
from mrknn import MRKNNClassifier

N_ROWS = 16_000_000
N_FEATURES = 32
N_QUERIES = 1000
WRITTEN_ROWS = 100_000
MOST_PRIVATE_MB = 1000
# How much longer a row may take in the whole file than in a tenth of it.
MOST_GROWTH = 1.3


def _watch(run: Callable[[], Any]) -> tuple[float, float]:
    """Return a call's seconds, and the process's peak of private memory in MB."""
    process, peak = psutil.Process(), 0
    with ThreadPoolExecutor(1) as pool:
        timed = pool.submit(seconds_of, run)
        while wait([timed], timeout=0.01).not_done:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
    return timed.result(), peak / 1e6


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng, report = np.random.default_rng(0), Report()
    queries, labels = gaussian(rng, N_QUERIES, N_FEATURES), rng.integers(3, size=N_ROWS, dtype="u1")
    print(describe_machine())
    report.table("File (GB)", "Rows", "`fit` (s)", "`predict` (s)", "Private memory (MB)")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows")
        with path.open("wb") as file:
            for _ in range(N_ROWS // WRITTEN_ROWS):
                gaussian(rng, WRITTEN_ROWS, N_FEATURES).tofile(file)
        whole = np.memmap(path, np.float64, "r", shape=(N_ROWS, N_FEATURES))
        model = MRKNNClassifier(10).fit(whole[:WRITTEN_ROWS], labels[:WRITTEN_ROWS])
        model.predict(queries)
        paces = []
        for n_rows in N_ROWS // 10, N_ROWS:
            rows = whole[:n_rows]
            calls = partial(model.fit, rows, labels[:n_rows]), partial(model.predict, queries)
            seconds, peaks = zip(*map(_watch, calls), strict=True)
            report.row(
                [figure(rows.nbytes / 1e9), f"{n_rows:,}", *map(figure, [*seconds, max(peaks)])]
            )
            report.at_most("Private memory in MB", max(peaks), MOST_PRIVATE_MB)
            paces.append(sum(seconds) / n_rows)
    report.at_most("The growth of the time for a row", paces[1] / paces[0], MOST_GROWTH)
    report.finish()


if __name__ == "__main__":
    main()
