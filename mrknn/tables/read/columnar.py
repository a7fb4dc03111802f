"""Read the columns that are needed from Parquet, Feather or ORC."""

import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from mrknn.tables.read.files import File
from mrknn.tables.read.raw import BATCH_CELLS, Declared, Kind, RawBatch, kind_of
from mrknn.tables.read.streams import open_seekable

BUFFER_BYTES = 2**16
BATCH_BYTES = 2**24
# A row group smaller than this share of a batch is read sooner by one thread.
THREADED_SHARE = 0.1

# Given what a file declares, the numbers of the columns to read.
Needs = Callable[[Declared], Collection[int]]
# A file's schema, and a function from the names of some columns, or None, to their batches.
Opened = tuple[pa.Schema, Callable[[list[str] | None], Iterable[pa.RecordBatch]]]


def read_columnar(file: File, format_: str, needs: Needs | None) -> Iterator[RawBatch]:
    """Yield a file's rows in batches. A file without rows gives one empty batch, for its names."""
    with open_seekable(file) as source:
        if file.row_groups is None:
            schema, read = OPENERS[format_](source)
        else:
            schema, read = _open_parquet(source, file.row_groups)
        declared = declare(schema)
        names = declared.names
        # One column is read in any case, to count the rows.
        needed = sorted(needs(declared)) or [0] if needs else []
        is_all = not needed or len(set(names)) < len(names)
        line = 1
        for batch in read(None if is_all else [names[column] for column in needed]):
            step = max(BATCH_CELLS // max(batch.num_columns, 1), 1)
            for part in (batch.slice(start, step) for start in range(0, len(batch), step)):
                columns = [pa.nulls(len(part))] * len(names)
                for column in needed or range(len(names)):
                    columns[column] = _plain(part.column(column if is_all else names[column]))
                lines = np.arange(line, line + len(part))
                yield RawBatch(file.name, columns, lines, format_, declared=declared)
                line += len(part)
        if line == 1:
            yield RawBatch(
                file.name, [pa.nulls(0)] * len(names), np.arange(0), format_, None, declared
            )


def declare(schema: pa.Schema) -> Declared:
    """Return what a schema says, with what pandas has noted in it."""
    noted = schema.pandas_metadata or {}
    index = noted.get("index_columns", [])
    categories = {
        column.get("field_name")
        for column in noted.get("columns", [])
        if column.get("pandas_type") == "categorical"
    }
    return Declared(
        tuple(schema.names),
        tuple(Kind.CATEGORY if f.name in categories else kind_of(f.type) for f in schema),
        spare=tuple(column for column, name in enumerate(schema.names) if name in index),
    )


def _plain(column: pa.Array) -> pa.Array:
    """Return a column without its dictionary or extension, and with any bytes as text."""
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary).take(column.indices)
    if isinstance(column.type, pa.BaseExtensionType):
        if column.type.extension_name != "arrow.uuid":
            return _plain(column.storage)
        cells = column.storage.to_pylist()
        return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in cells], pa.string())
    if kind_of(column.type) != Kind.TEXT:
        return column
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.string())
    return pa.array([cell and cell.hex() for cell in column.to_pylist()], pa.string())


def _open_parquet(source: Any, row_groups: Sequence[int] | None = None) -> Opened:
    import pyarrow.parquet

    reader = pyarrow.parquet.ParquetFile(source, buffer_size=BUFFER_BYTES, pre_buffer=False)

    def read(names: list[str] | None) -> Iterable[pa.RecordBatch]:
        if not reader.metadata.num_rows or row_groups == ():
            return []
        # A cell may be a long list or a long text, so the first row group says what a row takes.
        group, wanted = reader.metadata.row_group(0), set(names or reader.schema_arrow.names)
        paths = reader.reader.column_paths
        leaves = [group.column(at) for at, path in enumerate(paths) if path[0] in wanted]
        n_batches = max(
            sum(leaf.num_values for leaf in leaves) / BATCH_CELLS,
            sum(leaf.total_uncompressed_size for leaf in leaves) / BATCH_BYTES,
        )
        n_rows = int(group.num_rows / n_batches) if group.num_rows else BATCH_CELLS // len(paths)
        return reader.iter_batches(
            max(n_rows, 1), row_groups, names, use_threads=n_batches > THREADED_SHARE
        )

    return reader.schema_arrow, read


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Feather's buffers are used as they are, so damaged offsets would point anywhere."""
    batch.validate(full=True)
    return batch


def _open_feather(source: Any) -> Opened:
    is_stream = source.read(6) != b"ARROW1"
    source.seek(0)
    if is_stream:
        stream = pa.ipc.open_stream(source)
        return stream.schema, lambda names: map(_validated, stream)
    schema = pa.ipc.open_file(source).schema

    def read(names: list[str] | None) -> Iterable[pa.RecordBatch]:
        fields = list(map(schema.get_field_index, names or []))
        reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=fields))
        return (_validated(reader.get_batch(at)) for at in range(reader.num_record_batches))

    return schema, read


def _open_orc(source: Any) -> Opened:
    import pyarrow.orc

    reader = pyarrow.orc.ORCFile(source)
    stripes = range(reader.nstripes)
    return reader.schema, lambda names: (reader.read_stripe(at, names) for at in stripes)


OPENERS = {"parquet": _open_parquet, "feather": _open_feather, "orc": _open_orc}
