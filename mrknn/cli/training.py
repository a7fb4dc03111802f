"""Read the training files: into memory if they fit, and otherwise only for their statistics."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from mrknn.backends import Backend
from mrknn.cli.arguments import DEFAULT_MAX_K
from mrknn.cli.settings import shows_progress
from mrknn.progress import progress_bar
from mrknn.tables.encode.source import row_bytes
from mrknn.tables.errors import counted
from mrknn.tables.read.files import File
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, open_chunks
from mrknn.tables.schema.survey import Survey, survey_file


class Training(NamedTuple):
    """The training files, their statistics, and their parsed rows unless those are too many."""

    files: list[File]
    survey: Survey
    chunks: list[Chunk]


def read_here(files: list[File], layout: Layout, options: Namespace, most_bytes: int) -> Training:
    """Survey the files, and keep their rows if, once encoded, they take at most `most_bytes`."""
    survey = Survey(layout, options.scale == "standard")
    kept: list[Chunk] = []

    def keep_if_room() -> None:
        n_features = len(layout.numeric) + sum(len(text.counts) for text in survey.texts)
        if survey.n_rows * row_bytes(n_features) > most_bytes:
            kept.clear()

    def read(file: File, count: Callable[[int], object]) -> Iterator[Chunk]:
        for chunk in open_chunks(file, layout)[1]:
            yield chunk
            kept.append(chunk)
            keep_if_room()
            count(chunk.n_rows)

    with progress_bar("Reading", shows_progress(options)) as count:
        for file in files:
            survey.add_file(read(file, count))
    survey.check()
    return Training(files, survey, kept)


def can_reach(backend: Backend, files: list[File]) -> bool:
    """Return whether the backend's tasks can open these files for themselves."""
    return backend.sees_local_files or all(file.shared for file in files)


def read_in_tasks(
    files: list[File], layout: Layout, options: Namespace, backend: Backend
) -> Training:
    """Survey each file in a task of the backend."""
    survey, *others = backend.apply(
        partial(survey_file, layout, options.scale == "standard"), files
    )
    for other in others:
        survey.merge(other)
    survey.check()
    return Training(files, survey, [])


def choose_max_k(options: Namespace, asked: int | None, n_rows: int) -> int:
    """Return the largest K to answer, given how many rows can be neighbours."""
    if (asked or 1) > n_rows:
        raise ValueError(
            f"K cannot be {asked or 1}: only {counted(n_rows, 'training row')} can be neighbours."
        )
    return asked or min(DEFAULT_MAX_K[options.command], n_rows)
