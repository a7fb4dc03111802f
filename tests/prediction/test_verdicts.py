"""Votes that skip the measuring are the same as those that do not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mrknn.prediction.batches import Answerer, join
from mrknn.prediction.question import Question
from mrknn.search import Collector, Workers
from mrknn.search.topk.ties import Leeway
from mrknn.search.topk.verdict import UNMEASURED
from tests import reference
from tests.backends.checks import assert_same_bits
from tests.prediction.models import HERE, fit, labels_of

N_QUERIES = 300


def draw(seed, n_rows, n_features, n_values, noise=0.1):
    """Return rows, queries and classes that mostly follow a feature. Few values make ties."""
    rng = np.random.default_rng(seed)
    points = rng.integers(n_values, size=(n_rows + N_QUERIES, n_features)) / n_values
    points[:, 0] *= 1 + n_features / 4
    codes = (3 * points[:n_rows, 0] / points[:, 0].max()).astype(int)
    codes = np.where(rng.random(n_rows) < noise, rng.integers(4, size=n_rows), codes)
    return points[:n_rows], points[n_rows:], codes


@pytest.mark.parametrize(
    ("metric", "shape"),
    [
        ("euclidean", (300, 3, 1000)),
        ("euclidean", (3000, 2, 10**6)),
        ("euclidean", (3000, 2, 30)),
        ("euclidean", (3000, 5, 5)),
        ("euclidean", (2000, 12, 3)),
        ("euclidean", (2000, 20, 10**6)),
        ("manhattan", (2000, 12, 3)),
        ("cosine", (2000, 6, 4)),
    ],
)
@pytest.mark.parametrize("k", [1, 2, 5, 10])
def test_every_kind_of_vote_equals_that_from_measured_lists(metric, shape, k):
    rows, queries, codes = draw(k, *shape)
    sample_weight = np.random.default_rng(0).random(len(rows)) ** 4 + 1e-3
    for labels in (
        labels_of(codes),
        labels_of(codes, sample_weight),
        labels_of(codes, class_weights=np.array([1, 30, 0.1, 7])),
    ):
        model = fit(rows, labels, metric)
        for asked in queries, None:
            measured = model.search(asked, Question(k, ties="share"), HERE)
            for first_k, weights, shares in (
                (k, "uniform", False),
                (k, "uniform", True),
                (k // 2 + 1, "uniform", False),
                (k, "distance", False),
                (1, "tricube", True),
            ):
                question = Question(k, first_k, weights, shares, ties="share")
                expected = model.answer_found(measured, question, HERE)
                assert_same_bits(model.answer(asked, question, HERE), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n_values", "k"), [(2, 10), (3, 40), (10**6, 10), (10**6, 3)])
def test_wide_rows_that_are_sure_of_a_place_go_unmeasured(metric, n_values, k):
    rng = np.random.default_rng(k)
    rows, queries = np.split(rng.integers(n_values, size=(600, 600)) / n_values, [300])
    model = fit(rows, labels_of(rng.integers(4, size=len(rows))), metric)
    question = Question(k, k, shares=True, ties="share")
    expected = model.answer_found(model.search(queries, question, HERE), question, HERE)
    assert_same_bits(model.answer(queries, question, HERE), expected)
    block = model.source.held[0]
    with Workers() as workers:
        collector = Collector(block.terms, leeway=Leeway(ignores_order=True))
        assert (block.searcher.search(queries, k, workers, collector).distances == UNMEASURED).any()


@pytest.mark.parametrize("shape", [(1500, 2, 12), (1500, 12, 2), (1500, 3, 10**6)])
def test_one_k_gives_the_reference_winner(shape):
    rows, queries, codes = draw(0, *shape, noise=0.4)
    expected = []
    for query in queries:
        votes = np.bincount(codes, reference.shared_weights(reference.distances(rows, query), 6))
        expected.append(np.flatnonzero(votes > votes.max() - 1e-9)[0])
    winners, _ = fit(rows, labels_of(codes)).answer(queries, Question(6, 6, ties="share"), HERE)
    assert_array_equal(winners[:, 0], expected)


def test_a_smaller_k_beside_a_larger_takes_the_nearest_rows():
    rows, queries, codes = draw(0, 3000, 2, 10**6, noise=1)
    model = fit(rows, labels_of(codes))
    questions = [Question(k, k, ties="share") for k in (9, 1)]
    batches = model.batches(queries, questions[0], Answerer(model.targets.rule, questions), HERE)
    assert_array_equal(join(N_QUERIES, batches)[2], model.answer(queries, questions[1], HERE)[0])


@pytest.mark.parametrize(
    ("leeway", "shape"),
    [
        (Leeway(4), (3000, 20, 10**6)),
        (Leeway(4), (3000, 2, 30)),
        (Leeway(ignores_order=True), (3000, 2, 10**6)),
    ],
)
def test_most_clear_votes_go_unmeasured(leeway, shape):
    rows, queries, codes = draw(0, *shape, noise=0)
    block = fit(rows, labels_of(codes)).source.held[0]
    with Workers() as workers:
        found = block.searcher.search(queries, 10, workers, Collector(block.terms, leeway=leeway))
    assert (found.distances[:, 0] == 1).mean() > 0.6
