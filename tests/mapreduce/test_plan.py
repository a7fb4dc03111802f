"""Cutting a job up for a cluster, and putting its answer together."""

import numpy as np
import pytest

from mrknn.mapreduce import CoverageError, Job
from mrknn.mapreduce.plan import MOST_REDUCERS, RECORD_BYTES, Plan, cut_pieces
from mrknn.sources import Block
from tests.backends.checks import assert_same_bits, job_of, tied_data
from tests.backends.tasks import ListSource

ROWS, _, QUERIES = tied_data()


@pytest.mark.parametrize("spacing", [1, 7])
@pytest.mark.parametrize(("piece_bytes", "n_pieces"), [(1, 500), (6400, 5), (10**9, 2)])
def test_pieces_keep_their_rows_and_ids(spacing, piece_bytes, n_pieces):
    source = ListSource([[ROWS[:100]], [ROWS[100:400], ROWS[400:]]], spacing)
    pieces = list(cut_pieces(source, 1, piece_bytes))
    assert len(pieces) == n_pieces
    assert np.array_equal(Block.joined(pieces).rows, ROWS[100:])
    assert Block.joined(pieces).ids.tolist() == [spacing * row for row in range(100, 600)]


@pytest.mark.parametrize(
    ("n_queries", "n_mappers", "asked", "n_reducers"),
    [
        (50, 4, None, 1),
        (50, 4, 3, 3),
        (2, 4, 3, 2),
        (10**6, 1, None, 5),
        (10**6, 999, 0, MOST_REDUCERS),
    ],
)
def test_reducers_get_equal_shares_of_small_records(n_queries, n_mappers, asked, n_reducers):
    job = job_of(ListSource([[ROWS[:, :1]]]), np.zeros((n_queries, 1)), 10)
    plan = Plan.of(job, n_mappers, asked)
    assert plan.n_reducers == n_reducers
    assert len(plan.requests) % n_reducers == 0
    assert sum(len(block.queries) for block in plan.requests) == n_queries
    assert max(len(block.queries) for block in plan.requests) * 10 * 16 <= RECORD_BYTES


def test_each_query_block_must_come_back_once():
    job = job_of(ListSource([[ROWS]]), QUERIES, 3)
    plan = Plan.of(job, 1, 2)
    first, second = (
        (number, Job(job.source, block).map(0)) for number, block in enumerate(plan.requests)
    )
    assert_same_bits(plan.assemble([second, first], job).hits.lists, job.map(0).hits.lists)
    for reduced in [], [first], [first, first], [first, second, second]:
        with pytest.raises(CoverageError, match="query blocks"):
            plan.assemble(reduced, job)
