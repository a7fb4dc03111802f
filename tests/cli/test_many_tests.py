"""`--test` takes many files, and holds few of their rows."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mrknn.tables.schema.parsing import Chunk
from tests.cli.tables import HEADER, write, write_customers


@pytest.fixture
def parts(mrknn):
    """Save the test rows as four files too, and return them."""
    _, test = write_customers()
    write("new/a.csv", [HEADER, *test[:7]])
    write("new/b.csv", [HEADER])
    write("new/c.csv", [row[4::-1] for row in [HEADER, *test[7:10]]])
    pd.DataFrame(test[10:], columns=HEADER).astype({"id": int}).to_parquet("new/d.parquet")
    return test


@pytest.mark.parametrize("memory", ["1G", "8K"])
@pytest.mark.parametrize("keys", [[], ["--no-id"]])
def test_files_folders_and_globs(mrknn, parts, monkeypatch, memory, keys):
    expected = list(mrknn.predict("--keep", "Member", *keys).items())
    monkeypatch.setattr("mrknn.backends.Backend.batch_bytes", 2000)
    options = "--keep", "Member", "--memory", memory, *keys
    for first, *rest in [["new"], ["new/?.csv", "new/d*"], ["new/*.csv", "--test", "new/d*"]]:
        assert list(mrknn.predict(*rest, *options, test=first).items()) == expected
    mrknn.succeeds("predict", "--test", "new", "train.csv", "-o", "out.parquet", *options)
    assert pd.read_parquet("out.parquet")["id"].tolist() == list(dict(expected))


def test_only_the_files_with_labels_are_scored(mrknn, parts):
    found = mrknn.predict("-k", 3, "--report", "report.json", test="new")
    right = [found[row[0]] == row[5] for row in parts[:7] + parts[10:]]
    assert json.loads(Path("report.json").read_text())["scores"][0]["accuracy"] == np.mean(right)


@pytest.mark.parametrize("memory", ["1G", "8K"])
def test_an_id_in_two_files(mrknn, parts, memory):
    write("new/e.csv", [HEADER, parts[12]])
    message = mrknn.refusal("--memory", memory, "-o", "-", test="new")
    assert f"new/e.csv, line 2: the id '{parts[12][0]}'" in message
    assert "is also at new/d.parquet, row 3" in message


def test_equal_hashes_are_not_equal_ids(mrknn, parts, monkeypatch):
    monkeypatch.setattr("mrknn.tables.schema.keys.hash_keys", lambda keys: np.ones(len(keys), "u8"))
    assert len(mrknn.predict(test="new")) == len(parts)


@pytest.mark.parametrize("n_rows", [24, 26])
def test_a_file_that_changes_between_its_readings(mrknn, monkeypatch, n_rows):
    _, test = write_customers()
    changed = [HEADER, *(test + test)[:n_rows]]
    monkeypatch.setattr(Chunk, "n_bytes", 2**40)
    monkeypatch.setattr("mrknn.cli.predict.check_scoring", lambda *_: write("test.csv", changed))
    assert "test.csv changed while" in mrknn.refusal()


def test_memory_grows_by_a_hash_for_each_row(mrknn, monkeypatch):
    monkeypatch.setattr("mrknn.backends.Backend.batch_bytes", 2**18)
    monkeypatch.setattr("mrknn.tables.read.delimited.BLOCK_BYTES", 2**15)
    write("train.csv", "x,y\n0.5,a\n1.5,b\n")
    peaks = []
    for n_rows in 100, 20_000, 100_000:
        write("test.csv", "id,x\n" + "".join(f"row {n:0120},0.{n}\n" for n in range(n_rows)))
        tracemalloc.start()
        mrknn.succeeds("predict", "train.csv", "--test", "test.csv", "--memory", "1M", "-k", 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 10 * 80_000
