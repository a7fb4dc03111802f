"""Read the cells of a Parquet file."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from mrknn.tables.read.files import File, open_bytes
from mrknn.tables.read.raw import RawBatch

BATCH_CELLS = 2**20
BUFFER_BYTES = 2**16


def read_parquet(file: File) -> Iterator[RawBatch]:
    """Yield a file's rows in batches. A file without rows gives one empty batch, for its names."""
    with ExitStack() as stack:
        if file.is_remote:
            # Parquet is read from its end, which a pipe cannot do.
            source = stack.enter_context(tempfile.TemporaryFile())
            with open_bytes(file) as stream:
                shutil.copyfileobj(stream, source)
        else:
            source = stack.enter_context(open_bytes(file))
        reader = pyarrow.parquet.ParquetFile(source, buffer_size=BUFFER_BYTES, pre_buffer=False)
        schema = reader.schema_arrow
        names = tuple(schema.names)
        if not reader.metadata.num_rows:
            columns = [pa.nulls(0, field.type) for field in schema]
            yield RawBatch(file.name, columns, np.arange(0), names=names)
        line = 1
        for batch in reader.iter_batches(max(BATCH_CELLS // max(len(names), 1), 1)):
            columns = [
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                for column in batch.columns
            ]
            yield RawBatch(file.name, columns, np.arange(line, line + len(batch)), names=names)
            line += len(batch)
