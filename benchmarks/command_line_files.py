"""Generated files for the command's benchmark."""

import os
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

LARGE_FEATURES = 20
LARGE_QUERIES = 1000
BLOCK_ROWS = 200_000
POINT_ROWS = 1_000_000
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


def write_points(path: Path, n_rows: int, seed: int, has_ids: bool = False) -> Path:
    """Write three uniform features, and a class that follows the first, as Parquet or CSV."""
    random = np.random.default_rng(seed)
    tables = (
        _points(random, range(start, min(start + POINT_ROWS, n_rows)), has_ids)
        for start in range(0, n_rows, POINT_ROWS)
    )
    first = next(tables)
    kind = pyarrow.csv.CSVWriter
    if path.suffix == ".parquet":
        kind = partial(pyarrow.parquet.ParquetWriter, use_dictionary=["class"], compression="none")
    with kind(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write(table)
    return path


def _points(random: np.random.Generator, rows: range, has_ids: bool) -> pa.Table:
    columns = {"id": np.arange(rows.start, rows.stop) * 7} if has_ids else {}
    columns |= dict(zip("xyz", random.random((3, len(rows))), strict=True))
    classes = (columns["x"] * 3 + random.random(len(rows))).astype(int)
    return pa.table(columns | {"class": pa.array(list("abcd")).take(classes)})


def write_embeddings(path: Path, rows: np.ndarray, labels: np.ndarray | None = None) -> Path:
    """Write rows as one list column."""
    lists = pa.ListArray.from_arrays(np.arange(0, rows.size + 1, rows.shape[1]), rows.ravel())
    table = pa.table({"embedding": lists} | ({} if labels is None else {"label": labels}))
    pyarrow.parquet.write_table(table, path)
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
