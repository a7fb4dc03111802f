"""`fit` and `predict` as jobs give what they give on one machine, however the work is cut up."""

import csv
import json
import os
import shutil
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mrknn import load
from mrknn.backends import MRJobBackend
from mrknn.cli.cluster import searching
from mrknn.cli.cluster.site import SPLIT_SIZE, Site
from mrknn.filesystems import find_file_system
from mrknn.tables.schema import parsing
from tests.clusters.hadoop import hadoop

SMALL_SPLITS = "-D", f"{SPLIT_SIZE}=4000"
DETAIL = "-k", 7, "--proba", "--weights", "distance"


def table(n_rows, seed):
    """Return rows on a coarse grid, where most distances are tied, with gaps in one column."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 15, (2, n_rows)) + 0.5
    return pd.DataFrame(
        {
            "id": [f"row {seed}-{at}" for at in range(n_rows)],
            "x": np.where(rng.random(n_rows) < 0.05, np.nan, x),
            "y": y * y,
            "town": rng.choice(["Oslo", "Rome, Italy"], n_rows),
            "label": np.where(x + rng.normal(size=n_rows) * 3 > y, "east", "north"),
        }
    )


@pytest.fixture(autouse=True)
def tables(mrknn):
    Path("train").mkdir()
    train, test = table(700, 0), table(260, 1)
    train[:350].to_csv("train/a.csv", index=False)
    train[350:690].to_parquet("train/b.parquet", index=False, row_group_size=100)
    train[690:].to_csv("train/c.csv.gz", index=False)
    test.loc[3, "y"] = np.nan
    test.to_csv("test.csv", index=False)
    test.drop(columns="id").to_csv("bare.csv", index=False)


@pytest.fixture
def routed(monkeypatch):
    """No model fits a node, and a split is several batches."""
    monkeypatch.setattr(Site, "model_bytes", 0)
    monkeypatch.setattr(searching, "RECORD_BYTES", 20_000)


@pytest.fixture
def jobs(monkeypatch):
    """The names of the jobs so far."""
    names, launch = [], MRJobBackend._launch

    def spy(backend, kind, *arguments):
        names.append(kind.__name__)
        return launch(backend, kind, *arguments)

    monkeypatch.setattr(MRJobBackend, "_launch", spy)
    return names


def rows_of(*paths):
    return [row for path in paths for row in csv.DictReader(Path(path).read_text().splitlines())]


def locally(mrknn, *options, test="test.csv"):
    """Return the rows and the scores of a prediction on this machine."""
    ran = mrknn.succeeds("predict", "train", "--test", test, *options, "-o", "here.csv")
    return rows_of("here.csv"), ran.out


def in_parts(mrknn, *options, test="test.csv"):
    output = Path(f"{uuid.uuid4().hex}.csv").absolute()
    options = "--test", test, "-r", "inline", *SMALL_SPLITS, *options, "-o", f"file://{output}"
    ran = mrknn.succeeds("predict", *options)
    marker, *parts = sorted(output.iterdir())
    assert marker.name == "_SUCCESS" and len(parts) > 1
    return rows_of(*parts), ran.out


def test_a_model_is_stored_by_tasks_and_replicated(mrknn, jobs):
    options = *DETAIL[:2], "--scale", "standard"
    mrknn.succeeds("fit", "train", *options, "-o", "there", "-r", "inline", *SMALL_SPLITS)
    mrknn.succeeds("fit", "train", *options, "-o", "here")
    there, here = (
        load(name).predict_proba(table(50, 2)[["x", "y", "town"]]) for name in ("there", "here")
    )
    assert there.tobytes() == here.tobytes()
    expected = locally(mrknn, *DETAIL, *options, test="bare.csv")
    assert in_parts(mrknn, "--model", "there", *DETAIL, test="bare.csv") == expected
    assert jobs[-1] == "MapStageJob"


@pytest.mark.parametrize(
    "options",
    [
        [*DETAIL, "--neighbors", 2, "--keep", "town"],
        ["--max-k", 9, "--ties", "first", "--metric", "cosine"],
        ["--task", "regress", "--label", "y", "--drop", "label", "--feature-weights", "auto"],
    ],
    ids=["route", "grid", "regress"],
)
def test_queries_are_routed(mrknn, routed, jobs, options):
    assert in_parts(mrknn, "train", "--partitions", 5, *options) == locally(mrknn, *options)
    assert jobs[-3:] == ["FirstShuffleJob", "LaterShuffleJob", "LaterShuffleJob"]


def test_a_local_output_is_one_file(mrknn, routed):
    options = "--test", "test.csv", *DETAIL, "--partitions", 3
    expected = mrknn.succeeds("predict", "train", *options, "-o", "-").out
    options += "-r", "inline", *SMALL_SPLITS
    assert mrknn.succeeds("predict", "train", *options, "-o", "-").out == expected


def test_medians_are_found_only_for_gaps(mrknn, jobs):
    table(99, 3).dropna().to_csv("whole.csv", index=False)
    table(30, 4).dropna().to_csv("test.csv", index=False)
    assert mrknn.predict("-r", "inline", train="whole.csv") == mrknn.predict(train="whole.csv")
    assert len(jobs) == 3


def test_a_file_with_line_breaks_in_its_cells_is_read_whole(mrknn):
    rows = table(400, 0).assign(town=np.tile(["Oslo\n" * 20 + "x", "Rome"], 200))
    shutil.rmtree("train")
    rows.to_csv("train", index=False)
    assert in_parts(mrknn, "train", "-k", 3) == locally(mrknn, "-k", 3)


def test_refusals_leave_nothing(mrknn):
    output = "-r", "inline", *SMALL_SPLITS, "-o", f"file://{os.getcwd()}/out.csv"
    pd.concat([table(260, 1), table(1, 1)]).to_csv("twice.csv", index=False)
    assert "'row 1-0'" in mrknn.refusal(*output, train="train", test="twice.csv")
    Path("out.csv").mkdir()
    Path("out.csv/mine").touch()
    assert "out.csv" in mrknn.refusal(*output, train="train")
    assert Path("out.csv/mine").exists()


def test_a_model_in_a_bucket(mrknn, bucket, routed):
    model, system = f"{bucket}/model", find_file_system(bucket)
    expected = locally(mrknn, "-k", 3)
    for options in [], ["-r", "inline", "--partitions", 2]:
        mrknn.succeeds("fit", "train", "-k", 3, "-o", model, *options)
        ran = mrknn.succeeds("predict", "--model", model, "--test", "test.csv", "-o", "out.csv")
        assert (rows_of("out.csv"), ran.out) == expected
    assert in_parts(mrknn, "--model", model) == expected
    with system.open(f"{model}/model.json") as stream:
        names = {"model.json", *json.load(stream)["files"]}
    assert {file.name for file in system.list([model])} == names

    system.upload([Path("test.csv")], f"{bucket}/mine")
    assert "not a stored model" in mrknn("fit", "train", "-o", f"{bucket}/mine").err


@pytest.mark.hadoop
def test_hadoop_keeps_everything_on_hdfs(mrknn, monkeypatch, tmp_path):
    """The files are their owner's alone, and only mrjob.conf says where `hadoop` is."""
    expected, root = locally(mrknn, *DETAIL), f"hdfs:///tmp/my {uuid.uuid4().hex}"
    hadoop("fs", "-mkdir", root)
    hadoop("fs", "-Dfs.permissions.umask-mode=077", "-put", "train", "test.csv", root)
    conf = {"runners": {"hadoop": {"hadoop_bin": shutil.which("hadoop")}}}
    Path("mrjob.conf").write_text(json.dumps(conf))
    options = "-r", "hadoop", "-c", "mrjob.conf", "-D", f"{SPLIT_SIZE}=8000"
    asked = "--model", f"{root}/model", "--test", f"{root}/test.csv", *DETAIL, *options
    with monkeypatch.context() as patch:
        patch.setattr("mrjob.fs.hadoop.HadoopFilesystem._find_hadoop_bin", None)
        patch.setattr(parsing.Parser, "parse", None)
        mrknn.succeeds("fit", f"{root}/train", "-o", f"{root}/model", "--partitions", 2, *options)
        scores = [mrknn.succeeds("predict", *asked, "-o", f"{root}/replicated.csv").out]
        patch.setattr(Site, "model_bytes", 0)
        scores += [mrknn.succeeds("predict", *asked, "-o", f"{root}/routed.csv").out]
    hadoop("fs", "-get", f"{root}/*.csv", f"{root}/model", tmp_path / "train")
    for name, out in zip(["replicated", "routed"], scores, strict=True):
        assert (rows_of(*sorted(tmp_path.glob(f"train/{name}.csv/part-*"))), out) == expected
    assert load(tmp_path / "train" / "model").n_samples_fit_ == 700
    assert hadoop("fs", "-stat", "%a", f"{root}/model").strip() == "700"
