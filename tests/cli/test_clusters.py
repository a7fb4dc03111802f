"""Every backend writes the same file, with its tasks reading the training files."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
import pytest

from mrknn.tables.schema import parsing
from tests.cli.tables import HEADER, as_csv, write, write_customers

DETAIL = "--proba", "--weights", "distance", "--scale", "standard"


@pytest.fixture
def expected(mrknn):
    """Save the training rows as three files too, and return the default backend's result."""
    train, _ = write_customers()
    write("parts/0.csv", [HEADER, *train[:50]])
    write("parts/1.csv.gz", gzip.compress(as_csv([HEADER, *train[50:53]]).encode()))
    pd.DataFrame(train[53:], columns=HEADER).to_parquet("parts/2.parquet")
    return written(mrknn)


def written(mrknn, *options, **files):
    mrknn.predict(*DETAIL, *options, **files)
    return Path("predictions.json").read_bytes()


@pytest.fixture
def no_parsing_here(monkeypatch):
    """Fail if this process parses any rows but the test file's."""
    parse = parsing.Parser.parse

    def parse_test_rows(parser, cells):
        assert cells.file.endswith("test.csv")
        return parse(parser, cells)

    monkeypatch.setattr(parsing.Parser, "parse", parse_test_rows)


def test_the_mrjob_tutorials_command_line(mrknn):
    write_customers()
    predictions = mrknn.predict()
    tutorial = "predict -r inline --max_K 10 --test test.csv train.csv -o -"
    assert mrknn.succeeds(*tutorial.split()).out == Path("predictions.json").read_text()
    assert len(predictions) == 25


@pytest.mark.parametrize("options", [["--partitions", 3], ["--memory", "8K"]])
def test_worker_processes(mrknn, expected, options):
    assert written(mrknn, "--backend", "multiprocessing", *options, train="parts") == expected


def test_mrjobs_local_runner(mrknn, expected, no_parsing_here):
    assert written(mrknn, "-r", "local", train="parts") == expected


def test_tune_on_a_runner(mrknn):
    write_customers()
    scores = mrknn.succeeds("tune", "train.csv").out
    assert mrknn.succeeds("tune", "train.csv", "-r", "inline").out == scores


def test_a_tasks_fault_is_named(mrknn, expected):
    write("parts/3.csv", [HEADER, [1, "tall", 1, "Oslo", "no", "basic"]])
    message = mrknn.refusal("-r", "inline", train="parts")
    assert message.startswith("mrknn: error: parts/3.csv, line 2, column 'Height': 'tall'")


def test_a_uri_without_hadoop(mrknn, expected, monkeypatch):
    monkeypatch.setattr("os.environ", {"PATH": "nowhere"})
    assert "needs the hadoop command" in mrknn.refusal(train="hdfs:///train.csv")


@pytest.mark.spark
def test_spark(mrknn, expected, spark, no_parsing_here, shared_path):
    parts = shutil.copytree("parts", shared_path / "parts")
    assert written(mrknn, "--backend", "spark", train=f"file://{parts}") == expected


@pytest.mark.hadoop
def test_hadoop_is_sent_local_files(mrknn, expected):
    """Small splits are fetched by their spans from a folder that has a relative path."""
    small = "-D", "mapreduce.input.fileinputformat.split.maxsize=4000"
    assert written(mrknn, "-r", "hadoop", *small, train="parts") == expected
    assert "no such file" in mrknn.refusal("-r", "hadoop", train="hdfs:///tmp/*.tsv")
