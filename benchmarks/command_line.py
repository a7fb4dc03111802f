"""Time the `mrknn` command as whole processes, and measure its memory on a file of 4 GB.

python -m benchmarks.command_line [--data DIR] [--only scripts|file]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks import command_line_files as files
from benchmarks.timing import Report, describe_machine, figure, take_turns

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


def watch(*command: object) -> tuple[float, float]:
    """Return a command's seconds, and the most megabytes that it held outside mapped files."""
    start, most = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        most = max(most, memory.rss - memory.shared)
        time.sleep(POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - start, most / 1e6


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


def search_file(folder: Path, n_bytes: int) -> tuple[float, float]:
    train, test = files.write_large_table(folder, n_bytes)
    return watch(*MRKNN, "predict", train, "--test", test, "-o", folder / "out.json", "-q")


def measure_large(report: Report, folder: Path) -> None:
    report.table("Training file, GB", "Seconds", "Private memory, MB")
    search_file(folder, LARGE_BYTES // 10)
    taken = []
    for n_bytes in (LARGE_BYTES // 10, LARGE_BYTES):
        seconds, megabytes = search_file(folder, n_bytes)
        report.row([f"{n_bytes / 1e9:g}", figure(seconds), figure(megabytes)])
        report.at_most("private memory", megabytes, MOST_PRIVATE_MB)
        taken.append(seconds)
    report.at_most("growth of time", taken[1] / taken[0], MOST_GROWTH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds tables/airline and tables/sfcrime")
    parser.add_argument("--only", choices=["scripts", "file"])
    options = parser.parse_args()
    print(describe_machine("pyarrow", "pandas", "scikit-learn"))
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "file":
            time_scripts(report, options.data, Path(folder))
        if options.only != "scripts":
            measure_large(report, Path(folder))
    report.finish()


if __name__ == "__main__":
    main()
