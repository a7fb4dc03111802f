"""Every plan finds the same neighbours, and a partition that is missed or repeated is caught."""

from functools import reduce

import numpy as np
import pytest

from mrknn.backends import Backend, ThreadingBackend
from mrknn.mapreduce import CoverageError, merge, rounds
from mrknn.prediction.question import Question
from tests import reference
from tests.backends.checks import assert_same_bits
from tests.prediction.models import HERE, answer, fit, labels_of
from tests.search.data import KINDS, draw


class Counting(Backend):
    """Maps each partition apart, as a cluster would, and counts the queries' visits."""

    n_visits = 0

    def run(self, job):
        self.n_visits += sum(map(job.request.count_visitors, job.partitions))
        return reduce(merge, map(job.map, range(job.source.n_partitions)))


def neighbors(model, queries, k, backend=HERE.backend):
    return model.neighbors(queries, Question(k), HERE._replace(backend=backend))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_features", "n_partitions", "k"), [(1, 7, 3), (2, 40, 25), (9, 3, 6)])
def test_neighbours_and_votes_do_not_depend_on_the_plan(kind, n_features, n_partitions, k):
    rows, queries = draw(kind, 0, 500, n_features, n_queries=80)
    labels = labels_of(np.arange(500) % 3)
    metric = ["euclidean", "manhattan", "chebyshev", "cosine"][list(KINDS).index(kind) % 4]
    whole, parts = (fit(rows, labels, metric, n_partitions=n) for n in (1, n_partitions))
    assert parts.source.n_partitions == n_partitions
    for asked, backend in (
        (queries, Counting()),
        (queries, ThreadingBackend()),
        (None, HERE.backend),
    ):
        expected = reference.neighbors(rows, asked, k, metric)
        assert_same_bits(neighbors(parts, asked, k, backend), expected)
        assert_same_bits(answer(parts, asked, k, backend=backend), answer(whole, asked, k))


@pytest.mark.parametrize(
    ("n_features", "metric", "plan"),
    [(3, "euclidean", "route"), (64, "euclidean", "grid"), (3, "cosine", "grid")],
)
def test_the_plan_follows_the_rows_and_the_metric(n_features, metric, plan):
    rows, _ = draw("gaussian", 0, 3000, n_features)
    assert rounds.name_plan(fit(rows, None, metric, n_partitions=8).source) == plan


def test_a_routed_query_visits_few_of_many_even_partitions():
    rows, queries = draw("gaussian", 0, 40_000, 2, n_queries=1000)
    model, backend = fit(rows, None, n_partitions=32), Counting()
    neighbors(model, queries, 5, backend)
    assert backend.n_visits < 1.3 * len(queries)
    assert max(model.source.sizes) < 1.4 * min(model.source.sizes)


def test_one_point_that_fills_many_partitions_is_shared_between_them():
    rows, queries = draw("gaussian", 0, 4000, 2, n_queries=100)
    rows[1000:], queries[50:] = 0.25, 0.25
    labels = labels_of(np.arange(4000) % 7)
    model = fit(rows, labels, n_partitions=16)
    assert rounds.name_plan(model.source) == "route"
    assert max(model.source.sizes) < 2 * 4000 / 16
    assert_same_bits(neighbors(model, queries, 9), reference.neighbors(rows, queries, 9))
    assert_same_bits(answer(model, queries, 9), answer(fit(rows, labels), queries, 9))


@pytest.mark.parametrize(
    "spoil", [lambda group: group[1:], lambda group: group.repeat(2)], ids=["skipped", "twice"]
)
def test_a_visit_that_is_lost_or_repeated_is_caught(spoil, monkeypatch):
    rows, queries = draw("gaussian", 0, 2000, 2, n_queries=200)
    model, group = fit(rows, None, n_partitions=8), rounds._by_partition

    def spoilt(*pairs):
        visits = group(*pairs)
        return visits | {min(visits): spoil(visits[min(visits)])}

    monkeypatch.setattr(rounds, "_by_partition", spoilt)
    with pytest.raises(CoverageError, match="skipped, or searched twice"):
        neighbors(model, queries, 9)


def test_a_backend_that_skips_a_partition_in_the_second_round_gives_no_answer():
    class Lazy(Backend):
        def run(self, job):
            partitions = list(job.partitions)[job.request.bounds is not None :]
            return reduce(merge, map(job.map, partitions))

    rows, queries = draw("gaussian", 0, 2000, 2, n_queries=200)
    with pytest.raises(CoverageError, match="never searched"):
        neighbors(fit(rows, None, n_partitions=8), queries, 9, Lazy())
