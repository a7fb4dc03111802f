"""Measure `mrknn fit` and `mrknn predict --model` on more rows than `--memory` holds. Linux only.

python -m benchmarks.command_line_stored [--rows N] [--only model|files]

At the full size it needs 20 GB of temporary disk.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.command_line import MRKNN, run, watch
from benchmarks.command_line_files import write_points
from benchmarks.timing import Report, describe_machine, figure, take_turns

SMALL_ROWS = 1_000_000
N_FILES = 200
# The default `--memory`, and the program's own.
MOST_PRIVATE_MB = 2**30 / 1e6 + 300


def measure_model(report: Report, folder: Path, n_rows: int) -> None:
    n_queries, model = n_rows // 10, folder / "model.mrknn"
    train, small, test, few = (
        write_points(folder / f"{seed}.parquet", size, seed, has_ids=True)
        for seed, size in enumerate([n_rows, SMALL_ROWS, n_queries, 1000])
    )
    predict = [*MRKNN, "predict", "-k", 10, "-q", "-o", folder / "out.parquet"]
    # These compile the kernels.
    run(*MRKNN, "fit", small, "-q", "-o", model, "--partitions", 4)
    run(*predict, "--model", model, "--test", few)
    run(*predict, small, "--test", few)

    report.table("Job", "Seconds", "CPU seconds", "Private memory, MB")
    costs = []
    for job, command in {
        f"`fit`, {n_rows:,} rows": [*MRKNN, "fit", train, "-q", "-o", model],
        f"`predict --model`, {n_queries:,} test rows": [*predict, "--model", model, "--test", test],
        f"The same from {SMALL_ROWS:,} rows in memory": [*predict, small, "--test", test],
    }.items():
        costs.append(watch(*command))
        report.row([job, *map(figure, costs[-1])])
        report.at_most(f"private memory of {job}", costs[-1].megabytes, MOST_PRIVATE_MB)
    report.at_most("the stored model's cost", costs[1].cpu_seconds / costs[2].cpu_seconds, 3)
    print(f"\nThe model takes {figure(sum(p.stat().st_size for p in model.iterdir()) / 1e9)} GB.")


def time_files(report: Report, folder: Path) -> None:
    report.table(f"`fit` on {SMALL_ROWS:,} rows", "One file, s", f"{N_FILES} files, s", "Ratio")
    for suffix in "csv", "parquet":
        (parts := folder / suffix).mkdir()
        whole = write_points(folder / f"whole.{suffix}", SMALL_ROWS, 0)
        for number in range(N_FILES):
            write_points(parts / f"{number}.{suffix}", SMALL_ROWS // N_FILES, number)
        for memory in "1G", "100M":
            fit = partial(run, *MRKNN, "fit", "-q", "-o", folder / "small", "--memory", memory)
            fit(whole)
            one, many = take_turns({"": partial(fit, whole), "many": partial(fit, parts)}).values()
            report.row([f"{suffix}, `--memory {memory}`", *map(figure, [one, many, many / one])])
            report.at_most(f"the cost of many {suffix} files", many / one, 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000, help="a tenth as many are tested")
    parser.add_argument("--only", choices=["model", "files"])
    options, report = parser.parse_args(), Report()
    print(describe_machine("pyarrow"))
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "files":
            measure_model(report, Path(folder), options.rows)
        if options.only != "model":
            time_files(report, Path(folder))
    report.finish()


if __name__ == "__main__":
    main()
