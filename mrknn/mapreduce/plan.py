"""How a job is cut up into tasks, and how its answer is put together again.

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
from mrknn.mapreduce.job import Job
from mrknn.mapreduce.neighbors import NEIGHBOR_BYTES, Neighbors, check_coverage, merge, stack
from mrknn.search import Rows
from mrknn.sources.base import Block, Source, join_rows

# A record must fit many times in Hadoop's sort buffer, which is 100 MB by default.
RECORD_BYTES = 8 * 2**20
REDUCER_BYTES = 32 * 2**20
MOST_REDUCERS = 64


def _bytes_of(rows: Rows) -> int:
    """Size rows as `Source.n_bytes` does. A narrower type would be no less work to search."""
    return 8 * rows.size if isinstance(rows, np.ndarray) else 16 * rows.nnz


def cut_pieces(source: Source, partition: int, piece_bytes: int) -> Iterator[Block]:
    """Yield a partition's rows in pieces of about `piece_bytes` or less."""
    for rows, ids in source.blocks(partition):
        n_pieces = min(max(ceil(_bytes_of(rows) / piece_bytes), 1), rows.shape[0])
        for run in even_slices(rows.shape[0], n_pieces):
            yield Block(rows[run], ids[run] if isinstance(ids, np.ndarray) else ids + run.start)


def join_pieces(pieces: Sequence[Block]) -> Block:
    """Return one block of pieces that are in order, with or without gaps between them."""
    ids = [
        ids if isinstance(ids, np.ndarray) else np.arange(ids, ids + rows.shape[0])
        for rows, ids in pieces
    ]
    return Block(join_rows([rows for rows, _ in pieces]), np.concatenate(ids))


def merge_by_block(pairs: Iterable[tuple[int, Neighbors]]) -> dict[int, Neighbors]:
    """Merge the records of each query block as they arrive."""
    found: dict[int, Neighbors] = {}
    for block, record in pairs:
        found[block] = merge(found[block], record) if block in found else record
    return found


class Plan(NamedTuple):
    """A job's queries in blocks, and the number of reducers that share them."""

    query_blocks: list[Rows]
    n_reducers: int

    @classmethod
    def of(cls, job: Job, n_mappers: int, n_reducers: int | None = None) -> "Plan":
        """Give each reducer as many blocks. By default reducers follow the bytes shuffled."""
        result_bytes = job.queries.shape[0] * job.k * NEIGHBOR_BYTES
        if not n_reducers:
            n_reducers = min(ceil(result_bytes * n_mappers / REDUCER_BYTES), MOST_REDUCERS)
        n_blocks = n_reducers * ceil(result_bytes / RECORD_BYTES / n_reducers)
        return cls.in_blocks(job, n_blocks, n_reducers)

    @classmethod
    def in_blocks(cls, job: Job, n_blocks: int, n_reducers: int = 1) -> "Plan":
        """Cut the queries into so many blocks, if there are enough."""
        runs = even_slices(job.queries.shape[0], min(n_blocks, job.queries.shape[0]))
        return cls([job.queries[run] for run in runs], min(n_reducers, len(runs)))

    def assemble(self, reduced: Iterable[tuple[int, Neighbors]], source: Source) -> Neighbors:
        """Join each block's merged record. No piece was merged twice, so the rows must add up."""
        records = sorted(reduced, key=lambda pair: pair[0])
        answered = [(number, len(record.lists.ids)) for number, record in records]
        if answered != [(number, block.shape[0]) for number, block in enumerate(self.query_blocks)]:
            raise CoverageError(
                f"The job's output holds {len(records)} query blocks, which are not the "
                f"{len(self.query_blocks)} that were asked for."
            )
        whole = check_coverage(stack([record for _, record in records]), 0, source.n_rows)
        return whole._replace(partitions=frozenset(range(source.n_partitions)))
