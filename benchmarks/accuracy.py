"""Score learned feature weights against gradient boosting, and time tables with categories."""

import argparse
import io
import tempfile
import tracemalloc
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder

from benchmarks.timing import Report, describe_machine, figure, seconds_of, take_turns
from mrknn import MRKNNClassifier, MRKNNClassifierCV, cli

BOOSTING = "Boosting"
AUTO = "Auto"
MODELS = {
    "Equal weights": MRKNNClassifierCV(scale="minmax"),
    AUTO: MRKNNClassifierCV(scale="minmax", feature_weights="auto"),
    "Auto, Manhattan": MRKNNClassifierCV(
        scale="minmax", feature_weights="auto", metric="manhattan"
    ),
    BOOSTING: HistGradientBoostingClassifier(random_state=0),
}
AIRLINE_ACCURACY = 0.955
AIRLINE_SECONDS = 10
N_ROWS, N_QUERIES, N_NUMBERS = 300_000, 2_000, 5
N_CATEGORIES = 100, 3_000, 40_000
CATEGORY_GAIN = 20
# A hundred times the categories may take this much more memory, for their names.
MEMORY_GROWTH = 1.2


def read(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """Return a file's features, with text as categories, and its last column."""
    frame = pd.read_csv(path).drop(columns=["Unnamed: 0", "id"], errors="ignore")
    X = frame.iloc[:, :-1]
    return X.astype({name: "category" for name in X if X[name].dtype.kind == "O"}), frame.iloc[
        :, -1
    ]


def score_small(folder: Path, report: Report) -> None:
    """Score each table of a folder by three shuffled folds."""
    report.table("Table", *MODELS)
    folds, scores = StratifiedKFold(3, shuffle=True, random_state=0), []
    for path in sorted(folder.glob("*.csv*")):
        X, y = read(path)
        scores.append([cross_val_score(model, X, y, cv=folds).mean() for model in MODELS.values()])
        report.row([path.name.partition(".")[0], *(f"{score:.3f}" for score in scores[-1])])
    means = dict(zip(MODELS, np.mean(scores, axis=0), strict=True))
    report.row(["Mean", *(f"{mean:.4f}" for mean in means.values())])
    report.at_least("The mean accuracy", means[AUTO], means[BOOSTING])


def score_airline(folder: Path, report: Report) -> None:
    """Score the test file, and check that the raw frames give what the command does."""
    train, test = (next(folder.glob(f"{name}*")) for name in ("train", "test"))
    training, held_out = read(train), read(test)
    report.table("Airline", "Accuracy", "`fit` (s)")
    for name, model in MODELS.items():
        model.fit(*(part[:20_000] for part in training))
        seconds = seconds_of(lambda model=model: model.fit(*training))
        score = model.score(*held_out)
        report.row([name, f"{score:.4f}", figure(seconds)])
        if name == AUTO:
            report.at_least("Airline's accuracy", score, AIRLINE_ACCURACY)
            report.at_most("Airline's fit", seconds, AIRLINE_SECONDS)
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        output = str(Path(scratch, "out.csv"))
        cli.main(["predict", str(train), "--test", str(test), "-k", "5", "-q", "-o", output])
        written = pd.read_csv(output).iloc[:, -1]
    ours = MRKNNClassifier(scale="minmax").fit(*training).predict(held_out[0])
    report.at_most("The number of rows on which the command differs", (written != ours).sum(), 0)


def many_categories(sizes: tuple[int, ...]) -> tuple[pd.DataFrame, Any, pd.DataFrame]:
    """Return uniform numbers beside columns of equally likely words: rows, labels and queries."""
    rng, n_rows = np.random.default_rng(0), N_ROWS + N_QUERIES
    frame = pd.DataFrame(rng.random((n_rows, N_NUMBERS))).add_prefix("number ")
    for at, size in enumerate(sizes):
        frame[f"word {at}"] = np.char.add("w", rng.integers(size, size=n_rows).astype(str))
    return frame[:N_ROWS], rng.integers(3, size=N_ROWS), frame[N_ROWS:]


def peak_megabytes(sizes: tuple[int, ...]) -> float:
    """Return the most that Python and NumPy hold during a fit and a search."""
    X, y, queries = many_categories(sizes)
    tracemalloc.start()
    MRKNNClassifier(scale="minmax").fit(X, y).predict(queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def time_categories(report: Report) -> None:
    """Time `fit` and `predict` against scikit-learn on sparse one-hot rows."""
    X, y, queries = many_categories(N_CATEGORIES)
    marks = make_pipeline(
        OneHotEncoder(handle_unknown="ignore"), FunctionTransformer(lambda rows: rows * 0.5**0.5)
    )
    columns = (MinMaxScaler(), X.columns[:N_NUMBERS]), (marks, X.columns[N_NUMBERS:])
    models = {
        "mrknn": MRKNNClassifier(scale="minmax"),
        "scikit-learn": make_pipeline(
            make_column_transformer(*columns, sparse_threshold=1), KNeighborsClassifier(n_jobs=-1)
        ),
    }
    found = {"mrknn": models["mrknn"].fit(X, y).predict(queries)}
    times = take_turns(
        {
            name: lambda name=name: found.update({name: models[name].fit(X, y).predict(queries)})
            for name in models
        }
    )
    report.table(f"{N_ROWS:,} rows, {N_QUERIES:,} queries", "Seconds", "Times faster")
    for name, seconds in times.items():
        report.row([name, figure(seconds), figure(times["scikit-learn"] / seconds)])
    report.at_least("The gain on categories", times["scikit-learn"] / times["mrknn"], CATEGORY_GAIN)
    report.at_least("The share of equal answers", np.equal(*found.values()).mean(), 0.999)
    peaks = {sizes: peak_megabytes(sizes) for sizes in ((100, 300, 400), N_CATEGORIES)}
    report.table("Categories", "Peak memory (MB)")
    for sizes, peak in peaks.items():
        report.row([sizes, figure(peak)])
    few, many = peaks.values()
    report.at_most("The growth of memory", many / few, MEMORY_GROWTH)


def main() -> None:
    parts = "small", "airline", "categories"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with tables/small and tables/airline")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    options, report = parser.parse_args(), Report()
    print(describe_machine("scikit-learn"))
    for name, score in ("small", score_small), ("airline", score_airline):
        if options.data and name in options.only:
            score(options.data / "tables" / name, report)
    if "categories" in options.only:
        time_categories(report)
    report.finish()


if __name__ == "__main__":
    main()
