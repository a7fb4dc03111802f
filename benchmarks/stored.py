"""Time saving and opening a large stored model, and one row's answer from it."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import Report, describe_machine, figure, seconds_of
from mrknn import MRKNNClassifier, load

SHAPES = (30_000_000, 3), (700_000, 384)


def _one_row(model: MRKNNClassifier, queries: np.ndarray) -> float:
    def ask() -> None:
        for query in queries:
            model.predict(query[None])

    return min(timeit.repeat(ask, number=1, repeat=3)) / len(queries)


def main() -> None:
    report, rng = Report(), np.random.default_rng(0)
    print(describe_machine())
    titles = "`save` (s)", "`load` (ms)", "First row (s)", "A later row (ms)", "In memory (ms)"
    report.table("Rows x features", "Folder (GB)", *titles)
    for shape in SHAPES:
        rows, queries = (rng.random(size, np.float32) for size in (shape, (20, shape[1])))
        model = MRKNNClassifier().fit(rows, np.arange(len(rows)) % 3)
        held = _one_row(model, queries)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.mrknn")
            saving, opening = seconds_of(partial(model.save, path)), seconds_of(partial(load, path))
            stored = load(path)
            first, later = (
                seconds_of(partial(stored.predict, queries[:1])),
                _one_row(stored, queries),
            )
            np.testing.assert_array_equal(stored.kneighbors(queries), model.kneighbors(queries))
            size = sum(file.stat().st_size for file in path.iterdir()) / 1e9
        cells = size, saving, 1000 * opening, first, 1000 * later, 1000 * held
        report.row([f"{shape[0]:,} x {shape[1]}", *map(figure, cells)])
        report.at_most("Opening, in ms,", 1000 * opening, 50)
        report.at_most("One row's time over the model's in memory", later / held, 2)
    report.finish()


if __name__ == "__main__":
    main()
