"""Read the cells of any table file, a batch ahead of their use."""

import re
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.delimited import Dialect, read_delimited
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import RawBatch, tidy

TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_cells(file: File, dialect: Dialect) -> Generator[RawBatch, None, None]:
    """Yield one or more batches of a file's cells. The next is read while one is in use."""
    batches = _read(file, dialect)
    try:
        with ThreadPoolExecutor(1, "mrknn-reader") as reader:
            coming = reader.submit(next, batches, None)
            while (cells := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                yield cells
    except (OSError, pa.ArrowException) as error:
        raise TableError(f"{file.name} cannot be read: {error}") from None
    finally:
        batches.close()


def _read(file: File, dialect: Dialect) -> Generator[RawBatch, None, None]:
    if file.is_parquet:
        from mrknn.tables.read.parquet import read_parquet

        yield from read_parquet(file)
    else:
        yield from _refusing_totals(read_delimited(file, dialect))


def _refusing_totals(batches: Iterator[RawBatch]) -> Iterator[RawBatch]:
    """Pass batches on, unless the last row of the last one is a spreadsheet's sum of the rest."""
    cells = next(batches, None)
    if cells is None:
        return
    for following in batches:
        yield cells
        cells = following
    for column, text in zip(cells.columns, cells.row(-1), strict=True):
        if len(column) > 2 and TOTAL.fullmatch(text):
            above = map(tidy, column[:-1].unique().to_pylist())
            if text not in above:
                raise TableError(
                    f"{cells.place(-1)}: {quoted(text)} marks a row of totals. Remove that row."
                )
        if text:
            break
    yield cells
