"""Map, and the merge that is both combine and reduce."""

from functools import reduce
from itertools import permutations

import numpy as np
import pytest

from mrknn.mapreduce import CoverageError, merge, stack
from tests import reference
from tests.backends.checks import assert_same_bits, job_of, tied_data
from tests.backends.tasks import ListSource


def job_over(*partitions, k=1, n_queries=1):
    """Return a job over one feature, whose queries are 0."""
    blocks = [[np.array(values, float)[:, None]] if values else [] for values in partitions]
    return job_of(ListSource(blocks), np.zeros((n_queries, 1)), k)


def mapped(job):
    return [job.map(partition) for partition in range(job.source.n_partitions)]


def test_partitions_may_be_empty_or_smaller_than_k():
    job = job_over([5], [], [1, 4, 2, 3], k=3)
    for records in permutations(mapped(job)):
        assert job.check(reduce(merge, records)).hits.lists.ids.tolist() == [[1, 3, 4]]


def test_the_nearest_is_kept_whichever_arrives_first():
    far, near = mapped(job_over([9], [1]))
    assert (
        merge(far, near).hits.lists.ids.tolist()
        == merge(near, far).hits.lists.ids.tolist()
        == [[1]]
    )


@pytest.mark.parametrize("k", [1, 7, 200])
@pytest.mark.parametrize("seed", range(5))
def test_any_order_and_grouping_gives_the_reference(seed, k):
    rng = np.random.default_rng(seed)
    rows, _, queries = tied_data(seed=seed)
    parts = np.split(rows, np.sort(rng.integers(len(rows), size=6)))
    job = job_of(ListSource([[part] if len(part) else [] for part in parts]), queries, k)
    records = mapped(job)
    while len(records) > 1:
        left, right = (records.pop(rng.integers(len(records))) for _ in range(2))
        records.append(merge(left, right))
    assert_same_bits(job.check(records[0]).hits.lists, reference.neighbors(rows, queries, k))


def test_query_blocks_stack_in_order():
    rows, _, queries = tied_data()
    job = job_of(ListSource([[rows[:10], rows[10:]]]), queries, 5)
    found = stack([job.map(0, slice(0, 7)), job.map(0, slice(7, None))])
    assert_same_bits(job.check(found).hits.lists, reference.neighbors(rows, queries, 5))


def test_a_partition_cannot_be_counted_twice():
    first, second = mapped(job_over([9], [1]))
    with pytest.raises(CoverageError, match="partition 1 was searched twice"):
        merge(merge(first, second), second)


def test_records_of_other_queries_cannot_be_merged_or_stacked():
    job = job_over([9], [1], n_queries=3)
    with pytest.raises(CoverageError, match="different queries"):
        merge(job.map(0), job.map(1, slice(2)))
    with pytest.raises(CoverageError, match="other training rows"):
        stack([job.map(0, slice(2)), job.map(1, slice(2, 3))])


def test_a_partial_answer_is_refused():
    job = job_over([9, 8], [1], n_queries=3)
    with pytest.raises(CoverageError, match="partition 1 was never searched"):
        job.check(job.map(0))
    with pytest.raises(
        CoverageError, match="2 training rows were searched for each query, but there"
    ):
        job.check(reduce(merge, mapped(job_over([9], [1], n_queries=3))))
    with pytest.raises(CoverageError, match="2 queries were answered, but there are 3"):
        job.check(merge(job.map(0, slice(2)), job.map(1, slice(2))))
