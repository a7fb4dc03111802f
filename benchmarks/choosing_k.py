"""Time the choice of K against scikit-learn's grid search, and check that the scores agree."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.timing import Report, describe_machine, figure, take_turns
from benchmarks.workloads import generate, load, table
from mrknn import MRKNNClassifier, MRKNNClassifierCV

N_ROWS = 20_000
MAX_K = 30
N_FOLDS = 5
TARGETS = {"`MRKNNClassifierCV(cv=5)`": 100, "`GridSearchCV(MRKNNClassifier())`": 4}
BASELINE = "`GridSearchCV(KNeighborsClassifier())`"
# Real rows have tied distances, which the two libraries break differently.
LARGEST_GAP = 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with arrays/airline.npz")
    data = parser.parse_args().data
    workload = load("airline", data) if data else generate(table, N_ROWS, 27, 1)
    rows, labels = workload.rows[:N_ROWS], workload.labels[:N_ROWS]

    grid = {"n_neighbors": range(1, MAX_K + 1)}
    tuned, searched = TARGETS
    models = {
        tuned: MRKNNClassifierCV(MAX_K, cv=N_FOLDS),
        searched: GridSearchCV(MRKNNClassifier(), grid, cv=N_FOLDS),
        BASELINE: GridSearchCV(KNeighborsClassifier(), grid, cv=N_FOLDS),
    }
    models[tuned].fit(rows, labels)
    times = take_turns({name: lambda m=m: m.fit(rows, labels) for name, m in models.items()})
    scores = {name: model.cv_results_["mean_test_score"] for name, model in models.items()}

    report = Report()
    print(f"{'airline' if data else 'Generated'}, {N_ROWS:,} x {rows.shape[1]}, K = 1 to {MAX_K}")
    print(describe_machine("scikit-learn"))
    report.table("Search", "Seconds", "Times faster", "Best K", "Accuracy")
    for name, found in scores.items():
        gain = times[BASELINE] / times[name]
        best = found.argmax() + 1, f"{found.max():.4f}"
        report.row([name, figure(times[name]), figure(gain), *best])
        if name in TARGETS:
            report.at_least(name, gain, TARGETS[name])
            report.at_most(f"{name}'s gap", np.abs(found - scores[BASELINE]).max(), LARGEST_GAP)
    report.finish()


if __name__ == "__main__":
    main()
