"""Kernels compile and are cached wherever, and by however many processes, mrknn is run."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

SCRIPT = """
import numpy as np
from mrknn.search import Method, Workers
from mrknn.search.dense.direct.brute import _search_all

rows = np.array([[3], [1], [2]], "{dtype}")
found = Method().build(rows, Workers()).search(np.zeros((1, 1)), 3, Workers())
assert found.rows.tolist() == [[1, 2, 0]] and found.distances.tolist() == [[1, 2, 3]]
print("loaded" if _search_all.stats.cache_hits else "compiled")
"""


def start(cache, folder=ROOT, dtype="f8"):
    return subprocess.Popen(
        [sys.executable, "-B", "-c", SCRIPT.format(dtype=dtype)],
        env=os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(folder)},
        cwd=cache,
        stdout=subprocess.PIPE,
        text=True,
    )


def outcome(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.strip()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache that two processes filled at once, with different signatures."""
    folder = tmp_path_factory.mktemp("cache")
    outcomes = list(map(outcome, [start(folder, dtype=dtype) for dtype in ("f4", "f8")]))
    assert "compiled" in outcomes
    return folder


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_later_process_loads_what_two_compiled_at_once(cache, dtype):
    assert outcome(start(cache, dtype=dtype)) == "loaded"


def test_a_package_that_cannot_be_written_to_is_cached_too(cache, tmp_path):
    archive = shutil.make_archive(tmp_path / "package", "zip", ROOT, "mrknn")
    assert outcome(start(cache, archive)) == "loaded"


def test_a_change_to_any_search_module_recompiles(cache, tmp_path):
    shutil.copytree(ROOT / "mrknn", tmp_path / "mrknn")
    with (tmp_path / "mrknn" / "search" / "metrics" / "formulas.py").open("a") as module:
        module.write("# An upgrade.\n")
    assert outcome(start(cache, tmp_path)) == "compiled"


def test_a_damaged_cache_is_not_run(cache, tmp_path):
    shutil.copytree(cache, tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "mrknn").iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert outcome(start(tmp_path)) == "compiled"
