"""How a job is cut up for a cluster's shuffle, and how its answer is put together again.

Training rows are sent as *pieces*: runs of a partition, small enough to be one record. Each piece
then counts as a partition in the proof of coverage. A portable source is never sent, so its pieces
are its partitions. Map emits one record for each query block, and the block's number is the key.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from mrknn.jit.workers import even_slices
from mrknn.mapreduce.job import Job
from mrknn.mapreduce.neighbors import (
    NEIGHBOR_BYTES,
    CoverageError,
    Neighbors,
    check_coverage,
    stack,
)
from mrknn.search import Rows
from mrknn.sources import Block, Source

# A record must fit many times in Hadoop's sort buffer, which is 100 MB by default.
RECORD_BYTES = 8 * 2**20
REDUCER_BYTES = 32 * 2**20
MOST_REDUCERS = 64


def _bytes_of(rows: Rows) -> int:
    """Size rows as `source_bytes` does. A narrower type would not make them less work to search."""
    return 8 * rows.size if isinstance(rows, np.ndarray) else 16 * rows.nnz


def source_bytes(source: Source) -> int:
    """Estimate the bytes of a source's rows. A sparse source knows their mean size."""
    return source.n_rows * getattr(source, "row_bytes", 8 * source.n_features)


def cut_pieces(source: Source, partition: int, piece_bytes: int) -> Iterator[Block]:
    """Yield a partition's rows in pieces of about `piece_bytes` or less."""
    for rows, ids in source.blocks(partition):
        n_pieces = min(max(ceil(_bytes_of(rows) / piece_bytes), 1), rows.shape[0])
        for run in even_slices(rows.shape[0], n_pieces):
            yield Block(rows[run], ids[run] if isinstance(ids, np.ndarray) else ids + run.start)


def join_pieces(pieces: Sequence[Block]) -> Block:
    """Return one block of pieces that are in order, with or without gaps between them."""
    parts = [rows for rows, _ in pieces]
    ids = [
        ids if isinstance(ids, np.ndarray) else np.arange(ids, ids + rows.shape[0])
        for rows, ids in pieces
    ]
    if isinstance(parts[0], np.ndarray):
        return Block(np.concatenate(parts), np.concatenate(ids))
    from scipy.sparse import vstack

    return Block(vstack(parts, "csr"), np.concatenate(ids))


def covering(record: Neighbors, source: Source) -> Neighbors:
    """Restate a record over pieces as one over the source's partitions.

    No piece can have been merged twice, so if the rows add up, none is missing.
    """
    record = check_coverage(record, 0, source.n_rows)
    return record._replace(partitions=frozenset(range(source.n_partitions)))


class Shuffle(NamedTuple):
    """A job's queries in blocks, and the number of reducers that share them."""

    query_blocks: list[Rows]
    n_reducers: int

    @classmethod
    def plan(cls, job: Job, n_mappers: int, n_reducers: int | None = None) -> "Shuffle":
        """Give each reducer as many blocks. By default reducers follow the bytes shuffled."""
        n_queries = job.queries.shape[0]
        result_bytes = n_queries * job.k * NEIGHBOR_BYTES
        if not n_reducers:
            n_reducers = min(ceil(result_bytes * n_mappers / REDUCER_BYTES), MOST_REDUCERS)
        n_blocks = min(n_reducers * ceil(result_bytes / RECORD_BYTES / n_reducers), n_queries)
        blocks = [job.queries[run] for run in even_slices(n_queries, n_blocks)]
        return cls(blocks, min(n_reducers, n_blocks))

    def assemble(self, reduced: Iterable[tuple[int, Neighbors]], source: Source) -> Neighbors:
        """Join the reducers' records, each already proved to cover every piece, in any order."""
        records = sorted(reduced, key=lambda pair: pair[0])
        answered = [(number, len(record.ids)) for number, record in records]
        if answered != [(number, block.shape[0]) for number, block in enumerate(self.query_blocks)]:
            raise CoverageError(
                f"The job's output holds {len(records)} query blocks, which are not the "
                f"{len(self.query_blocks)} that were asked for."
            )
        return covering(stack([record for _, record in records]), source)
