"""When a staged training set comes and goes."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mrknn import MRKNNClassifier
from mrknn.backends import JoblibBackend, MRJobBackend
from tests.backends import tasks
from tests.backends.checks import assert_exact, tied_data, with_faulty_metric
from tests.conftest import ROOT

ROWS, LABELS, QUERIES = tied_data()


@pytest.fixture(params=["multiprocessing", "inline"])
def backend(request):
    return MRJobBackend("inline") if request.param == "inline" else JoblibBackend(inline=False)


def fitted(backend):
    return MRKNNClassifier(backend=backend, n_jobs=2).fit(ROWS, LABELS)


def staged(folder):
    return sorted(folder.glob("mrknn*"))


def test_staged_at_the_first_search_privately_and_once(backend, temp_folder):
    model = fitted(backend)
    assert not staged(temp_folder)
    model.predict(QUERIES)
    [folder] = staged(temp_folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    files = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    model.predict(QUERIES[:3])
    assert staged(temp_folder) == [folder]
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == files


@pytest.mark.parametrize("end", ["close", "refit", "del"])
def test_removed_with_the_model(backend, temp_folder, end):
    model = fitted(backend)
    model.predict(QUERIES)
    if end == "del":
        del model
    else:
        model.close() if end == "close" else model.fit(ROWS, LABELS)
    assert not staged(temp_folder)


def test_removed_with_the_backend(temp_folder):
    model = fitted(MRJobBackend("inline"))
    model.predict(QUERIES)
    model.set_params(backend="threading").predict(QUERIES)
    assert not staged(temp_folder)


def test_removed_after_a_failure(backend, temp_folder):
    model, _, queries = with_faulty_metric(backend, tasks.refusing_gap)
    with pytest.raises(tasks.RefusalError):
        model.predict(queries)
    assert not staged(temp_folder)


def test_models_that_share_a_backend_keep_their_own_rows(backend, temp_folder):
    first = fitted(backend)
    second = MRKNNClassifier(backend=backend, n_jobs=2).fit(ROWS[::-1], LABELS)
    assert_exact(first, ROWS, QUERIES)
    assert_exact(second, ROWS[::-1], QUERIES)
    del first
    assert len(staged(temp_folder)) == 1
    assert_exact(second, ROWS[::-1], QUERIES)


def test_threads_share_one_staging(backend, temp_folder):
    model = fitted(backend)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: assert_exact(model, ROWS, QUERIES[start:]), range(4)))
    assert len(staged(temp_folder)) == 1


FORK_THEN_EXIT = """
import os, sys, tempfile
from mrknn import MRKNNClassifier
from mrknn.backends import MRJobBackend

model = MRKNNClassifier(1, backend=MRJobBackend("inline")).fit([[0], [1]], [0, 1])
model.predict([[0]])
if not os.fork():
    sys.exit()
os.wait()
assert os.listdir(tempfile.gettempdir())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_removed_at_exit_but_not_by_a_forked_child(temp_folder):
    environment = os.environ | {"TMPDIR": str(temp_folder)}
    subprocess.run([sys.executable, "-c", FORK_THEN_EXIT], cwd=ROOT, env=environment, check=True)
    assert not any(temp_folder.iterdir())
