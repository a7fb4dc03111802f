"""Answer each test split: in one map task that has the whole model, or by routing its queries.

Routing takes three jobs, whose shuffles bring queries to their home partitions, then visitors to
the others, and then all that was found back to the split.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from mrknn.backends import ThreadingBackend
from mrknn.backends.engine import Answer
from mrknn.backends.hadoop.stages import Host, Record, Shuffle
from mrknn.cli.cluster.parts import Part, PartWriter, check_parts, paired
from mrknn.cli.cluster.site import RECORD_BYTES, Site
from mrknn.cli.cluster.surveying import Counted, Surveyed
from mrknn.errors import CoverageError
from mrknn.filesystems.hadoop import HadoopFileSystem
from mrknn.mapreduce.hits import NEIGHBOR_BYTES
from mrknn.prediction.distributed.routing import Answered, Found, Router, in_order
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.storing import read_model
from mrknn.sources.base import Block, Source
from mrknn.sources.stored.names import RowNames
from mrknn.sources.stored.remote import RemoteFolder
from mrknn.tables.schema.parsing import regroup

# Which split some queries are from, and which of its batches.
Origin = tuple[int, int]


def _open(folder: RemoteFolder, host: Host) -> Model:
    return read_model(folder.manifest, folder.data_files(host.cache))[0]


def names_of(source: Source) -> RowNames | None:
    """Return what a stored model's rows are called, if it knows."""
    return getattr(source, "names", None)


def _homeward(origin: Origin, result: Answered | Found) -> Record:
    split, batch = origin
    return Record("split", split, batch, (batch, result))


class _Replica(NamedTuple):
    folder: RemoteFolder
    writer: PartWriter

    def map(self, host: Host, split: Counted) -> Iterator[Record]:
        model, writer = _open(self.folder, host), self.writer
        runtime = Runtime(ThreadingBackend(), host.n_threads)
        batches = writer.answering.search(model, writer.chunks(split), len(split.rows), runtime)
        yield Record("part", split.number, 0, writer.write(split, batches, names_of(model.source)))


class _Lanes(NamedTuple):
    """A busy partition is searched by several reducers. Each has a lane, which is its group."""

    ends: Sequence[int]

    @classmethod
    def of(cls, shares: Sequence[float], n_splits: int) -> "_Lanes":
        """Give a lane about one split's worth of queries."""
        return cls(np.cumsum([max(round(share * n_splits), 1) for share in shares]).tolist())

    def choose(self, partition: int, origin: Origin) -> int:
        first = self.ends[partition - 1] if partition else 0
        return first + sum(origin) % (self.ends[partition] - first)

    def partition(self, lane: int) -> int:
        return int(np.searchsorted(self.ends, lane, side="right"))


class _Route(NamedTuple):
    folder: RemoteFolder
    writer: PartWriter
    splits: dict[int, Counted]
    batch_rows: int
    homes: _Lanes
    visits: _Lanes

    def _router(self, host: Host) -> Router:
        """Open the model anew, so that no earlier partition stays in memory."""
        return Router(
            _open(self.folder, host).source, self.writer.answering.answerer, host.n_threads
        )

    def map(self, host: Host, split: Counted) -> Iterator[Record]:
        router = self._router(host)
        for batch, chunks in enumerate(regroup(self.writer.chunks(split), self.batch_rows)):
            origin = split.number, batch
            queries = Block(self.writer.answering.rows(chunks), batch * self.batch_rows)
            for partition, own in router.homes(queries):
                yield Record("home", self.homes.choose(partition, origin), 0, (origin, own))

    def search_home(self, host: Host, lane: int, values: Iterator[Any]) -> Iterator[Record]:
        router, partition = self._router(host), self.homes.partition(lane)
        for origin, queries in values:
            answered, found, visits = router.search_home(partition, queries)
            for result in answered, found:
                if result is not None:
                    yield _homeward(origin, result)
            for other, visitors in visits.items():
                yield Record("visit", self.visits.choose(other, origin), 0, (origin, visitors))

    def search_away(self, host: Host, lane: int, values: Iterator[Any]) -> Iterator[Record]:
        router, partition = self._router(host), self.visits.partition(lane)
        for origin, visitors in values:
            yield _homeward(origin, router.search_away(partition, visitors))

    def _answers(self, router: Router, n_rows: int, values: Iterator[Any]) -> Iterator[Answer]:
        batches = groupby(values, itemgetter(0))
        for start in range(0, n_rows, self.batch_rows):
            ids = range(start, min(start + self.batch_rows, n_rows))
            results = [result for _, result in next(batches, (0, []))[1]]
            done = [result for result in results if isinstance(result, Answered)]
            waiting = np.arange(ids.start, ids.stop)
            waiting = np.setdiff1d(waiting, np.concatenate([waiting[:0], *(d.ids for d in done)]))
            if len(done) < len(results):
                found = (result for result in results if not isinstance(result, Answered))
                done.append(router.settle(waiting, found))
            yield in_order(done, ids)
        if next(batches, None):
            raise CoverageError("Neighbours came for a query that was not waiting for any.")

    def write(self, host: Host, number: int, values: Iterator[Any]) -> Iterator[Record]:
        router, split, writer = self._router(host), self.splits[number], self.writer
        answers = self._answers(router, len(split.rows), values)
        # Only results need their rows' keys and labels.
        batches = paired(writer.chunks(split), answers) if writer.format else None
        batches = batches or (([], answer) for answer in answers)
        yield Record("part", number, 0, writer.write(split, batches, names_of(router.source)))


def _plan_route(folder: RemoteFolder, model: Model, tests: Surveyed, writer: PartWriter) -> _Route:
    source, answering, splits = model.source, writer.answering, tests.splits
    question, terms = answering.question, source.blank
    assert terms is not None
    n_bytes = source.row_bytes + answering.answerer.rule.count_bytes(question) + 8 * terms.width
    n_bytes += question.k * (NEIGHBOR_BYTES + 8 * (1 + terms.amounts.shape[1]))
    sample = answering.rows(list(map(answering.respell, tests.sample)))
    shares = np.zeros(source.n_partitions)
    for partition, own in Router(source, answering.answerer).homes(Block(sample, 0)):
        shares[partition] = own.rows.shape[0] / sample.shape[0]
    homes = _Lanes.of(shares.tolist(), len(splits))
    # Where boxes prune nothing, every query visits every partition.
    visits = homes if source.partitioning else _Lanes.of([1] * len(shares), len(splits))
    numbered = {split.number: split for split in splits}
    return _Route(folder, writer, numbered, ceil(RECORD_BYTES / n_bytes), homes, visits)


def is_replicated(site: Site, folder: RemoteFolder) -> bool:
    """Return whether a map task has room for a whole model, or routing could save it nothing."""
    n_bytes = sum(folder.manifest["files"].values())
    return n_bytes <= site.model_bytes or len(folder.manifest["partitions"]) == 1


def search(
    site: Site, folder: RemoteFolder, model: Model, tests: Surveyed, writer: PartWriter
) -> list[Part]:
    """Have tasks write a part for each split."""
    cached, is_whole = [], is_replicated(site, folder)
    if site.backend.runner == "hadoop" and isinstance(folder.system, HadoopFileSystem):
        description = folder.manifest["model"][0]
        cached = [f"{f.uri}#{f.name}" for f in folder.files if is_whole or f.name == description]
    if is_whole:
        records = site.run("Searching", tests.splits, _Replica(folder, writer).map, (), cached)
    else:
        route = _plan_route(folder, model, tests, writer)
        shuffles = [
            Shuffle("home", route.search_home, route.homes.ends[-1]),
            Shuffle("visit", route.search_away, route.visits.ends[-1]),
            Shuffle("split", route.write, len(tests.splits)),
        ]
        records = site.run("Searching", tests.splits, route.map, shuffles, cached)
    parts = [record.value for record in records]
    check_parts(parts, tests.splits)
    return parts
