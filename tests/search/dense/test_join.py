"""The self-join finds what a search for the same rows does."""

from itertools import chain, combinations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mrknn import MRKNNClassifier
from mrknn.search import Collector, Metric, Workers
from mrknn.search.dense.quantised import join
from mrknn.search.dense.quantised.scan import QuantisedIndex
from mrknn.search.topk.ties import COUNTS
from tests import reference


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(join, "VALUES_A_NEIGHBOR", 0)
    monkeypatch.setattr(join, "PRODUCTS_A_THREAD", 0)
    monkeypatch.setattr(join, "MOST_COPIES", np.inf)


def draw(kind, n_rows=700, n_features=45):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n_rows, n_features))
    if kind == "flags":
        rows = (rows > 1.6) * 1.0
    elif kind == "outliers":
        rows = rng.standard_t(1, rows.shape) * 10.0 ** rng.integers(-20, 20, (n_rows, 1))
    elif kind == "copies":
        rows[::3], rows[1::7] = rows[0], 0
    elif kind == "offset":
        rows += 1e9
    return rows.astype(np.float32) if kind == "float32" else rows


def counts(found):
    slots, totals = found.ties
    return [0 if slot < 0 else totals[slot, 0] for slot in slots]


@pytest.mark.parametrize("n_blocks", range(1, 10))
def test_rounds_hold_each_pair_once_and_no_block_twice(n_blocks):
    rounds = list(join._rounds(n_blocks))
    pairs = sorted(tuple(sorted(pair)) for pair in chain(*rounds))
    assert pairs == list(combinations(range(n_blocks), 2))
    assert all(len({*chain(*pairs)}) == 2 * len(pairs) for pairs in rounds)


@pytest.mark.parametrize("kind", ["gaussian", "float32", "flags", "outliers", "copies", "offset"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("k", "n_jobs"), [(1, 1), (6, 3), (150, 2)])
def test_it_finds_the_references_neighbours_and_the_scans_ties(kind, metric, k, n_jobs):
    rows = draw(kind)
    with Workers(n_jobs) as workers:
        scan = QuantisedIndex(rows, Metric(metric), workers)
        joined = join.SelfJoinIndex(scan._rows, scan._formula, scan._embedding, scan._cells.norm)
        found, expected = (i.search(rows, k, workers, Collector(COUNTS)) for i in (joined, scan))
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs)
    assert counts(found) == counts(expected)
    assert_array_equal(found.ids[::29], reference.neighbors(rows, rows[::29], k, metric)[1])


def test_blocks_of_several_strips(monkeypatch):
    monkeypatch.setattr(join, "FEWEST_BLOCKS", 2)
    rows = draw("float32", 3300, 400)
    with Workers(2) as workers:
        scan = QuantisedIndex(rows, Metric(), workers)
        joined = join.SelfJoinIndex(scan._rows, scan._formula, scan._embedding, scan._cells.norm)
        assert_array_equal(*(index.search(rows, 5, workers).ids for index in (joined, scan)))


@pytest.mark.parametrize("kind", ["gaussian", "flags"])
def test_leave_one_out_joins_and_answers_as_partitions_do(always, monkeypatch, kind):
    rows, fills = draw(kind, n_features=90), []
    fill = join.SelfJoinIndex.fill
    monkeypatch.setattr(join.SelfJoinIndex, "fill", lambda *given: fills.append(fill(*given)))
    labels = (rows[:, :3].sum(axis=1) > 0) + np.arange(len(rows)) % 7 // 6
    whole, parted = (MRKNNClassifier(n_partitions=n).fit(rows, labels) for n in (1, 3))
    for method in "predict", "predict_proba_all_k", "kneighbors":
        assert_array_equal(*(getattr(model, method)(None) for model in (whole, parted)))
    assert len(fills) == 3


def test_rows_that_boxes_prune_are_not_joined(always):
    rows = draw("gaussian", 3000, 30)
    with Workers() as workers:
        assert QuantisedIndex(rows, Metric(), workers).self_join(5, workers)
        rows[:, 0] *= 1000
        assert QuantisedIndex(rows, Metric(), workers).self_join(5, workers) is None
