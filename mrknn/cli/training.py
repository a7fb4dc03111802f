"""Read the training files: into memory if they fit, and otherwise only for their statistics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrknn.backends import Backend
from mrknn.cli.arguments import DEFAULT_MAX_K
from mrknn.cli.settings import ModelSettings, Settings
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.storing import fit_on_disk
from mrknn.prediction.targets import Labels, Values
from mrknn.progress import progress_bar
from mrknn.search import Method
from mrknn.sources.base import Block
from mrknn.sources.stored.names import NameSpool
from mrknn.tables.encode.encoder import Encoder, Summary, number_values
from mrknn.tables.encode.source import TableSource, read_terms, row_bytes
from mrknn.tables.errors import counted
from mrknn.tables.read.files import File
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, open_all_chunks, read_again, regroup
from mrknn.tables.schema.survey import Survey, survey_file

# `--memory` must hold this many copies of the rows: parsed, encoded, indexed, and room to work.
HELD_COPIES = 5
# When files are streamed, a block of rows gets this part of it.
STREAMED_PARTS = 12
# The K of a stored estimator, if none was given.
USUAL_K = 5
# A median's table, for one column of one file, takes up to 2 MB. This many reach a driver at once.
MOST_MEDIAN_TABLES = 128


class Training(NamedTuple):
    """The training files, their statistics, and their parsed rows unless those are too many.

    `key_bytes` is the mean size of a row's id, and 0 if no ids were read.
    """

    files: list[File]
    survey: Survey
    chunks: list[Chunk]
    key_bytes: int = 0


def read_here(files: list[File], layout: Layout, settings: Settings) -> Training:
    """Survey the files, and keep their rows if `--memory` can hold them."""
    survey = Survey(layout, settings.scale == "standard", settings.jobs)
    kept: list[Chunk] = []
    has_codes, n_rows, key_bytes = settings.method.metric.takes_scales, 0, 0

    def keep_if_room() -> None:
        n_features = len(layout.numeric) + layout.n_vector_features
        n_features += sum(1 if has_codes else len(text.counts) for text in survey.texts)
        if n_rows * row_bytes(n_features) * HELD_COPIES + 2 * key_bytes > settings.memory:
            kept.clear()

    def read(chunks: Iterator[Chunk], count: Callable[[int], object]) -> Iterator[Chunk]:
        nonlocal n_rows, key_bytes
        for chunk in chunks:
            yield chunk
            kept.append(chunk)
            n_rows += chunk.n_rows
            key_bytes += 0 if chunk.keys is None else chunk.keys.nbytes
            keep_if_room()
            count(chunk.n_rows)

    with progress_bar("Reading", settings.shows_progress) as count:
        for chunks in open_all_chunks(files, layout):
            survey.add_file(read(chunks, count))
    survey.check()
    return Training(files, survey, kept, -(-key_bytes // n_rows))


def can_reach(backend: Backend, files: list[File]) -> bool:
    """Return whether the backend's tasks can open these files for themselves."""
    return backend.sees_local_files or all(file.shared for file in files)


def read_in_tasks(
    files: list[File], layout: Layout, settings: Settings, backend: Backend, gapped: set[int]
) -> Training:
    """Survey each file in a task. Only columns with gaps, here or as `gapped`, get a median."""

    def merged(medians: set[int]) -> Survey:
        task = partial(survey_file, layout, settings.scale == "standard", medians=medians)
        step = max(MOST_MEDIAN_TABLES // len(medians), 1) if medians else len(files)
        waves = (backend.apply(task, files[at : at + step]) for at in range(0, len(files), step))
        surveys = chain.from_iterable(waves)
        whole = next(surveys)
        for other in surveys:
            whole.merge(other)
        return whole

    (survey := merged(set())).check()
    gapped = gapped | {at for at, numbers in enumerate(survey.numbers) if numbers.n_gaps}
    return Training(files, merged(gapped) if gapped else survey, [])


@dataclass(frozen=True)
class Recipe:
    """All that turns training chunks into a model. It holds no rows, and it pickles.

    `classes` is empty in regression.
    """

    layout: Layout
    encoder: Encoder
    classes: dict[str, int]
    targets: Labels | Values
    n_rows: int
    settings: Settings

    @classmethod
    def of(cls, survey: Survey, settings: Settings) -> "Recipe":
        """Return the recipe of some surveyed files, with no feature weights yet."""
        encoder = Encoder.of(Summary.of_files(survey, settings.scale), settings.method.metric)
        classes = number_values(survey.labels.counts)
        targets: Labels | Values = Values(np.empty(0))
        if classes:
            counts = [np.array([survey.labels.counts[label] for label in classes])]
            names = [np.array(list(classes), object)]
            targets = Labels(names, [], [settings.class_weight], counts=counts)
        return cls(survey.layout, encoder, classes, targets, survey.n_rows, settings)

    @property
    def method(self) -> Method:
        return Method(self.encoder.scaled(self.settings.method.metric))

    @property
    def stored_settings(self) -> dict[str, Any]:
        """What lets the command and `mrknn.load` open the model."""
        settings = self.settings
        assert isinstance(settings, ModelSettings)
        max_k = choose_max_k(settings, settings.max_k or settings.k, self.n_rows)
        own = {"n_neighbors": settings.k or min(USUAL_K, max_k), "weights": settings.weights}
        return {
            "estimator": "MRKNNClassifier" if self.classes else "MRKNNRegressor",
            "parameters": settings.parameters | own | {"max_k": settings.max_k},
            "command": {"layout": self.layout.to_json(), "k": settings.k, "max_k": settings.max_k},
        }

    def block(self, chunks: Sequence[Chunk], first_id: int) -> Block:
        """Return consecutive chunks as rows with their terms."""
        return Block(self.encoder.encode(chunks), first_id, read_terms(chunks, self.classes))

    def sampled_ids(self) -> Any:
        """Return the rows that `weighed` needs."""
        from mrknn.estimators.relevance import choose_sample

        return choose_sample(self.n_rows, self.encoder)

    def weighed(self, sample: Block) -> "Recipe":
        """Return the recipe with the feature weights that some of its rows teach."""
        from mrknn.estimators.relevance import learn_weights

        assert sample.terms is not None
        known = sample.terms.codes if self.classes else sample.terms.amounts
        metric, n_jobs = self.settings.method.metric, self.settings.jobs
        encoder = learn_weights(self.encoder, sample.rows, known, metric, n_jobs)
        return replace(self, encoder=encoder)


def _add_names(names: NameSpool | None, chunks: list[Chunk]) -> None:
    if names:
        names.add([pa.nulls(c.n_rows) if c.keys is None else c.keys for c in chunks])


def read_blocks(
    training: Training, recipe: Recipe, title: str, names: NameSpool | None = None
) -> Iterator[Block]:
    """Yield the rows, from memory or else from the files, in blocks that span small files."""
    files, survey, held, key_bytes = training
    settings, n_bytes = recipe.settings, row_bytes(recipe.encoder.n_features) + 2 * key_bytes
    n_rows = max(settings.memory // STREAMED_PARTS // n_bytes, 1)
    groups = regroup(held or read_again(files, survey.file_rows, survey.layout), n_rows)
    with progress_bar(title, settings.shows_progress, recipe.n_rows) as count:
        for number, chunks in enumerate(groups):
            _add_names(names, chunks)
            block = recipe.block(chunks, number * n_rows)
            chunks.clear()
            yield block
            count(len(block.rows))


def make_recipe(training: Training, settings: Settings) -> Recipe:
    """Return the recipe, having learned any feature weights."""
    recipe = Recipe.of(training.survey, settings)
    if not settings.feature_weights:
        return recipe
    ids, parts = recipe.sampled_ids(), []
    for block in read_blocks(training, recipe, "Sampling"):
        own = ids - block.ids
        parts.append(block.take(own[(own >= 0) & (own < len(block.rows))]))
    return recipe.weighed(Block.joined(parts))


def read_last(training: Training, recipe: Recipe, names: NameSpool | None) -> Iterator[Block]:
    """Yield the blocks for the last time, and let go of any rows that were kept."""
    yield from read_blocks(training, recipe, "Storing", names)
    training.chunks.clear()


def fit_model(
    training: Training, recipe: Recipe, runtime: Runtime, names: NameSpool | None = None
) -> Model:
    """Index the rows that were kept, using them up, or else those in the files, on disk."""
    encoder, targets, method, chunks = (
        recipe.encoder,
        recipe.targets,
        recipe.method,
        training.chunks,
    )
    if chunks:
        _add_names(names, chunks)
        rows, _, terms = recipe.block(chunks, 0)
        chunks.clear()
        assert terms is not None
        return replace(Model.fit(rows, targets.holding(terms), method, runtime), encoder=encoder)
    blocks = read_last(training, recipe, names)
    return fit_on_disk(blocks, targets, encoder, method, recipe.settings.memory, runtime)


def leave_in_files(training: Training, recipe: Recipe) -> Model:
    """Return the model whose rows a cluster's tasks read for each search."""
    part = recipe.settings.memory // STREAMED_PARTS
    source = TableSource(training.files, training.survey, recipe.encoder, recipe.method, part)
    return Model(source, recipe.targets, recipe.encoder)


def choose_max_k(settings: Settings, asked: int | None, n_rows: int) -> int:
    """Return the largest K to answer, given how many rows can be neighbours."""
    if (asked or 1) > n_rows:
        raise ValueError(
            f"K cannot be {asked or 1}: only {counted(n_rows, 'training row')} can be neighbours."
        )
    return asked or min(DEFAULT_MAX_K[settings.command], n_rows)
