"""How a job is cut up into a cluster's tasks, and how its answer is put together again.

Training rows are sent as *pieces*: runs of a partition, small enough to be one record. Each piece
then counts as a partition in the proof of coverage. A portable source is never sent, so its pieces
are its partitions. Map emits one record for each query block, and the block's number is the key.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from mrknn.errors import CoverageError
from mrknn.jit.workers import even_slices
from mrknn.mapreduce.hits import NEIGHBOR_BYTES
from mrknn.mapreduce.job import Job
from mrknn.mapreduce.neighbors import Neighbors, merge, stack
from mrknn.mapreduce.request import Request
from mrknn.search import Rows, Workers
from mrknn.sources.base import Block, IndexedBlock, Source

# A record must fit many times in Hadoop's sort buffer, which is 100 MB by default.
RECORD_BYTES = 8 * 2**20
REDUCER_BYTES = 32 * 2**20
MOST_REDUCERS = 64


def _bytes_of(rows: Rows) -> int:
    """Size rows as `Source.n_bytes` does. A narrower type would be no less work to search."""
    return 8 * rows.size if isinstance(rows, np.ndarray) else 16 * rows.nnz


def cut_pieces(source: Source, partition: int, piece_bytes: int) -> Iterator[Block]:
    """Yield a partition's rows in pieces of about `piece_bytes` or less."""
    for block in source.blocks(partition):
        n_rows = block.rows.shape[0]
        n_pieces = min(max(ceil(_bytes_of(block.rows) / piece_bytes), 1), n_rows)
        yield from map(block.take, even_slices(n_rows, n_pieces))


def map_pieces(
    pieces: Iterable[int],
    partition: int,
    blocks: Iterable[IndexedBlock],
    requests: Sequence[Request],
    workers: Workers,
) -> list[Neighbors]:
    """Search the blocks that some pieces of a partition make. Return a record for each request.

    `blocks` is read once, and not at all if no query visits the partition.
    """
    found = [request.map([], lambda _: [], workers) for request in requests]
    found = [record.compact() for record in found]
    for block in blocks if any(request.count_visitors(partition) for request in requests) else []:
        for number, request in enumerate(requests):
            record = request.map([partition], lambda _, block=block: [block], workers)  # type: ignore[misc]
            found[number] = merge(found[number], record._replace(partitions=frozenset())).compact()
        del block
    return [record._replace(partitions=frozenset(pieces)) for record in found]


def merge_by_block(pairs: Iterable[tuple[int, Neighbors]]) -> dict[int, Neighbors]:
    """Merge the records of each query block, holding about as much again as the result."""
    held: dict[int, list[Neighbors]] = {}
    for block, record in pairs:
        records = held.setdefault(block, [])
        records.append(record)
        if sum(len(record.numbers) for record in records) > 2 * record.n_queries:
            records[:] = [merge(*records)]
    return {block: merge(*records).compact() for block, records in held.items()}


class Plan(NamedTuple):
    """A job's request in blocks of queries, and the number of reducers that share them."""

    requests: list[Request]
    n_reducers: int

    @classmethod
    def of(cls, job: Job, n_mappers: int, n_reducers: int | None = None) -> "Plan":
        """Give each reducer as many blocks. By default reducers follow the bytes shuffled."""
        list_bytes = job.k * NEIGHBOR_BYTES
        if not n_reducers:
            n_visits = sum(map(job.request.count_visitors, job.partitions))
            shuffled = list_bytes * n_visits * n_mappers / job.source.n_partitions
            n_reducers = min(ceil(shuffled / REDUCER_BYTES), MOST_REDUCERS)
        n_blocks = n_reducers * ceil(job.queries.shape[0] * list_bytes / RECORD_BYTES / n_reducers)
        return cls.in_blocks(job, n_blocks, n_reducers)

    @classmethod
    def in_blocks(cls, job: Job, n_blocks: int, n_reducers: int = 1) -> "Plan":
        """Cut the queries into so many blocks, if there are enough."""
        runs = even_slices(job.queries.shape[0], min(n_blocks, job.queries.shape[0]))
        return cls(list(map(job.request.of, runs)), min(n_reducers, len(runs)))

    def assemble(self, reduced: Iterable[tuple[int, Neighbors]], job: Job) -> Neighbors:
        """Join each block's merged record. No piece was merged twice, so the pairs must add up."""
        records = sorted(reduced, key=lambda pair: pair[0])
        answered = [(number, record.n_queries) for number, record in records]
        if answered != [(at, block.queries.shape[0]) for at, block in enumerate(self.requests)]:
            raise CoverageError(
                f"The job's output holds {len(records)} query blocks, which are not the "
                f"{len(self.requests)} that were asked for."
            )
        whole = frozenset(range(job.source.n_partitions))
        return job.check(stack([record._replace(partitions=whole) for _, record in records]))
