"""A large read-only memory map is indexed on disk, and its own file is then never read again."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mrknn import MRKNNClassifier
from mrknn.backends import JoblibBackend
from mrknn.search import Method
from mrknn.sources import mapped
from tests import reference
from tests.search.data import draw

ROWS, QUERIES = draw("grid", 0, 2000, 8)
LABELS = np.arange(2000) % 3
PROCESSES = JoblibBackend(inline=False)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "MOST_COPIED_VALUES", 10_000)
    monkeypatch.setattr(mapped, "PARTITION_BYTES", 30_000)
    monkeypatch.setattr("mrknn.prediction.model.MOST_JOINED_BYTES", 10_000)
    np.save(tmp_path / "rows.npy", ROWS)
    return tmp_path / "rows.npy"


def fit(rows, **parameters):
    return MRKNNClassifier(**parameters).fit(rows, LABELS[: len(rows)])


def edit_in_place(path):
    status, writable = path.stat(), np.load(path, mmap_mode="r+")
    writable[1500, 3] += 1
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"n_partitions": 11, "metric": "cosine"}, {"backend": PROCESSES, "n_jobs": 2}],
)
def test_a_map_gives_the_reference(path, parameters):
    model, metric = fit(np.load(path, mmap_mode="r"), **parameters), parameters.get("metric")
    for queries in QUERIES, None:
        expected = reference.neighbors(ROWS, queries, 5, metric or "euclidean")
        assert_array_equal(model.kneighbors(queries), expected)


@pytest.mark.parametrize("backend", ["threading", PROCESSES])
def test_a_view_of_a_map_in_another_layout(path, backend):
    np.save(path, np.asfortranarray(ROWS, np.float32))
    view = np.load(path, mmap_mode="r")[:100:-1, 1:]
    expected = reference.neighbors(view, QUERIES[:, 1:], 5)
    assert_array_equal(fit(view, backend=backend, n_jobs=2).kneighbors(QUERIES[:, 1:]), expected)


def test_the_rows_are_not_copied(path, monkeypatch):
    monkeypatch.setattr(mapped, "PARTITION_BYTES", 1_600_000)
    np.save(path, np.random.default_rng(0).random((200_000, 20)))
    rows = np.load(path, mmap_mode="r")
    model = MRKNNClassifier(1).fit(rows, labels := np.arange(len(rows), dtype=np.uint8))
    model.predict(rows[:3])
    tracemalloc.start()
    assert model.fit(rows, labels).predict(rows[:3]).tolist() == [0, 1, 2]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3


@pytest.mark.parametrize(
    "change",
    [edit_in_place, lambda path: os.truncate(path, 200), lambda path: np.save(path, -ROWS)],
)
@pytest.mark.parametrize("backend", ["threading", PROCESSES])
def test_a_changed_file_changes_no_answer(path, change, backend):
    model = fit(np.load(path, mmap_mode="r"), backend=backend, n_jobs=2)
    change(path)
    for asked, used in (
        (QUERIES, model),
        (None, model),
        (QUERIES, pickle.loads(pickle.dumps(model))),
    ):
        assert_array_equal(used.kneighbors(asked), reference.neighbors(ROWS, asked, 5))


def test_no_search_indexes_the_rows_again(path, monkeypatch):
    model = fit(np.load(path, mmap_mode="r"))
    monkeypatch.delattr(Method, "build")
    assert_array_equal(model.kneighbors(QUERIES), reference.neighbors(ROWS, QUERIES, 5))


@pytest.mark.parametrize("mode, n_rows", [("r", 1200), ("r+", 2000), ("c", 2000)])
def test_small_and_writable_maps_are_copied(path, mode, n_rows):
    model = fit(np.load(path, mmap_mode=mode)[:n_rows])
    np.save(path, -ROWS)
    assert_array_equal(model.kneighbors(QUERIES), reference.neighbors(ROWS[:n_rows], QUERIES, 5))


def test_values_are_checked_in_fit(path):
    np.load(path, mmap_mode="r+")[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fit(np.load(path, mmap_mode="r"))
