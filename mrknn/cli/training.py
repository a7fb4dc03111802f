"""Read the training files: into memory if they fit, and otherwise only for their statistics."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mrknn.backends import Backend
from mrknn.cli.arguments import DEFAULT_MAX_K
from mrknn.cli.settings import Settings
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.storing import fit_on_disk
from mrknn.prediction.targets import Labels
from mrknn.progress import progress_bar
from mrknn.search import Method
from mrknn.tables.encode.encoder import Encoder, Summary, number_values
from mrknn.tables.encode.source import TableSource, row_bytes
from mrknn.tables.errors import counted
from mrknn.tables.read.files import File
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, number_labels, open_all_chunks
from mrknn.tables.schema.survey import Survey, survey_file

# `--memory` must hold this many copies of the rows: parsed, encoded, indexed, and room to work.
HELD_COPIES = 5
# When files are streamed, a block of rows gets this part of it.
STREAMED_PARTS = 12


class Training(NamedTuple):
    """The training files, their statistics, and their parsed rows unless those are too many."""

    files: list[File]
    survey: Survey
    chunks: list[Chunk]


def read_here(files: list[File], layout: Layout, settings: Settings) -> Training:
    """Survey the files, and keep their rows if `--memory` can hold them."""
    survey = Survey(layout, settings.scale == "standard")
    kept: list[Chunk] = []
    has_codes = settings.method.metric.takes_scales

    def keep_if_room() -> None:
        n_features = len(layout.numeric) + layout.n_vector_features
        n_features += sum(1 if has_codes else len(text.counts) for text in survey.texts)
        if survey.n_rows * row_bytes(n_features) * HELD_COPIES > settings.memory:
            kept.clear()

    def read(chunks: Iterator[Chunk], count: Callable[[int], object]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield chunk
            kept.append(chunk)
            keep_if_room()
            count(chunk.n_rows)

    with progress_bar("Reading", settings.shows_progress) as count:
        for chunks in open_all_chunks(files, layout):
            survey.add_file(read(chunks, count))
    survey.check()
    return Training(files, survey, kept)


def can_reach(backend: Backend, files: list[File]) -> bool:
    """Return whether the backend's tasks can open these files for themselves."""
    return backend.sees_local_files or all(file.shared for file in files)


def read_in_tasks(
    files: list[File], layout: Layout, settings: Settings, backend: Backend
) -> Training:
    """Survey each file in a task of the backend."""
    survey, *others = backend.apply(
        partial(survey_file, layout, settings.scale == "standard"), files
    )
    for other in others:
        survey.merge(other)
    survey.check()
    return Training(files, survey, [])


def fit_encoder(training: Training, settings: Settings) -> Encoder:
    """Return the encoder of the training rows."""
    return Encoder.of(Summary.of_files(training.survey, settings.scale), settings.method.metric)


def fit_model(training: Training, encoder: Encoder, settings: Settings, runtime: Runtime) -> Model:
    """Index the rows that were kept, using them up, or else those in the files, on disk."""
    files, survey, chunks = training
    classes = number_values(survey.labels.counts)
    names = [np.array(list(classes), object)]
    method = Method(encoder.scaled(settings.method.metric))
    if chunks:
        codes, rows = number_labels(chunks, classes), encoder.encode(chunks)
        chunks.clear()
        labels = Labels(names, [codes], [settings.class_weight])
        return replace(Model.fit(rows, labels, method, runtime), encoder=encoder)
    part, portable = settings.memory // STREAMED_PARTS, can_reach(runtime.backend, files)
    source = TableSource(files, survey, encoder, method, part, portable)
    counts = np.array([survey.labels.counts[label] for label in classes])
    labels = Labels(names, [], [settings.class_weight], counts=[counts])
    if settings.runs_tasks and portable:
        return Model(source, labels, encoder)
    blocks = (block for file in range(len(files)) for block in source.blocks(file))
    return fit_on_disk(blocks, labels, encoder, method, settings.memory, runtime)


def choose_max_k(settings: Settings, asked: int | None, n_rows: int) -> int:
    """Return the largest K to answer, given how many rows can be neighbours."""
    if (asked or 1) > n_rows:
        raise ValueError(
            f"K cannot be {asked or 1}: only {counted(n_rows, 'training row')} can be neighbours."
        )
    return asked or min(DEFAULT_MAX_K[settings.command], n_rows)
