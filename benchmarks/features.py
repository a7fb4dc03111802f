"""Time each feature through Python and through the command, on a small and a large table."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mrknn
from benchmarks.peers import K
from benchmarks.timing import Report, describe_machine, figure, take_turns
from benchmarks.workloads import table

SIZES = 2000, 500_000
N_NUMBERS = 9
N_CATEGORIES = 4, 30
ROWS_A_QUERY = 10
MAX_K = 30
N_TEST_FILES = 50


class Feature(NamedTuple):
    """A job in Python, and the command's arguments for the same. Either may be None."""

    name: str
    job: Callable[[], Any] | None
    arguments: str | None


def _draw(n_rows: int) -> pd.DataFrame:
    """Return numbers with a few gaps, text, a class and an amount, which follow the first few."""
    rng = np.random.default_rng(n_rows)
    frame = pd.DataFrame(table(rng, n_rows, N_NUMBERS)).add_prefix("x")
    amounts = frame["x0"] * frame["x1"] + frame["x3"] + 0.3 * rng.standard_normal(n_rows)
    frame.loc[rng.random(n_rows) < 0.02, "x6"] = np.nan
    for count in N_CATEGORIES:
        frame[f"kind{count}"] = np.char.add("k", rng.integers(count, size=n_rows).astype(str))
    return frame.assign(amount=amounts, label=pd.qcut(amounts, 3, list("abc")).astype(str))


def _features(n_rows: int, folder: Path) -> Iterator[Feature]:
    frame = _draw(n_rows + n_rows // ROWS_A_QUERY)
    train, test = frame[:n_rows], frame[n_rows:]
    train.to_parquet(folder / "train.parquet", index=False)
    test.to_parquet(folder / "test.parquet", index=False)
    (folder / "tests").mkdir()
    for part in range(N_TEST_FILES):
        test[part::N_TEST_FILES].to_parquet(folder / "tests" / f"{part}.parquet", index=False)
    X, queries = (part.drop(columns=["amount", "label"]) for part in (train, test))

    def fit(kind: Any = mrknn.MRKNNClassifier, y: str = "label", **parameters: Any) -> Any:
        weights = {key: parameters.pop(key) for key in parameters.keys() & {"sample_weight"}}
        parameters |= {"max_k": MAX_K} if "CV" in kind.__name__ else {"n_neighbors": K}
        return kind(scale="minmax", **parameters).fit(X, train[y], **weights)

    def whole(*given: Any, **parameters: Any) -> Callable[[], Any]:
        return lambda: fit(*given, **parameters).predict(queries)

    classify = "train.parquet --no-id --drop amount"
    regress = "train.parquet --no-id --drop label --label amount --task regress"
    answer = f"--test test.parquet -k {K} -o out.parquet"
    predict, tune = f"predict {classify} {answer}", f"tune {classify} --max-k {MAX_K}"
    yield Feature("A table, with shared ties", whole(), predict)
    yield Feature('`ties="first"`', whole(ties="first"), f"{predict} --ties first")
    for name in "tricube", "gaussian":
        yield Feature(f"{name.title()} weights", whole(weights=name), f"{predict} --weights {name}")
    yield Feature("Sample weights", whole(sample_weight=np.linspace(1, 2, n_rows)), None)
    yield Feature("Given feature weights", whole(feature_weights={"x0": 3, "x1": 2}), None)
    yield Feature(
        "Learned feature weights",
        whole(feature_weights="auto"),
        f"{predict} --feature-weights auto",
    )
    yield Feature(
        "Regression", whole(mrknn.MRKNNRegressor, "amount"), f"predict {regress} {answer}"
    )
    yield Feature("16 partitions", whole(n_partitions=16), f"{predict} --partitions 16")
    yield Feature(
        "Worker processes", whole(backend="multiprocessing"), f"{predict} --backend multiprocessing"
    )
    yield Feature("Rows kept on disk", None, f"{predict} --memory 40M")
    yield Feature(
        f"{N_TEST_FILES} test files", None, predict.replace("--test test.parquet", "--test tests")
    )
    yield Feature("Choosing K", partial(fit, mrknn.MRKNNClassifierCV), tune)
    yield Feature(
        "Choosing K by balanced accuracy",
        partial(fit, mrknn.MRKNNClassifierCV, scoring="balanced_accuracy"),
        f"{tune} --scoring balanced_accuracy",
    )
    yield Feature(
        "Choosing K by five folds", partial(fit, mrknn.MRKNNClassifierCV, cv=5), f"{tune} --cv 5"
    )
    yield Feature(
        "Choosing K for regression",
        partial(fit, mrknn.MRKNNRegressorCV, "amount"),
        f"tune {regress} --max-k {MAX_K}",
    )
    stored = folder / "python.mrknn"
    yield Feature("Fitting and storing", lambda: fit().save(stored), f"fit {classify} -o model")
    yield Feature(
        "Predicting from a stored model",
        lambda: mrknn.load(stored).predict(queries),
        f"predict --model model {answer}",
    )
    yield Feature("Warming, once warm", lambda: mrknn.warm(mrknn.load(stored)), "warm model")


def _run(arguments: str, folder: Path) -> None:
    command = [sys.executable, "-m", "mrknn", *arguments.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="features whose names hold this")
    parser.add_argument("--rows", nargs="+", type=int, default=SIZES)
    options, report = parser.parse_args(), Report()
    print(describe_machine("pandas", "pyarrow"))
    for n_rows in options.rows:
        report.table(f"{n_rows:,} rows", "Python (ms)", "Command (ms)")
        with tempfile.TemporaryDirectory() as folder:
            for name, job, arguments in _features(n_rows, Path(folder)):
                if not any(text in name for text in options.only or [""]):
                    continue
                doors = {
                    "Python": job,
                    "Command": arguments and partial(_run, arguments, Path(folder)),
                }
                jobs = {door: own for door, own in doors.items() if own}
                for own in jobs.values():
                    own()
                times = take_turns(jobs, most_turns=2)
                report.row([name, *(figure(1000 * times[d]) if d in times else "" for d in doors)])


if __name__ == "__main__":
    main()
