"""Encode the training splits, group their rows by partition, and store each with its index."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from mrknn.backends.hadoop.stages import Host, Record, Shuffle
from mrknn.cli.cluster.site import RECORD_BYTES, Site
from mrknn.cli.cluster.surveying import Counted, Surveyed
from mrknn.cli.training import Recipe
from mrknn.filesystems import LOCAL_URI, FileSystem, is_remote
from mrknn.filesystems.base import Listed
from mrknn.prediction.distributed.fitting import Cutting, count_partitions
from mrknn.search import Workers
from mrknn.sources.base import Block
from mrknn.sources.stored.folder import new_data_file, replacing
from mrknn.sources.stored.names import write_names
from mrknn.sources.stored.remote import listed_in, publishing
from mrknn.tables.encode.source import row_bytes
from mrknn.tables.schema.parsing import Chunk, regroup

# A reducer holds several copies of its partition, beside Python and a JVM.
PARTITION_PARTS = 12


def _read(recipe: Recipe, split: Counted) -> Iterator[tuple[list[Chunk], Block]]:
    n_rows = max(RECORD_BYTES // row_bytes(recipe.encoder.n_features), 1)
    for number, chunks in enumerate(regroup(split.read(recipe.layout), n_rows)):
        yield chunks, recipe.block(chunks, split.rows.start + number * n_rows)


def find_recipe(site: Site, training: Surveyed) -> Recipe:
    """Return the recipe, having learned any feature weights from rows that tasks pick out."""
    recipe = Recipe.of(training.survey, site.settings)
    if not site.settings.feature_weights:
        return recipe
    ids = recipe.sampled_ids()

    def pick(host: Host, split: Counted) -> Iterator[Record]:
        for _, block in _read(recipe, split):
            own = ids - block.ids
            picked = block.take(own[(own >= 0) & (own < len(block.rows))])
            yield Record("sample", 0, int(block.ids), picked)

    records = site.run("Sampling", training.splits, pick)
    return recipe.weighed(Block.joined([record.value for record in records]))


class _Storer(NamedTuple):
    recipe: Recipe
    cutting: Cutting
    system: FileSystem
    folder: str
    has_names: bool

    @contextmanager
    def _sending(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="mrknn-") as scratch:
            yield Path(scratch)
            self.system.upload([*Path(scratch).iterdir()], self.folder)

    def map(self, host: Host, split: Counted) -> Iterator[Record]:
        keys: list[list[pa.Array]] = []
        with Workers(host.n_threads) as workers:
            for chunks, block in _read(self.recipe, split):
                for partition, piece in self.cutting.cut(block, workers):
                    yield Record("partition", partition, int(block.ids), piece)
                if self.has_names:
                    keys.append([pa.nulls(c.n_rows) if c.keys is None else c.keys for c in chunks])
        if keys:
            with self._sending() as scratch, (writer := new_data_file(scratch)).stream:
                runs = [write_names(writer, parts) for parts in keys]
            yield Record("names", split.number, 0, runs)

    def reduce(self, host: Host, partition: int, pieces: Iterator[Any]) -> Iterator[Record]:
        with self._sending() as scratch, Workers(host.n_threads) as workers:
            stored = self.cutting.store(partition, pieces, scratch, workers)
        yield Record("stored", partition, 0, stored)


@contextmanager
def drafting(site: Site, output: str) -> Iterator[tuple[str, Path]]:
    """Yield folders for the tasks' files and the driver's, which become the model at `output`."""
    if is_remote(output):
        with publishing(site.file_system(output), output) as draft:
            yield output.rstrip("/"), draft
        return
    with replacing(output.removeprefix(LOCAL_URI)) as draft:
        folder = str(draft) if site.backend.sees_local_files else site.new_folder()
        yield folder, draft
        sizes, here = listed_in(draft), set(os.listdir(draft))
        missing = [Listed(f"{folder}/{name}", sizes[name]) for name in sizes.keys() - here]
        site.file_system(folder).download(missing, draft)


def store(site: Site, training: Surveyed, recipe: Recipe, folder: str, draft: Path) -> None:
    """Have tasks put a model's partitions in a folder, and write the rest of it in a draft."""
    stored_settings, n_features = recipe.stored_settings, recipe.encoder.n_features
    size = site.task_bytes("reduce") // PARTITION_PARTS
    n_partitions = count_partitions(recipe.n_rows, n_features, size)
    n_partitions = max(n_partitions, site.settings.partitions or 1)
    sample = recipe.encoder.encode(training.sample)
    cutting = Cutting.of(sample, recipe.n_rows, n_partitions, recipe.method)
    storer = _Storer(recipe, cutting, site.file_system(folder), folder, training.has_keys)
    shuffle = Shuffle("partition", storer.reduce, cutting.n_partitions)
    records = site.run("Storing", training.splits, storer.map, [shuffle])
    stored = [record.value for record in records if record.tag == "stored"]
    names = [run for record in records if record.tag == "names" for run in record.value]
    cutting.complete(stored, recipe.targets, recipe.encoder, stored_settings, draft, names)
