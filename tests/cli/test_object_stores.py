"""Tables in a mock S3."""

import gzip
from pathlib import Path

import pandas as pd
import pytest

from mrknn.filesystems import find_file_system
from tests.cli.tables import HEADER, as_csv, write, write_customers


@pytest.fixture
def store(mrknn, bucket):
    """The bucket's file system, once it holds the training rows in three files and the test's."""
    train, _ = write_customers()
    write("parts/0.csv", [HEADER, *train[:50]])
    write("parts/1.csv.gz", gzip.compress(as_csv([HEADER, *train[50:53]]).encode()))
    write("parts/_SUCCESS", b"")
    pd.DataFrame(train[53:], columns=HEADER).to_parquet("parts/2.parquet")
    system = find_file_system(bucket)
    system.upload([Path("parts"), Path("test.csv")], bucket)
    return system


@pytest.mark.parametrize("train", ["parts", "p*/[0-2].*"])
def test_tables_are_read_and_written_without_hadoop(mrknn, bucket, store, train, monkeypatch):
    mrknn.predict()
    monkeypatch.setenv("PATH", "nowhere")
    output = f"{bucket}/results/all.json"
    mrknn.succeeds("predict", f"{bucket}/{train}", "--test", f"{bucket}/test.csv", "-o", output)
    with store.open(output) as stream:
        assert stream.read() == Path("predictions.json").read_bytes()


def test_mistakes_are_named(mrknn, bucket, store):
    assert "no such file" in mrknn.refusal(train=f"{bucket}/absent")
    test = f"{bucket}/test.csv"
    assert "one of the input files" in mrknn.refusal("-o", test, test=test)
