"""Tables for the Spark stages, and what the local estimators make of them."""

import numpy as np
import pyarrow as pa
from numpy.testing import assert_array_equal

POINT = ["x", "y.z"]
MIXED = ["x", "gappy", "town", "flag", "when", "serial", "embedding"]


def make_table(n_rows, seed):
    """Return columns of every kind. `POINT` lies on a grid, a third of it at one spot."""
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 25, (2, n_rows)) * (rng.random(n_rows) > 1 / 3) * 0.1
    ticks = 1_700_000_000_000_000 + rng.integers(0, 10**9, n_rows)
    return pa.table(
        {
            "id": np.arange(n_rows),
            **dict(zip(POINT, points, strict=True)),
            "gappy": pa.array(rng.normal(size=n_rows), mask=rng.random(n_rows) < 0.2),
            "town": pa.array(rng.choice(["Ayr", "Bath", "Cork"], n_rows), mask=points[0] == 1),
            "flag": rng.random(n_rows) < 0.5,
            "when": pa.array(ticks, pa.timestamp("us", "UTC")),
            "serial": 2**60 + rng.integers(0, 50, n_rows),
            "embedding": pa.array(rng.random((n_rows, 2)).tolist()),
            "label": rng.integers(0, 3, n_rows),
            "name": rng.choice(["é", "b", "A"], n_rows),
            "value": rng.normal(size=n_rows) * 10.0 ** rng.integers(-9, 9, n_rows),
            "weight": rng.integers(0, 4, n_rows) / 3,
        }
    )


TRAIN, TEST = make_table(1500, 0), make_table(400, 1)


def points(table):
    return np.column_stack([table[name] for name in POINT])


def column(rows, name):
    """Return a column of some collected rows, in order of their ids."""
    cells = [row[name] for row in sorted(rows, key=lambda row: row["id"])]
    return np.array([cell.toArray() if hasattr(cell, "toArray") else cell for cell in cells])


def assert_same_answers(frame, local, queries):
    """Check every new column of a transformed `TEST` against a local estimator."""
    rows = frame.collect()
    assert_array_equal(column(rows, "id"), TEST["id"])
    assert_array_equal(column(rows, "prediction"), local.predict(queries))
    if hasattr(local, "predict_proba"):
        assert_array_equal(column(rows, "probability"), local.predict_proba(queries))
    if local.max_k:
        assert_array_equal(column(rows, "predictions"), local.predict_all_k(queries))
    return rows
