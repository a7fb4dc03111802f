"""A model as a folder of plain arrays and JSON, which every door can write and open.

The manifest's `partitions` are `Entry`s, and its `model` is a section that holds `describe`'s dict.
Its `names`, if it has any, are `Run`s.
`settings` belong to the doors: the `estimator`'s name, its `parameters`, and what else they add.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.targets import Labels, Values
from mrknn.search import Method, Metric, Workers
from mrknn.search.topk.totals import Terms
from mrknn.sources.base import Block, Shape
from mrknn.sources.partitioning import Partitioning, Splits
from mrknn.sources.stored.building import spill, store_parts
from mrknn.sources.stored.folder import (
    MOST_VERIFIED_BYTES,
    manifest_text,
    new_data_file,
    open_folder,
    replacing,
    write_manifest,
)
from mrknn.sources.stored.names import NameSpool, RowNames, Run
from mrknn.sources.stored.plain import NotPlainError, to_json
from mrknn.sources.stored.sections import DataFile, Section, Writer
from mrknn.sources.stored.source import Entry, StoredSource

Settings = dict[str, Any]
Place = str | os.PathLike[str]
# Building a partition takes several times its size, and rows are being read meanwhile.
MEMORY_PARTS = 8
LARGEST_PARTITION_BYTES = 2**28


def describe(
    shape: Shape, targets: Any, encoder: Any, idle: Block | None, settings: Settings
) -> dict[str, Any]:
    """Return all of a model but its partitions, as plain values."""
    metric, tree, labels = shape.method.metric, None, None
    if shape.partitioning is not None:
        (nodes, leaves, shares), boxes = shape.partitioning
        fields = [nodes[field] for field in ("feature", "plane", "child")]
        tree = [*fields, shares, np.repeat(boxes[leaves], shares, axis=0)]
    if isinstance(targets, Labels):
        counts = list(map(targets.count, range(len(targets.classes))))
        labels = {
            "classes": targets.classes,
            "class_weights": targets.class_weights,
            "counts": counts,
        }
    return {
        "metric": [metric.name, dict(metric.params), shape.method.algorithm],
        "rows": [shape.n_features, shape.row_bytes, shape.is_sparse],
        "terms": shape.blank and list(shape.blank),
        "tree": tree,
        "labels": labels,
        "values": targets.values[:0] if isinstance(targets, Values) else None,
        "encoder": encoder and encoder.state(),
        "idle": idle and [idle.rows, idle.ids, *(idle.terms or ())[:2]],
        "settings": settings,
    }


def _check_plain(description: dict[str, Any]) -> None:
    try:
        to_json(description, lambda array: 0)
    except NotPlainError as error:
        raise ValueError(
            f"This model cannot be stored, since {error}, and a stored model holds no code. "
            "Save it with pickle, cloudpickle or joblib instead."
        ) from None


def finish(
    writer: Writer, description: dict[str, Any], entries: list[Entry], names: Sequence[Run] = ()
) -> bytes:
    """Write a model's description, close the file, and return the text of its manifest."""
    with writer.stream:
        section = writer.put(description)
    sections = [section, *(part for entry in entries for part in entry.sections)]
    contents = {"model": section, "partitions": entries, "names": names}
    return manifest_text(contents, sections + [run.section for run in names])


def save_model(model: Model, settings: Settings, path: Place) -> None:
    """Write a model's folder, replacing an older model whole or not at all."""
    source = model.source
    description = describe(source.shape, model.targets, model.encoder, model.idle, settings)
    _check_plain(description)
    with replacing(path) as draft, Workers() as alone:
        writer = new_data_file(draft)
        with writer.stream:
            entries = [
                Entry.write(writer, block.rows, indexed)
                for at in range(source.n_partitions)
                for block, indexed in zip(source.blocks(at), source.indexes(at, alone), strict=True)
            ]
            names = getattr(source, "names", None)
            runs = names.copied(writer) if names else []
            write_manifest(draft, finish(writer, description, entries, runs))


def open_model(path: Place) -> tuple[Model, Settings]:
    """Map a stored model, and return it with its settings."""
    manifest, files = open_folder(path)
    if sum(files.sizes.values()) <= MOST_VERIFIED_BYTES:
        for entry in map(Entry.read, manifest["partitions"]):
            for part in entry.sections:
                files[part.file].verify(part)
    return read_model(manifest, files)


def read_model(manifest: dict[str, Any], files: Mapping[str, DataFile]) -> tuple[Model, Settings]:
    """Return a manifest's model. A partition's file is not asked for until it is searched."""
    section, entries = Section(*manifest["model"]), list(map(Entry.read, manifest["partitions"]))
    # These are copied, as nothing looks at their file again.
    saved = deepcopy(files[section.file].get(section))
    (name, params, algorithm), tree = saved["metric"], saved["tree"]
    blank = saved["terms"] and Terms(*saved["terms"])
    partitioning = tree and Partitioning.of(Splits.of(*tree[:4]), tree[4])
    n_features, row_bytes, is_sparse = saved["rows"]
    method = Method(Metric(name, params), algorithm)
    source = StoredSource(
        Shape(method, n_features, row_bytes, is_sparse, blank, partitioning), entries, files
    )
    if runs := manifest.get("names"):
        source.names = RowNames(list(map(Run.read, runs)), files)
    targets: Any = None if saved["values"] is None else Values(saved["values"])
    if saved["labels"]:
        targets = Labels(codes=[], **saved["labels"])
    encoder, idle = saved["encoder"], saved["idle"]
    if encoder:
        from mrknn.tables.encode.encoder import Encoder

        encoder = Encoder.from_state(encoder)
    if idle:
        idle = Block(idle[0], idle[1], blank._replace(codes=idle[2], amounts=idle[3]))
    return Model(source, targets, encoder, idle), saved["settings"]


def _store(
    blocks: Iterable[Block],
    method: Method,
    writer: Writer,
    memory: int,
    runtime: Runtime,
    scratch: Path | None,
) -> tuple[Shape, list[Entry]]:
    parts = spill(((0, block) for block in blocks), scratch).pop(0)
    size = min(memory // MEMORY_PARTS, LARGEST_PARTITION_BYTES)
    with Workers(runtime.n_jobs) as workers:
        return store_parts(parts, method, writer, workers, size, runtime.n_partitions, scratch)


def fit_on_disk(
    blocks: Iterable[Block],
    targets: Any,
    encoder: Any,
    method: Method,
    memory: int,
    runtime: Runtime,
) -> Model:
    """Return a model of any number of rows, in a temporary file, having used at most `memory`.

    The blocks come in order, with their terms, and each takes at most an eighth of `memory`.
    `targets` hold no rows.
    """
    writer = Writer.temporary()
    shape, entries = _store(blocks, method, writer, memory, runtime, None)
    return Model(StoredSource(shape, entries, {writer.name: writer.open()}), targets, encoder)


def fit_to_folder(
    blocks: Iterable[Block],
    targets: Any,
    encoder: Any,
    method: Method,
    memory: int,
    runtime: Runtime,
    settings: Settings,
    path: Place,
    names: NameSpool | None = None,
) -> None:
    """Do as `fit_on_disk` and then `save_model` would, with temporary files beside `path`.

    `names` is filled by the time that the blocks have been read.
    """
    with replacing(path) as draft:
        writer = new_data_file(draft)
        with writer.stream:
            shape, entries = _store(blocks, method, writer, memory, runtime, draft)
            description = describe(shape, targets, encoder, None, settings)
            runs = names.close().copied(writer) if names else []
            write_manifest(draft, finish(writer, description, entries, runs))
