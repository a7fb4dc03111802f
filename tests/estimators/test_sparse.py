"""Sparse input gives the bits that dense input gives, and is never made dense."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from mrknn import MRKNNTransformer
from mrknn.backends import Backend, JoblibBackend
from tests import reference
from tests.search.data import KINDS, draw

METRICS = [{"metric": "cosine"}, {"p": 2}, {"p": 1}, {"p": 3}, {"p": 0.5}]


def thinned(kind, density=0.3):
    rng = np.random.default_rng(0)
    return [part * (rng.random(part.shape) < density) for part in draw(kind, 0, 500, 12)]


def search(rows, queries, k=7, **parameters):
    return MRKNNTransformer(**parameters).fit(rows).kneighbors(queries, k)


@pytest.mark.parametrize("density", [0.15, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_sparse_equals_dense(kind, density):
    rows, queries = thinned(kind, density)
    for metric in METRICS:
        expected = search(rows, queries, algorithm="brute", **metric)
        assert_array_equal(search(csr_array(rows), csr_array(queries), **metric), expected)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
@pytest.mark.parametrize("k", [1, 200, 500])
def test_sparse_equals_the_reference(metric, k):
    rows, queries = thinned("grid")
    found = search(csr_array(rows), csr_array(queries), k, metric=metric)
    assert_array_equal(found, reference.neighbors(rows, queries, k, metric))


@pytest.mark.parametrize("metric", METRICS)
def test_values_whose_powers_vanish_or_overflow(metric):
    rng = np.random.default_rng(1)
    rows, queries = (
        part * 10.0 ** rng.choice([-200, -100, 0, 102, 149], (len(part), 1))
        for part in thinned("gaussian")
    )
    expected = search(rows, queries, algorithm="brute", **metric)
    assert_array_equal(search(csr_array(rows), csr_array(queries), **metric), expected)


@pytest.mark.parametrize(
    "parameters", [{"n_partitions": 70}, {"backend": JoblibBackend(inline=False), "n_jobs": 2}]
)
def test_partitions_batches_and_processes_change_nothing(parameters, monkeypatch):
    monkeypatch.setattr(Backend, "batch_bytes", 30_000)
    rows, queries = thinned("duplicates")
    for asked in queries, None:
        found = search(csr_array(rows), asked, metric="cosine", **parameters)
        assert_array_equal(found, reference.neighbors(rows, asked, 7, "cosine"))


@pytest.mark.parametrize(
    "form", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array"]
)
def test_formats_mix_with_dense(form):
    rows, queries = thinned("binary")
    convert, expected = getattr(scipy.sparse, form), reference.neighbors(rows, queries, 7)
    assert_array_equal(search(convert(rows), queries), expected)
    assert_array_equal(search(rows, convert(queries)), expected)


def test_unsorted_repeated_and_zero_entries():
    rows = csr_array(([1.0, 2, 3, 0, 5], [2, 0, 2, 1, 1], [0, 3, 4, 4, 5]), (4, 3))
    dense, stored = rows.toarray(), rows.indices.copy()
    assert_array_equal(search(rows, rows, 4), reference.neighbors(dense, dense, 4))
    assert_array_equal(rows.indices, stored)


def test_a_trillion_features():
    rows, queries = thinned("gaussian")
    rows[:, 5] = rows[:, 11] = 0

    def spread_out(dense):
        matrix = csr_array(dense)
        columns = matrix.indices.astype(np.int64) * 10**10
        return csr_array((matrix.data, columns, matrix.indptr), (len(dense), 10**12))

    model = pickle.loads(pickle.dumps(MRKNNTransformer(metric="cosine").fit(spread_out(rows))))
    expected = reference.neighbors(rows, queries, 5, "cosine")
    assert_array_equal(model.kneighbors(spread_out(queries)), expected)


def test_no_stored_values():
    nothing = csr_array((4, 3))
    assert_array_equal(search(nothing, nothing[:1], 2, metric="cosine"), ([[1, 1]], [[0, 1]]))


def test_a_function_is_given_sparse_rows():
    rows, queries = (part[:20] for part in thinned("binary"))
    found = search(csr_array(rows), csr_array(queries), metric=lambda a, b: abs(a - b).sum())
    assert_array_equal(found, reference.neighbors(rows, queries, 7, "manhattan"))


def test_a_precomputed_graph_keeps_its_zeros_and_need_not_be_sorted():
    graph = csr_array(([2.0, 0, 2, 1, 0, 3, 0], [2, 0, 1, 0, 1, 1, 2], [0, 3, 5, 7]))
    found = search(graph, graph, 2, metric="precomputed", backend=JoblibBackend(inline=False))
    assert_array_equal(found, ([[0, 2], [0, 1], [0, 3]], [[0, 1], [1, 0], [2, 1]]))
    with pytest.raises(ValueError, match="only 2 neighbors"):
        search(graph, graph, 3, metric="precomputed")
    with pytest.raises(TypeError, match="explicit zeros"):
        search(graph.todok(), graph, metric="precomputed")
