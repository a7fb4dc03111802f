"""The shuffles between a `Router`'s steps, for a model that no task should map whole.

Queries go to their home partition with their other columns. There most are answered, and only
those whose bound crosses a border visit other partitions. A DataFrame cannot fork without being
computed twice, so each answered batch waits for its visitors as a `Parcel`, which passes unread.

Spark may repeat a task on the same rows in another order, and use some of each attempt's output.
So a query's home depends on its values alone, all of a task's parcels have one key, and what
visitors find is matched to a parcel by a checksum of its queries.
"""

import zlib
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.backends.engine import Answer
from mrknn.backends.spark.executors import count_threads, this_task
from mrknn.errors import CoverageError
from mrknn.mapreduce.hits import NEIGHBOR_BYTES
from mrknn.prediction.distributed.routing import Answered, Found, Router, in_order
from mrknn.prediction.model import Model
from mrknn.search import Workers
from mrknn.search.topk.lists import NO_ROW
from mrknn.sources import Block, Source
from mrknn.spark.answering import Inquiry
from mrknn.spark.features import BATCH_BYTES
from mrknn.spark.records import (
    SCHEMA,
    Batches,
    Frame,
    Record,
    Records,
    gather,
    pack,
    spread,
    step,
    unpack,
)

# The most that a batch's visitors can take, if each of its queries visits every partition.
MOST_VISITOR_BYTES = 2**29
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Parcel(NamedTuple):
    """A batch that has searched its home. Queries that are not in `found` have their `answer`."""

    batch: pa.RecordBatch
    answer: Answer | None
    found: Found | None


def _open(inquiry: Inquiry) -> tuple[Model, Router]:
    model = inquiry.stored.open()
    return model, Router(model.source, inquiry.answerer(model), count_threads())


def _homes(source: Source, rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Return each partition's queries. Those of a region with several are dealt by their bits."""
    leaves: list[Any] = [np.arange(len(rows))]
    shares, groups = [source.n_partitions], []
    if source.partitioning is not None:
        with Workers(count_threads()) as workers:
            leaves = source.partitioning.splits.group(rows, workers)
        shares = source.partitioning.splits.shares
    for leaf, share in zip(leaves, shares, strict=True):
        if share == 1:
            groups.append(leaf)
            continue
        sums = rows[leaf].astype(np.float64).view(np.uint32).sum(axis=1, dtype=np.uint64)
        turns = (sums * GOLDEN_RATIO >> np.uint64(32)) % np.uint64(share)
        groups += [leaf[turns == turn] for turn in range(share)]
    return groups


def _tidied(found: Found) -> Found:
    """Zero the terms of empty places, so that a task that is repeated sends the same bytes."""
    empty = found.hits.lists.ids.ravel() == NO_ROW
    codes, amounts = (np.where(empty[:, None], 0, part) for part in found.hits.terms[:2])
    terms = found.hits.terms._replace(codes=codes, amounts=amounts)
    return found._replace(hits=found.hits._replace(terms=terms))


def _deal(batches: Batches, inquiry: Inquiry) -> Records:
    model = inquiry.stored.open()
    for batch in inquiry.features.joined(batches, 8 * model.source.n_features):
        homes = enumerate(_homes(model.source, inquiry.queries(model, batch)))
        yield from (Record(home, batch.take(own)) for home, own in homes if len(own))


def _search_home(batches: Batches, inquiry: Inquiry) -> Records:
    (model, router), task, number = _open(inquiry), this_task().partitionId(), 0
    visitor_bytes = 8 * (model.source.n_features + 2) * model.source.n_partitions
    row_bytes = max(
        inquiry.query_bytes(model) + NEIGHBOR_BYTES * inquiry.questions[0].k,
        visitor_bytes * BATCH_BYTES // MOST_VISITOR_BYTES,
    )
    for home, records in groupby(unpack(batches), lambda record: record.key):
        for batch in inquiry.features.joined((part.value.open() for part in records), row_bytes):
            rows, number = np.ascontiguousarray(inquiry.queries(model, batch)), number + 1
            done, found, visits = router.search_home(home, Block(rows, 0))
            # Within each ticket, the parcel's rank is the lower.
            ticket = number << 33 | zlib.crc32(rows.data) << 1
            parcel = Parcel(batch, done and done.answer, found and _tidied(found))
            yield Record(~task, parcel, ticket)
            for partition, visitors in visits.items():
                yield Record(partition, (task, visitors), ticket + 1)


def _search_away(batches: Batches, inquiry: Inquiry) -> Records:
    _, router = _open(inquiry)
    for key, value, rank in unpack(batches):
        if key < 0:
            yield Record(~key, value, rank)
        else:
            task, visitors = value.open()
            yield Record(task, _tidied(router.search_away(key, visitors)), rank)


def _settle(batches: Batches, inquiry: Inquiry) -> Batches:
    model, router = _open(inquiry)
    for _, records in groupby(unpack(batches), lambda record: (record.key, record.rank >> 1)):
        values = (record.value.open() for record in records)
        if not isinstance(parcel := next(values), Parcel):
            raise CoverageError("Neighbours came for queries that were not waiting for any.")
        batch, answer, found = parcel
        if found is not None:
            parts = [router.settle(found.ids, chain([found], values))]
            if answer is not None:
                parts.append(Answered(np.delete(np.arange(len(batch)), found.ids), answer))
            answer = in_order(parts, range(len(batch)))
        assert answer is not None
        yield from inquiry.answered(model, batch, answer)


def _packed(batches: Batches, function: Any, inquiry: Inquiry) -> Batches:
    return pack(function(batches, inquiry))


def answer_routed(frame: Frame, inquiry: Inquiry, schema: Any) -> Frame:
    """Return a DataFrame's rows with their answers, in another order."""
    at_home = spread(step(frame, SCHEMA, _packed, _deal, inquiry))
    away = spread(step(at_home, SCHEMA, _packed, _search_home, inquiry))
    back = gather(step(away, SCHEMA, _packed, _search_away, inquiry))
    return step(back, schema, _settle, inquiry)
