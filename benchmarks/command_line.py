"""Time the `mrknn` command as whole processes, and measure its memory on a file of 4 GB.

python -m benchmarks.command_line [--data DIR] [--only scripts|embeddings|file]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import command_line_files as files
from benchmarks.timing import Report, describe_machine, figure, take_turns
from mrknn import MRKNNClassifier

MRKNN = [sys.executable, "-m", "mrknn"]
LARGE_BYTES = 4 * 10**9
MOST_PRIVATE_MB = 1000
# Time is linear if ten times the rows take no more than this many times as long.
MOST_GROWTH = 11
POLL_SECONDS = 0.01

PREDICT_SCRIPT = """
import json, sys
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

train, test = (pd.read_csv(path, index_col=0) for path in sys.argv[1:3])
X, Q = train.iloc[:, 1:-1], test.iloc[:, 1:-1]
numbers = X.select_dtypes("number")
low, span, median = numbers.min(), numbers.max() - numbers.min(), numbers.median()

def encode(table):
    scaled = (table[numbers.columns].fillna(median) - low) / span
    return scaled.join(pd.get_dummies(table.drop(columns=numbers.columns)) * 0.5**0.5)

X, Q = encode(X), encode(Q)
model = KNeighborsClassifier(10, n_jobs=-1).fit(X, train.iloc[:, -1])
predicted = model.predict(Q.reindex(columns=X.columns, fill_value=0))
with open(sys.argv[3], "w") as output:
    json.dump(dict(zip(test["id"].tolist(), predicted.tolist())), output)
print((predicted == test.iloc[:, -1]).mean())
"""
TUNE_SCRIPT = """
import sys
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

table = pd.read_csv(sys.argv[1], usecols=["Category", "X", "Y"])
y = table["Category"].astype("category").cat.codes
model = KNeighborsClassifier(50, n_jobs=-1).fit(table[["X", "Y"]].to_numpy(), y)
print((model.predict(None) == y).mean())
"""


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


class Cost(NamedTuple):
    """What a command took. `megabytes` is the most that it held outside mapped files."""

    seconds: float
    cpu_seconds: float
    megabytes: float


def watch(*command: object) -> Cost:
    start, before, most = time.perf_counter(), os.times(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        most = max(most, memory.rss - memory.shared)
        time.sleep(POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return Cost(time.perf_counter() - start, cpu_seconds, most / 1e6)


def race(report: Report, job: str, ours: list[object], script: list[object], target: float) -> None:
    """Time the command against a script, once its kernels are compiled."""
    run(*MRKNN, *ours)
    peer = partial(run, sys.executable, "-c", *script)
    seconds = take_turns({"mrknn": partial(run, *MRKNN, *ours), "peer": peer})
    ratio = seconds["peer"] / seconds["mrknn"]
    report.row([job, *map(figure, seconds.values()), f"{figure(ratio)}x", f"{target}x"])
    report.at_least(job, ratio, target)


def time_scripts(report: Report, data: Path | None, folder: Path) -> None:
    if data:
        train, test = (data / f"tables/airline/{name}.csv.gz" for name in ("train", "test"))
        places, names = data / "tables/sfcrime/train.csv.gz", ("airline", "sfcrime")
    else:
        train, test = files.write_survey(folder, 104_000), files.write_survey(folder, 26_000)
        places, names = files.write_places(folder, 878_000), ("survey", "places")
    report.table("Job", "mrknn, s", "pandas + scikit-learn, s", "Faster by", "Target")
    ours, theirs = folder / "ours.json", folder / "theirs.json"
    predict = ["predict", train, "--test", test, "-k", 10, "-o", ours, "-q"]
    race(report, f"predict, {names[0]}, K=10", predict, [PREDICT_SCRIPT, train, test, theirs], 4)
    options = ["--label", "Category", "--features", "X,Y", "--scale", "none", "--max-k", 50, "-q"]
    job = f"tune, {names[1]}, K=1..50 against K=50"
    race(report, job, ["tune", places, *options], [TUNE_SCRIPT, places], 10)

    found, expected = (json.loads(path.read_bytes()) for path in (ours, theirs))
    agreement = sum(found[key] == label for key, label in expected.items()) / len(expected)
    report.at_least("agreement with scikit-learn", agreement, 0.998)
    seconds = take_turns({"help": partial(run, *MRKNN, "--help")})["help"]
    report.at_most("--help", seconds, 0.3)
    print(f"\n{agreement:.2%} of the predictions agree. --help takes {figure(seconds)} s.")


def time_embeddings(report: Report, data: Path, folder: Path) -> None:
    """Time the command on a list column against the estimator on the same rows in memory."""
    with np.load(data / "arrays/glosses.npz") as arrays:
        rows, queries = (arrays[part].astype(np.float32) for part in ("X_train", "X_test"))
        labels = arrays["y_train"].astype(str)
    train = files.write_embeddings(folder / "train.parquet", rows, labels)
    test, output = files.write_embeddings(folder / "test.parquet", queries), folder / "out.json"
    options = "--metric", "cosine", "-k", 10, "-o", output, "-q"
    command = partial(run, *MRKNN, "predict", train, "--test", test, *options)

    def search() -> list[str]:
        return MRKNNClassifier(10, metric="cosine").fit(rows, labels).predict(queries).tolist()

    command()
    agreement = np.mean(np.equal(search(), list(json.loads(output.read_bytes()).values())))
    whole, own = take_turns({"command": command, "search": search}).values()
    report.table("Job", "mrknn predict, s", "fit + predict in Python, s", "Same predictions")
    report.row(["glosses, a list column, cosine", figure(whole), figure(own), f"{agreement:.2%}"])
    report.at_most("seconds beyond the search", whole - own, 1)
    report.at_least("agreement with the estimator", agreement, 1)


def search_file(folder: Path, n_bytes: int) -> Cost:
    train, test = files.write_large_table(folder, n_bytes)
    return watch(*MRKNN, "predict", train, "--test", test, "-o", folder / "out.json", "-q")


def measure_large(report: Report, folder: Path) -> None:
    report.table("Training file, GB", "Seconds", "Private memory, MB")
    search_file(folder, LARGE_BYTES // 10)
    taken = []
    for n_bytes in (LARGE_BYTES // 10, LARGE_BYTES):
        seconds, _, megabytes = search_file(folder, n_bytes)
        report.row([f"{n_bytes / 1e9:g}", figure(seconds), figure(megabytes)])
        report.at_most("private memory", megabytes, MOST_PRIVATE_MB)
        taken.append(seconds)
    report.at_most("growth of time", taken[1] / taken[0], MOST_GROWTH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds arrays/ and tables/")
    parser.add_argument("--only", choices=["scripts", "embeddings", "file"])
    options = parser.parse_args()
    print(describe_machine("pyarrow", "pandas", "scikit-learn"))
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "scripts"):
            time_scripts(report, options.data, Path(folder))
        if options.only in (None, "embeddings") and options.data:
            time_embeddings(report, options.data, Path(folder))
        if options.only in (None, "file"):
            measure_large(report, Path(folder))
    report.finish()


if __name__ == "__main__":
    main()
