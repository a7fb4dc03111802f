"""Open a file as a heading and batches of rows, with the columns that its folders add."""

from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import pyarrow as pa

from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import File
from mrknn.tables.read.formats import read_cells
from mrknn.tables.read.raw import Declared, Kind, RawBatch
from mrknn.tables.schema.heading import Heading, fold, split_heading

Item = TypeVar("Item")


def read_rows(
    file: File,
    dialect: Dialect,
    first: Heading | None,
    needs: Callable[[Heading], Collection[int | None]],
    partitions: Iterable[str] = (),
    indexes: range = range(1, 1),
) -> Generator[tuple[Heading, RawBatch], None, None]:
    """Yield a file's heading with each batch of its rows. Only the first can be empty.

    `first` is the heading of the first training file, if this is another. It then says which
    `partitions` are columns, and which LIBSVM `indexes`. `needs` returns the columns to be read.
    """
    if first is not None:
        partitions, indexes = first.names, first.indexes
    wanted = set(map(fold, partitions)) if file.partitions else set()
    folders = {name: text for name, text in file.partitions.items() if fold(name) in wanted}

    def needed(declared: Declared) -> list[int]:
        columns = needs(_with_partitions(Heading.of(file.name, "", declared), folders))
        return [c for c in set(columns) if c is not None and c < len(declared.names)]

    with closing(read_cells(file, dialect, needed, indexes)) as batches:
        own, cells = split_heading(next(batches), dialect, first)
        heading = _with_partitions(own, folders)
        texts = [folders[name] for name in heading.names[len(own.names) :]]
        for batch in chain([cells], batches):
            if texts:
                added = [pa.repeat(text, len(batch.lines)) for text in texts]
                batch = batch._replace(columns=batch.columns[: len(own.names)] + added)
            yield heading, batch


def _with_partitions(heading: Heading, folders: Iterable[str]) -> Heading:
    added = tuple(name for name in folders if not heading.find(name))
    if not added:
        return heading
    names, kinds = heading.names + added, heading.kinds + (Kind.UNKNOWN,) * len(added)
    return replace(heading, names=names, kinds=kinds, n_fields=len(names), n_partitions=len(added))


def ahead(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Yield items, and make the next on another thread while each is in use."""
    reader = ThreadPoolExecutor(1, "mrknn-reader")
    coming = reader.submit(next, items, None)
    try:
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item
    finally:
        # The garbage collector may run this on any thread, under any lock, so it joins no thread.
        coming.add_done_callback(lambda _: items.close())
        reader.shutdown(wait=False)
