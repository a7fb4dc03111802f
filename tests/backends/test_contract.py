"""What every backend and runner must do. Each search on Hadoop is a job, so searches are few."""

import pickle
from functools import reduce

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from mrknn import MRKNNClassifier, MRKNNRegressor
from mrknn.backends import Backend, JoblibBackend, MRJobBackend, SparkBackend, ThreadingBackend
from mrknn.mapreduce import merge
from tests import reference
from tests.backends import tasks
from tests.backends.checks import (
    assert_exact,
    assert_same_bits,
    search,
    tied_data,
    with_faulty_metric,
)


class Backwards(Backend):
    """A backend as a user would write one."""

    def run(self, job):
        return reduce(merge, map(job.map, reversed(range(job.source.n_partitions))))


IN_PROCESS = ("threading", "custom", "inline")


@pytest.fixture(
    params=[
        *IN_PROCESS,
        "multiprocessing",
        "dask",
        "local",
        pytest.param("spark", marks=pytest.mark.spark),
        pytest.param("hadoop", marks=pytest.mark.hadoop),
    ]
)
def name(request):
    return request.param


@pytest.fixture
def backend(name, request):
    if name == "spark":
        made = SparkBackend(request.getfixturevalue("spark"))
    elif name in ("inline", "local", "hadoop"):
        made = MRJobBackend(name)
    elif name in ("multiprocessing", "dask"):
        made = JoblibBackend(inline=False)
    else:
        made = {"threading": ThreadingBackend, "custom": Backwards}[name]()
    if name == "dask":
        request.getfixturevalue("dask_client")
    pool = {"multiprocessing": {"n_jobs": 2}, "dask": {"backend": "dask"}}.get(name, {})
    with joblib.parallel_config(**pool):
        yield made
    made.close()


def test_ties_break_as_in_the_reference_and_progress_is_shown(backend, capsys):
    rows, labels, queries = tied_data(n_rows=1500)
    # Backends that send pieces now send several for each partition, and index some together.
    backend.piece_bytes, backend.block_bytes = 20_000, 30_000
    model = MRKNNClassifier(10, backend=backend, n_partitions=2, verbose=1).fit(rows, labels)
    assert_exact(model, rows, queries)
    assert "50/50" in capsys.readouterr().err


def test_partitions_may_be_empty_or_smaller_than_k(backend):
    rows = np.array([[5.0], [1], [4], [2], [3]])
    source = tasks.ListSource([[rows[:1]], [], [rows[1:]]])
    distances, ids = search(source, backend, np.zeros((1, 1)), 3)
    assert (distances.tolist(), ids.tolist()) == ([[1, 2, 3]], [[1, 3, 4]])


def test_a_portable_source_is_loaded_by_the_tasks(backend, name):
    rows, _, queries = tied_data()
    kind = tasks.ListSource if name in IN_PROCESS else tasks.RemoteSource
    source = kind([[rows[:2], rows[2:400]], [], [rows[400:]]], spacing=7, portable=True)
    distances, ids = reference.neighbors(rows, queries, 6)
    assert_same_bits(search(source, backend, queries, 6), (distances, 7 * ids))


def test_leave_one_out_in_two_batches(backend):
    rows, labels, _ = tied_data(n_rows=100)
    backend.batch_bytes = 10_000
    assert_exact(MRKNNClassifier(3, backend=backend).fit(rows, labels), rows, None)


def compare_with_default(model, backend, rows, targets, queries, method):
    expected = getattr(clone(model).fit(rows, targets), method)(queries)
    model.set_params(backend=backend, n_partitions=2).fit(rows, targets)
    assert_same_bits(getattr(model, method)(queries), expected)


def test_sparse_input(backend):
    rows, labels, queries = tied_data(n_features=40)
    rows, queries = (sparse.csr_array(part * (part > 0.1)) for part in (rows, queries))
    model = MRKNNClassifier(metric="cosine")
    compare_with_default(model, backend, rows, labels, queries, "kneighbors")


def test_flags(backend):
    rows, labels, _ = tied_data(n_features=40)
    model = MRKNNClassifier(metric="jaccard")
    compare_with_default(model, backend, rows * (rows > 0.1), labels, None, "kneighbors")


def test_regression(backend):
    rows, labels, queries = tied_data()
    model = MRKNNRegressor(max_k=8, weights="distance")
    compare_with_default(model, backend, rows, labels + rows[:, 0], queries, "predict_all_k")


def test_a_rare_metric_whose_parameters_come_from_all_rows(backend):
    rows, labels, queries = tied_data()
    rows[:300] *= 5
    model = MRKNNClassifier(metric="seuclidean")
    compare_with_default(model, backend, rows, labels, queries, "kneighbors")


def test_a_metric_may_be_a_closure_that_prints(backend):
    def chatty(left, right):
        if left[0] == right[0] == 0:
            print("0\tnot a record")
        return abs(left - right).sum()

    model, rows, queries = with_faulty_metric(backend, chatty)
    assert_exact(model, rows, queries, "manhattan")


def test_an_error_in_a_task_is_raised_as_itself(backend):
    model, _, queries = with_faulty_metric(backend, tasks.refusing_gap)
    with pytest.raises(tasks.RefusalError, match="this metric refuses"):
        model.predict(queries)


def test_apply_keeps_order(backend):
    assert backend.apply(tasks.square_unless_negative, iter([3, 1, 2])) == [9, 1, 4]
    assert backend.apply(tasks.square_unless_negative, []) == []


def test_apply_raises_the_functions_error(backend):
    with pytest.raises(tasks.RefusalError, match="-2 is negative"):
        backend.apply(tasks.square_unless_negative, [1, -2])


def test_a_saved_model_holds_nothing_of_a_search(backend):
    rows, labels, queries = tied_data()
    model = MRKNNClassifier(backend=backend).fit(rows, labels)
    saved = pickle.dumps(model)
    assert_exact(model, rows, queries)
    assert pickle.dumps(model) == saved
    model.close()
    assert_exact(pickle.loads(saved), rows, queries)


def test_grid_search(backend):
    rows, labels, _ = tied_data()
    grid, cv = {"n_neighbors": [1, 7]}, ShuffleSplit(1, random_state=0)
    scores = [
        GridSearchCV(model, grid, cv=cv, n_jobs=1, error_score="raise")
        .fit(rows, labels)
        .cv_results_["mean_test_score"]
        for model in (MRKNNClassifier(), MRKNNClassifier(backend=backend))
    ]
    assert_same_bits(*scores)
