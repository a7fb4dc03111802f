"""JoblibBackend, beyond the contract."""

import os
import subprocess
import sys
from contextlib import suppress

import joblib
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

from mrknn import MRKNNClassifier
from mrknn.backends import BackendError, JoblibBackend, processes
from mrknn.backends.sharing import SharedPickle
from mrknn.sources import mapped
from tests.backends import tasks
from tests.backends.checks import (
    assert_ctrl_c_ends_the_tasks,
    assert_exact,
    tied_data,
    with_faulty_metric,
)
from tests.conftest import ROOT

ROWS, LABELS, QUERIES = tied_data()


def fitted(**parameters):
    parameters = {"backend": JoblibBackend(inline=False), "n_jobs": 2} | parameters
    return MRKNNClassifier(**parameters).fit(ROWS, LABELS)


def test_small_calls_start_no_pool_and_copy_nothing(temp_folder, monkeypatch):
    monkeypatch.delattr(processes, "Parallel")
    model = fitted(backend="multiprocessing")
    for query in QUERIES:
        assert_exact(model, ROWS, query[None])
    assert not any(temp_folder.iterdir())


def test_a_python_metric_soon_makes_a_call_large(tmp_path):
    def traced(left, right):
        if left[0] == right[0] == left[1] == right[1] == 0:
            (tmp_path / str(os.getpid())).touch()
        return tasks.gap(left, right)

    fitted(backend="multiprocessing", metric=traced).predict(QUERIES)
    callers = {int(path.name) for path in tmp_path.iterdir()}
    assert callers and os.getpid() not in callers


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("n_partitions", [1, 3, 20])
def test_every_index_works_from_a_memory_map(algorithm, n_partitions):
    assert_exact(fitted(algorithm=algorithm, n_partitions=n_partitions), ROWS, QUERIES)


def test_shared_arrays_are_aligned_views_of_one_file(tmp_path):
    arrays = [np.arange(3, dtype=np.int8), np.empty(0), np.arange(10**5) / 3]
    shared = SharedPickle.dump(arrays, tmp_path / "shared")
    assert len(shared.skeleton) < 1000
    loaded = shared.load()
    assert [array.tolist() for array in loaded] == [array.tolist() for array in arrays]
    assert not loaded[2].flags.writeable
    assert loaded[2].ctypes.data % 64 == 0


def test_a_large_memory_map_is_not_copied(tmp_path, temp_folder, monkeypatch):
    monkeypatch.setattr(mapped, "MOST_COPIED_VALUES", 100)
    np.save(tmp_path / "rows.npy", ROWS)
    model = fitted().fit(np.load(tmp_path / "rows.npy", mmap_mode="r"), LABELS)
    assert_exact(model, ROWS, QUERIES)
    [shared] = temp_folder.glob("mrknn-*/source")
    assert shared.stat().st_size < ROWS.nbytes / 10


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 5000)])
def test_a_damaged_map_is_an_error_and_is_then_made_again(temp_folder, damage):
    model = fitted()
    model.predict(QUERIES)
    [path] = temp_folder.glob("mrknn-*/source")
    damage(path)
    with pytest.raises(OSError, match="source"):
        model.predict(QUERIES)
    assert_exact(model, ROWS, QUERIES)


def test_a_killed_worker_is_an_error_and_the_next_call_works(tmp_path):
    backend, marker = JoblibBackend(inline=False), tmp_path / "died"
    model, rows, queries = with_faulty_metric(backend, tasks.dying_gap, marker=marker)
    with pytest.raises(BackendError, match="worker process died"):
        model.predict(queries)
    assert_exact(model, rows, queries, "manhattan")


def test_a_lost_dask_worker_is_an_error_or_changes_nothing(dask_client, tmp_path):
    """Dask repeats the task if it can, but not if the rows that were sent to it are lost too."""
    backend = JoblibBackend(inline=False)
    with joblib.parallel_config(backend="dask"):
        model, rows, queries = with_faulty_metric(backend, tasks.dying_gap, marker=tmp_path / "hit")
        with suppress(BackendError):
            assert_exact(model, rows, queries, "manhattan")
        assert (tmp_path / "hit").exists()
        dask_client.wait_for_workers(2)
        assert_exact(model, rows, queries, "manhattan")


def test_ctrl_c_ends_the_workers(tmp_path):
    assert_ctrl_c_ends_the_tasks(JoblibBackend(inline=False), tmp_path / "tasks")


def test_joblibs_thread_backend_is_honoured(temp_folder):
    with joblib.parallel_config(backend="threading"):
        assert_exact(fitted(), ROWS, QUERIES)
    assert not any(temp_folder.iterdir())


def test_inside_joblibs_own_workers():
    scores = cross_val_score(fitted(), ROWS, LABELS, cv=2, n_jobs=2, error_score="raise")
    assert scores.tolist() == cross_val_score(MRKNNClassifier(), ROWS, LABELS, cv=2).tolist()


FORK = """
import os, signal, numpy as np
from mrknn import MRKNNClassifier
from mrknn.backends import JoblibBackend

rows = np.arange(40.0)[:, None]
model = MRKNNClassifier(1, backend=JoblibBackend(inline=False), n_jobs=2).fit(rows, range(40))
model.predict(rows)
if not (child := os.fork()):
    signal.alarm(20)
    os._exit(int(model.score(rows, range(40)) != 1))
assert os.waitpid(child, 0)[1] == 0
assert model.score(rows, range(40)) == 1
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_its_parents_workers():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK], cwd=ROOT, check=True, timeout=100)
