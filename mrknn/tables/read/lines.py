"""Read a text file as numbered lines, for the formats that have one row on each."""

import io
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrknn.tables.errors import TableError, counted, quoted
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import BATCH_CELLS, MOST_ROW_BYTES, RawBatch
from mrknn.tables.read.streams import open_bytes

BLOCK_CHARACTERS = 2**21


def read_lines(
    file: File, encoding: str, n_skipped: int = 0, comment: str | None = None
) -> Iterator[RawBatch]:
    """Yield batches of one column: the trimmed lines, but for blank ones and comments."""
    with open_bytes(file) as stream:
        text, n_read = io.TextIOWrapper(stream, encoding), 0
        while block := text.read(BLOCK_CHARACTERS):
            rest = text.readline(MOST_ROW_BYTES)
            if len(rest) == MOST_ROW_BYTES:
                raise TableError(f"{file.name} has a row of over {MOST_ROW_BYTES >> 20} MB.")
            block = (block + rest).removeprefix("\ufeff").removesuffix("\n")
            lines = pc.utf8_trim(pc.split_pattern(pa.array([block]), "\n").flatten(), " \t\x1a")
            numbers = np.arange(n_read, n_read + len(lines)) + 1
            n_read += len(lines)
            kept = (numbers > n_skipped) & (pc.binary_length(lines).to_numpy() > 0)
            if comment:
                kept &= ~pc.starts_with(lines, comment).to_numpy(zero_copy_only=False)
            if kept.any():
                yield RawBatch(file.name, [lines.filter(kept)], numbers[kept], "lines")


def in_runs(lines: RawBatch, width: int) -> Iterator[RawBatch]:
    """Cut up a batch of lines, each of which may be short and yet stand for `width` cells."""
    step = max(BATCH_CELLS // width, 1)
    for start in range(0, len(lines.lines), step):
        run = slice(start, start + step)
        yield lines._replace(columns=[lines.columns[0][run]], lines=lines.lines[run])


def faulty_line(lines: RawBatch, row: int, fault: str) -> TableError:
    return TableError(f"{lines.place(row)}: {quoted(lines.columns[0][row].as_py())} {fault}.")


def as_columns(lines: RawBatch, fields: pa.Array, width: int) -> list[pa.Array]:
    """Return the columns of a table, given each line's list of fields."""
    widths = pc.list_value_length(fields).to_numpy()
    if (misfits := widths != width).any():
        row = int(misfits.argmax())
        fault = f"has {counted(int(widths[row]), 'field')}, but the table has {width}"
        raise faulty_line(lines, row, fault)
    n_rows = len(fields)
    cells = fields.flatten().take(np.arange(n_rows * width).reshape(n_rows, width).T.ravel())
    return [cells[start : start + n_rows] for start in range(0, len(cells), n_rows)]
