"""`mrknn warm` fills the cache, or says why it cannot."""

import os
import subprocess
import sys
from pathlib import Path

import joblib
import pytest

from mrknn import MRKNNClassifier
from tests.cli.tables import write
from tests.conftest import ROOT

SERVE = """
import joblib, os
from numba.core.event import install_recorder

# As on a read-only file system, where even root may not write.
os.access = lambda path, mode: mode != os.W_OK
with install_recorder("numba:compile") as compilations:
    print(*joblib.load("model.joblib").predict([[1.5]]), len(compilations.buffer))
"""


def test_a_warm_read_only_cache_serves_a_model_without_compiling(mrknn, monkeypatch):
    joblib.dump(MRKNNClassifier(1).fit([[1.0], [9.0]], ["oak", "elm"]), "model.joblib")
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    outputs = [
        subprocess.check_output([sys.executable, *arguments], text=True).strip()
        for arguments in (["-m", "mrknn", "warm", "model.joblib"], ["-c", SERVE])
    ]
    assert outputs == [f"The kernels are in {Path('cache', 'mrknn')}", "oak 0"]


def test_with_no_model_the_common_kernels_are_compiled(mrknn, monkeypatch):
    monkeypatch.setattr("mrknn.estimators.warming.BATCH_SIZES", [1])
    monkeypatch.setattr("mrknn.estimators.warming.THREAD_COUNTS", [2])
    assert mrknn.succeeds("warm").out.startswith("The kernels are in ")
    assert not os.listdir()


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_cache_that_would_not_be_read_is_refused(mrknn, monkeypatch):
    os.makedirs("cache/mrknn")
    os.chmod("cache/mrknn", 0o777)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    assert "a folder of yours that only you can write to" in mrknn("warm").err


@pytest.mark.parametrize(
    ("name", "message"), [("train.csv", "as a pickle or joblib file"), ("gone", "No such file")]
)
def test_a_file_that_is_no_model_is_refused(mrknn, name, message):
    write("train.csv", "x,y\n1,a\n")
    status, _, error = mrknn("warm", name)
    assert status == 1 and message in error and name in error


def test_a_stored_model_is_taken(mrknn, monkeypatch):
    monkeypatch.setattr("mrknn.estimators.warming.BATCH_SIZES", [1])
    monkeypatch.setattr("mrknn.estimators.warming.THREAD_COUNTS", [2])
    write("train.csv", "x,town,y\n0.5,Oslo,a\n1.5,Lyon,b\n")
    mrknn.succeeds("fit", "train.csv", "-o", "model")
    assert mrknn.succeeds("warm", "model").out.startswith("The kernels are in ")
    assert "not a stored model" in mrknn("warm", ".").err
