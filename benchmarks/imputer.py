"""Time `fit_transform` against `KNNImputer`'s, and measure how memory grows with the table."""

import argparse
import tracemalloc
from functools import partial

import numpy as np
from sklearn.impute import KNNImputer

from benchmarks.timing import Report, describe_machine, figure, take_turns
from benchmarks.workloads import Points, generate, table
from mrknn import MRKNNImputer

N_ROWS, N_FEATURES = 30_000, 27
SIZES = 15_000, 30_000, 60_000, 120_000


def _with_gaps(n_rows: int, share: float) -> Points:
    rows = generate(table, n_rows, N_FEATURES, 0).rows
    return np.where(np.random.default_rng(0).random(rows.shape) < share, np.nan, rows)


def _peak_bytes(rows: Points) -> int:
    """Kernels allocate nothing, so Python's own count is complete."""
    tracemalloc.start()
    MRKNNImputer().fit_transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gaps", type=float, default=0.05, help="the share of values missing")
    share, report, filled = parser.parse_args().gaps, Report(), {}
    rows = _with_gaps(N_ROWS, share)
    print(describe_machine("scikit-learn"))

    def fill(kind: type) -> None:
        filled[kind] = kind().fit_transform(rows)

    fill(MRKNNImputer)
    jobs = {kind.__name__: partial(fill, kind) for kind in (MRKNNImputer, KNNImputer)}
    ours, theirs = take_turns(jobs).values()
    n_different = np.count_nonzero(~np.isclose(*filled.values()))
    report.table("Table", "mrknn (s)", "KNNImputer (s)", "Times faster", "Values that differ")
    name = f"{N_ROWS:,} x {N_FEATURES}, {share:.0%} gaps"
    report.row([name, *map(figure, (ours, theirs, theirs / ours)), n_different])
    report.at_least("The speed-up", theirs / ours, 25)

    report.table("Rows", "Table (MB)", "Peak (MB)", "Peak over table")
    ratios = []
    for n_rows in SIZES:
        rows = _with_gaps(n_rows, share)
        ratios.append((peak := _peak_bytes(rows)) / rows.nbytes)
        report.row([f"{n_rows:,}", *map(figure, (rows.nbytes / 1e6, peak / 1e6, ratios[-1]))])
    report.at_most("The growth of the peak over the table", ratios[-1] / ratios[0], 1.1)
    report.finish()


if __name__ == "__main__":
    main()
