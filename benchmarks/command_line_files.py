"""Generated files for the command's benchmark."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

LARGE_FEATURES = 20
LARGE_QUERIES = 1000
BLOCK_ROWS = 200_000
# A cell of the large table, with its separator. Its six decimals are drawn at random.
CELL = b"0.000000,"


def write_survey(folder: Path, n_rows: int) -> Path:
    """Write a questionnaire: a row number, an id, ratings, amounts with gaps, text and a label."""
    random = np.random.default_rng(n_rows)
    mood = random.normal(size=n_rows)
    table = {"id": random.permutation(n_rows)}
    for number in range(14):
        table[f"rating {number}"] = (3 + mood + random.normal(size=n_rows)).clip(0, 5).astype(int)
    for number in range(4):
        amounts = random.exponential(100, n_rows).round()
        table[f"amount {number}"] = np.where(random.random(n_rows) < 0.001, np.nan, amounts)
        table[f"group {number}"] = random.choice(["first", "second", "third"][number > 0 :], n_rows)
    table["verdict"] = np.where(mood + random.normal(0, 0.3, n_rows) > 0, "pleased", "displeased")
    pd.DataFrame(table).to_csv(path := folder / f"survey-{n_rows}.csv")
    return path


def write_places(folder: Path, n_rows: int) -> Path:
    """Write events of 39 kinds at street corners, a few of which see most of them."""
    random = np.random.default_rng(0)
    corners, rates = random.random((35_000, 2)), random.lognormal(0, 1.5, 35_000)
    where = random.choice(len(corners), n_rows, p=rates / rates.sum())
    table = pd.DataFrame(corners[where], columns=["X", "Y"])
    table["Category"] = (where + random.geometric(0.25, n_rows)) % 39
    table.to_csv(path := folder / "places.csv", index=False)
    return path


def write_large_table(folder: Path, n_bytes: int) -> tuple[Path, Path]:
    """Write a training file of uniform numbers and a one-letter label, and a test file."""
    random = np.random.default_rng(0)
    line = np.frombuffer(CELL * LARGE_FEATURES + b"a\n", np.uint8)
    paths = folder / "large.csv", folder / "large-test.csv"
    for path, n_rows in zip(paths, (n_bytes // len(line), LARGE_QUERIES), strict=True):
        with open(path, "wb") as stream:
            for start in range(0, n_rows, BLOCK_ROWS):
                lines = np.tile(line, (min(BLOCK_ROWS, n_rows - start), 1))
                digits = lines[:, :-2].reshape(len(lines), LARGE_FEATURES, len(CELL))[:, :, 2:-1]
                digits += random.integers(10, size=digits.shape, dtype=np.uint8)
                lines[:, -2] += (digits[:, 0, 0] - ord("0")) // 4
                stream.write(lines.data)
            os.fsync(stream.fileno())
    return paths
