"""Rows that tie for the last places share them."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from mrknn.prediction.question import Question
from mrknn.prediction.targets import Labels, Values
from tests import reference
from tests.backends.checks import assert_same_bits
from tests.prediction.models import HERE, answer, fit, labels_of

K = 7


def inverse(distances):
    return (distances == 0) * 1.0 if distances[0] == 0 else 1 / distances


def ratios(distances):
    return distances / (distances[-1] or 1)


def by_rank(distances):
    return np.broadcast_to(np.arange(distances.shape[-1], 0, -1.0), distances.shape)


WEIGHTINGS = {
    "uniform": np.ones_like,
    "distance": inverse,
    "tricube": lambda found: (1 - (ratios(found) * len(found) / (len(found) + 1)) ** 3) ** 3,
    "gaussian": lambda found: np.exp(-2 * ratios(found) ** 2),
    by_rank: by_rank,
}


def grid(seed, n_rows, n_features, n_values=3, n_queries=90):
    rng = np.random.default_rng(seed)
    points = rng.integers(n_values, size=(n_rows + n_queries, n_features)) * 1.0
    return points[:n_rows], points[n_rows:], rng.permutation(np.arange(n_rows) % 4)


def measure(rows, queries, metric):
    asked = rows if queries is None else queries
    if metric in ("euclidean", "manhattan", "chebyshev", "cosine"):
        return np.array([reference.distances(rows, query, metric) for query in asked])
    return cdist(asked != 0, rows != 0, metric)


def expected_means(measured, columns, weigh, row_weights, is_left_out, k=K):
    """Return shape (n_queries, k, n_columns). Rows of weight 0 take no place."""
    means = np.empty((len(measured), k, columns.shape[1]))
    for query, distances in enumerate(measured):
        voters = (row_weights > 0) & ((np.arange(len(columns)) != query) | (not is_left_out))
        for rank in range(k):
            weights = (
                reference.shared_weights(distances[voters], rank + 1, weigh) * row_weights[voters]
            )
            means[query, rank] = weights @ columns[voters] / weights.sum()
    return means


@pytest.mark.parametrize("n_partitions", [1, 5])
@pytest.mark.parametrize(
    ("metric", "algorithm", "shape", "convert"),
    [
        ("euclidean", "auto", (200, 3), np.asarray),
        ("euclidean", "auto", (1500, 2), np.asarray),
        ("euclidean", "kd_tree", (700, 9), np.asarray),
        ("euclidean", "brute", (700, 12), np.asarray),
        ("chebyshev", "auto", (600, 12), np.asarray),
        ("cosine", "auto", (600, 3), np.asarray),
        ("manhattan", "auto", (150, 5), csr_array),
        ("dice", "auto", (150, 2), np.asarray),
        ("russellrao", "auto", (150, 4), np.asarray),
    ],
)
def test_shares_are_the_references_on_every_index(metric, algorithm, shape, convert, n_partitions):
    rows, queries, codes = grid(0, *shape)
    model = fit(convert(rows), labels_of(codes), metric, algorithm, n_partitions=n_partitions)
    for asked in queries, None:
        measured = measure(rows, asked, metric)[:60]
        winners, shares = answer(model, None if asked is None else convert(asked), K)
        ones, columns = np.ones(len(rows)), np.eye(4)[codes]
        expected = expected_means(measured, columns, np.ones_like, ones, asked is None)
        assert_allclose(shares[:60], expected, atol=1e-14)
        assert_array_equal(winners, shares.argmax(axis=2))
        plain = answer(model, None if asked is None else convert(asked), K, shares=False)
        assert_array_equal(plain[0], winners)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("weights", WEIGHTINGS, ids=str)
@pytest.mark.parametrize("n_values", [2, 6])
def test_every_weighting_of_votes_and_means(n_values, weights, is_weighted):
    rows, queries, codes = grid(1, 80, 3, n_values, n_queries=20)
    rng = np.random.default_rng(1)
    values = rng.normal(size=(80, 2)) * 10.0 ** rng.integers(-3, 3, (80, 2))
    given = rng.random(80) * (rng.random(80) > 0.2) if is_weighted else None
    row_weights, factors = np.ones(80) if given is None else given, np.array([0.3, 1, 2, 0.7])
    voter, averager = fit(rows, labels_of(codes, given, factors)), fit(rows, Values(values, given))
    for asked in queries, None:
        measured, weigh = measure(rows, asked, "euclidean"), WEIGHTINGS[weights]
        winners, shares = answer(voter, asked, K, weights)
        columns, worths = np.eye(4)[codes], row_weights * factors[codes]
        assert_allclose(
            shares, expected_means(measured, columns, weigh, worths, asked is None), atol=1e-14
        )
        assert_array_equal(winners, shares.argmax(axis=2))
        [means] = answer(averager, asked, K, weights)
        assert_allclose(
            means, expected_means(measured, values, weigh, row_weights, asked is None), atol=1e-12
        )
        # One K alone has the bits that it has among all.
        assert_array_equal(answer(voter, asked, 3, weights, first_k=3)[1][:, 0], shares[:, 2])
        assert_array_equal(answer(averager, asked, 3, weights, first_k=3)[0][:, 0], means[:, 2])


@pytest.mark.parametrize("weights", WEIGHTINGS, ids=str)
@pytest.mark.parametrize("shape", [(300, 6), (2000, 3)])
def test_the_order_and_division_of_the_rows_change_no_bit(shape, weights):
    rows, queries, codes = grid(2, *shape, n_values=4)
    rng = np.random.default_rng(2)
    values, given = rng.normal(size=len(rows)), rng.random(len(rows))

    def answers(order, n_partitions):
        kinds = (
            labels_of(codes[order], class_weights="balanced"),
            labels_of(codes[order], given[order]),
            Values(values[order], given[order]),
        )
        models = [fit(rows[order], targets, n_partitions=n_partitions) for targets in kinds]
        left_out = [answer(model, None, K, weights)[-1][order.argsort()] for model in models]
        return [answer(model, queries, K, weights)[-1] for model in models] + left_out

    expected = answers(np.arange(len(rows)), 1)
    for n_partitions in 1, 9:
        assert_same_bits(answers(rng.permutation(len(rows)), n_partitions), expected)


def test_several_outputs_with_many_classes():
    rows, queries, codes = grid(3, 900, 2, n_values=9, n_queries=20)
    outputs = [np.arange(900, dtype=np.int32) % 300, codes.astype(np.uint8)]
    model = fit(rows, Labels([np.arange(300), np.arange(4)], outputs, [None, None]), n_partitions=3)
    for own, shares in zip(outputs, answer(model, queries, K)[1::2], strict=True):
        columns, measured = np.eye(shares.shape[2])[own], measure(rows, queries, "euclidean")
        assert_allclose(
            shares, expected_means(measured, columns, np.ones_like, np.ones(900), False), atol=1e-14
        )


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("diagonal", [0, 1, 9])
def test_a_row_is_left_out_whatever_its_distance_from_itself(diagonal, convert):
    distances, codes = np.random.default_rng(4).integers(1, 3, (40, 40)) * 1.0, np.arange(40) % 4
    np.fill_diagonal(distances, diagonal)
    shares = answer(fit(convert(distances), labels_of(codes), "precomputed"), None, K)[1]
    assert_allclose(
        shares, expected_means(distances, np.eye(4)[codes], np.ones_like, np.ones(40), True)
    )


def test_kept_neighbours_answer_any_smaller_k():
    rows, queries, codes = grid(5, 200, 3)
    model = fit(rows, labels_of(codes, class_weights="balanced"))
    for asked in queries, None:
        batch = model.search(asked, Question(K, ties="share"), HERE).take(np.arange(5, 50, 3))
        found = model.answer_found(batch, Question(4, 4, shares=True, ties="share"), HERE)
        assert_same_bits(found, [part[5:50:3] for part in answer(model, asked, 4, first_k=4)])


def test_a_query_with_no_distance_to_any_row_does_not_fail_the_others():
    rows, queries, codes = grid(6, 50, 4, n_values=9, n_queries=3)
    queries[1] = 2
    shares = answer(fit(rows, labels_of(codes), "correlation"), queries, K, "distance")[1]
    assert_allclose(shares[1], np.tile(np.bincount(codes) / 50, (K, 1)))
    assert_allclose(shares.sum(axis=2), 1)


def test_memory_does_not_grow_with_a_tied_group():
    rows, queries, codes = grid(7, 20_000, 40, n_values=2, n_queries=300)
    model = fit(rows, labels_of(codes), "chebyshev")
    answer(model, queries[:70], K)
    tracemalloc.start()
    shares = answer(model, queries, K)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (shares == 0.25).all()
    assert peak < 300 * 20_000
