"""The second pass of a fit: shuffle the rows to their partitions, whose tasks index and store them.

A row's id is its place in the DataFrame. No task knows that until all have counted their rows, so
ids start as (task, place there), and each task sends every partition its `Receipt`.
"""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrknn.backends.spark.executors import count_threads, this_task
from mrknn.errors import CoverageError
from mrknn.prediction.distributed.fitting import Cutting, count_partitions
from mrknn.prediction.labels import MOST_BYTE_CLASSES
from mrknn.prediction.storing import Settings
from mrknn.prediction.targets import Labels, Values
from mrknn.search import Method, Metric, Workers
from mrknn.sources.base import Block, as_array
from mrknn.sources.partitioning import count_sampled
from mrknn.spark.census import Census, Roles
from mrknn.spark.folders import check_visible
from mrknn.spark.records import (
    Batches,
    Frame,
    Record,
    Records,
    collect,
    guarded_step,
    reduce_by_key,
)
from mrknn.tables.encode.encoder import Encoder

# Rows up to the first size stay whole. More are cut into partitions of the second, or larger ones
# if there would be more files than a process may usually keep open.
WHOLE_BYTES = 2**28
PARTITION_BYTES = 2**27
MOST_PARTITIONS = 400
TASK_BITS = 36
# Spark deals keys to tasks by their hash, so with this many tasks a key, few share one.
TASKS_A_PARTITION = 2
UNSTEADY = (
    "If the DataFrame gives other rows each time that it is computed, cache it or write it out."
)


class Receipt(NamedTuple):
    """What a task read. Two attempts that read rows in different orders have different ones."""

    task: int
    n_rows: int
    checksum: int


class Reader(NamedTuple):
    """Turns batches into blocks. `classes` are sorted, or None for numbers to average."""

    roles: Roles
    encoder: Encoder | None
    method: Method
    classes: Any

    def _terms(self, batch: pa.RecordBatch) -> Any:
        labels, weights = self.roles.labels(batch), self.roles.weights(batch)
        if self.classes is None:
            return Values(labels, weights).terms()
        codes = pc.index_in(labels, pa.array(self.classes).cast(labels.type))
        if codes.null_count:
            raise CoverageError(f"A label was not there in the first pass. {UNSTEADY}")
        kind = np.uint8 if len(self.classes) <= MOST_BYTE_CLASSES else np.int32
        return Labels([self.classes], [codes.to_numpy().astype(kind)], [None], weights).terms()

    def blocks(self, batches: Batches, workers: Workers) -> Iterator[Block]:
        """Yield a task's checked rows, less those of weight 0."""
        first_id = this_task().partitionId() << TASK_BITS
        row_bytes = 8 * self.encoder.n_features if self.encoder else 0
        for batch in self.roles.features.joined(batches, row_bytes):
            if (weights := self.roles.weights(batch)) is not None:
                batch = batch.filter(pa.array(weights > 0))
            if len(batch):
                rows = np.ascontiguousarray(self.roles.features.rows(batch, self.encoder))
                self.method.check(rows, workers)
                yield Block(rows, first_id, self._terms(batch))
                first_id += len(batch)


def _sample(batches: Batches, reader: Reader) -> Records:
    with Workers() as alone:
        yield from (Record(block.ids, block.rows) for block in reader.blocks(batches, alone))  # type: ignore[arg-type]


def _choose_cutting(frame: Frame, reader: Reader, shape: tuple[int, int], asked: Any) -> Cutting:
    n_rows, n_partitions = shape[0], asked or 1
    if not asked and count_partitions(*shape, WHOLE_BYTES) > 1:
        n_partitions = min(count_partitions(*shape, PARTITION_BYTES), MOST_PARTITIONS)
    if n_partitions == 1 or not reader.method.metric.prunes_boxes:
        return Cutting(reader.method, n_rows, min(n_partitions, n_rows), None)
    drawn = frame.sample(fraction=count_sampled(*shape, n_partitions) / n_rows, seed=0)
    parts = collect(guarded_step(drawn, _sample, reader)).values()
    if not parts:
        raise CoverageError(f"The training rows have gone. {UNSTEADY}")
    return Cutting.of(np.concatenate(list(parts)), n_rows, n_partitions, reader.method)


def _cut(batches: Batches, reader: Reader, cutting: Cutting) -> Records:
    n_rows = checksum = 0
    with Workers(count_threads()) as workers:
        for block in reader.blocks(batches, workers):
            n_rows += len(block.rows)
            for array in block.rows, *(block.terms or ())[:2]:
                checksum = zlib.crc32(np.ascontiguousarray(array), checksum)  # type: ignore[arg-type]
            yield from (Record(*pair, rank=1) for pair in cutting.cut(block, workers))
    receipt = Receipt(this_task().partitionId(), n_rows, checksum)
    yield from (Record(partition, receipt) for partition in range(cutting.n_partitions))


def _store(partition: int, values: Iterator[Any], cutting: Cutting, folder: Path) -> Any:
    """Return a stored partition or None, and a checksum of the receipts, which come first."""
    check_visible(folder)
    firsts, n_rows, checksum, pieces = {}, 0, 0, []
    for value in values:
        if isinstance(value, Receipt):
            firsts[value.task], n_rows = n_rows, n_rows + value.n_rows
            checksum = zlib.crc32(repr(value).encode(), checksum)
            continue
        ids = as_array(value.ids, len(value.rows))
        # A task that failed sent no receipt, and its error is on its way to the driver.
        if (task := int(ids[0]) >> TASK_BITS) in firsts:
            pieces.append(value._replace(ids=ids + (firsts[task] - (task << TASK_BITS))))
    if n_rows != cutting.n_rows:
        raise CoverageError(f"{cutting.n_rows:,} rows were counted, then {n_rows:,}. {UNSTEADY}")
    if not pieces:
        return None, checksum
    with Workers(count_threads()) as workers:
        emptied = (pieces.pop(0) for _ in range(len(pieces)))
        return cutting.store(partition, emptied, folder, workers), checksum


def store_model(
    frame: Frame, roles: Roles, census: Census, metric: Metric, settings: Settings, folder: Path
) -> None:
    """Write the model of a DataFrame into an empty folder that the tasks share."""
    parameters, encoder, [n_features] = settings["parameters"], None, census.widths
    if census.summary:
        encoder = Encoder.of(census.summary, metric)
        metric, n_features = encoder.scaled(metric), encoder.n_features
    targets: Any = Values(np.empty(0))
    classes = None
    if roles.has_classes:
        labels = sorted(census.counts)
        classes = np.array(labels, object if isinstance(labels[0], str) else None)
        counts = np.array([census.counts[label] for label in labels])
        targets = Labels([classes], [], [parameters["class_weight"]], counts=[counts])
    reader = Reader(roles, encoder, Method(metric, parameters["algorithm"]), classes)
    shape = census.n_rows, n_features
    cutting = _choose_cutting(frame, reader, shape, parameters["n_partitions"])
    n_tasks = TASKS_A_PARTITION * (cutting.n_partitions - 1) + 1
    pieces = guarded_step(frame, _cut, reader, cutting)
    results = reduce_by_key(pieces, n_tasks, _store, cutting, folder).values()
    if len({checksum for _, checksum in results}) != 1:
        raise CoverageError(f"A task that was repeated read other rows. {UNSTEADY}")
    stored = [partition for partition, _ in results if partition]
    cutting.complete(stored, targets, encoder, settings, folder)
