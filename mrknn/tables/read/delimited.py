"""Read the cells of CSV, TSV or aligned text, keeping line numbers."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, counted, quoted
from mrknn.tables.read.dialect import WHITESPACE, Dialect, Shape, find_shape, split_at_whitespace
from mrknn.tables.read.files import File
from mrknn.tables.read.lines import as_columns, read_lines
from mrknn.tables.read.loans import Loans
from mrknn.tables.read.raw import (
    MOST_ROW_BYTES,
    RawBatch,
    check_width,
    contains_any,
    without_blank_rows,
)
from mrknn.tables.read.streams import Peeked, open_bytes

# Arrow reads up to 32 blocks ahead.
BLOCK_BYTES = MOST_ROW_BYTES


def read_delimited(source: Peeked, dialect: Dialect) -> Iterator[RawBatch]:
    """Yield a file's rows, any header among them, in batches that are never empty."""
    name = source.file.name
    shape = find_shape(name, source.first_lines(dialect.encoding), dialect)
    check_width(name, shape.width)
    if shape.separator == WHITESPACE:
        yield from _read_aligned(source.file, shape, dialect.encoding)
        return
    try:
        yield from _Reader(source.file, shape).read(dialect.encoding)
    except pa.ArrowInvalid as error:
        # Arrow shows the bytes that it cannot decode as replacement characters.
        if re.search("UTF8|\ufffd", str(error)):
            raise UnicodeError from None
        if "straddl" in str(error):
            raise TableError(
                f"{name} has a quote that is never closed, or a row of over "
                f"{MOST_ROW_BYTES >> 20} MB."
            ) from None
        raise


def _read_aligned(file: File, shape: Shape, encoding: str) -> Iterator[RawBatch]:
    for lines in read_lines(file, encoding, shape.n_skipped):
        if contains_any(lines.columns[0], '"'):
            fields = pa.array(list(map(split_at_whitespace, lines.columns[0].to_pylist())))
        else:
            fields = pc.utf8_split_whitespace(lines.columns[0])
        yield lines._replace(columns=as_columns(lines, fields, shape.width), format="whitespace")


class _Reader:
    """One pass over a file. Arrow counts records; this turns its counts into line numbers."""

    def __init__(self, file: File, shape: Shape) -> None:
        self._file = file
        self._separator, self._width, self._n_skipped, self._top, self._declared = shape
        self._n_rows = 0
        self._n_inner_breaks = 0
        # For each line of spaces that Arrow dropped, and for the first row of the wrong width,
        # how many rows it had kept by then.
        self._dropped: list[int] = []
        self._misfit: tuple[pyarrow.csv.InvalidRow, int] | None = None

    def read(self, encoding: str) -> Iterator[RawBatch]:
        with open_bytes(self._file) as stream, Loans() as loans:
            for batch in self._open(stream, encoding, loans):
                cells = without_blank_rows(self._with_top(self._numbered(batch.columns)))
                if len(cells.lines):
                    yield cells
        self._refuse_misfit([])

    def _with_top(self, cells: RawBatch) -> RawBatch:
        top, self._top = self._top, None
        if top is None:
            return cells
        columns = [
            pa.concat_arrays([pa.array([text]), column])
            for text, column in zip(top, cells.columns, strict=True)
        ]
        return cells._replace(columns=columns, lines=np.append(self._n_skipped, cells.lines))

    def _open(self, stream: pa.NativeFile, encoding: str, loans: Loans) -> pa.RecordBatchReader:
        names = list(map(str, range(self._width)))
        text = pa.transcoding_input_stream(stream, encoding, "utf-8")
        is_read_by_python = self._file.is_remote or isinstance(text, pa.PythonFile)
        # Loans get no names here, or a traceback would keep them alive.
        return pyarrow.csv.open_csv(
            loans.stream(text) if is_read_by_python or text is not stream else text,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # With threads, Arrow does not number its records.
                block_size=BLOCK_BYTES,
                skip_rows=self._n_skipped,
                column_names=names,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=loans.function(self._meet_misfit),
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def _meet_misfit(self, row: pyarrow.csv.InvalidRow) -> str:
        """Note a row of the wrong width. Its line is known only once its batch has been seen."""
        if self._misfit is None:
            n_kept = row.number - 1 - self._n_skipped - len(self._dropped)
            if row.text.replace(self._separator, "").strip().strip("\x1a"):
                self._misfit = row, n_kept
            else:
                self._dropped.append(n_kept)
        return "skip"

    def _refuse_misfit(self, breaks: Iterable[NDArray[np.int32]]) -> None:
        """Raise TableError if the batch just read, with these inner line breaks, had a misfit."""
        if self._misfit is None or self._misfit[1] > self._n_rows:
            return
        row, n_kept = self._misfit
        n_after = self._n_rows - n_kept
        n_later_breaks = sum(n_breaks[len(n_breaks) - n_after :].sum() for n_breaks in breaks)
        raise TableError(
            f"{self._file.name}, line {row.number + self._n_inner_breaks - n_later_breaks}: "
            f"{quoted(row.text)} has {counted(row.actual_columns, 'field')}, but the table has "
            f"{self._width}."
        )

    def _numbered(self, columns: list[pa.Array]) -> RawBatch:
        rows = np.arange(self._n_rows, self._n_rows + len(columns[0]))
        self._n_rows += len(rows)
        lines = rows + (1 + self._n_skipped + self._n_inner_breaks)
        if self._dropped:
            lines += np.searchsorted(self._dropped, rows, side="right")
        cells = RawBatch(self._file.name, columns, lines, "csv", self._separator, self._declared)
        broken = {
            at: _count_breaks(text) for at, text in enumerate(columns) if contains_any(text, "\r\n")
        }
        for n_breaks in broken.values():
            lines += np.cumsum(n_breaks) - n_breaks
            self._n_inner_breaks += int(n_breaks.sum())
        self._refuse_misfit(broken.values())
        for column, n_breaks in broken.items():
            rows = np.flatnonzero(n_breaks)
            for row, text in zip(
                rows.tolist(), columns[column].take(rows).to_pylist(), strict=True
            ):
                if self._holds_rows(text, column):
                    raise TableError(
                        f"{cells.place(row)}: a quote is not closed, so the next rows run into "
                        f"{quoted(text)}."
                    )
        return cells

    def _holds_rows(self, text: str, column: int) -> bool:
        """Return whether a cell's lines have the fields of the rest of its row, and of the next."""
        counts = [line.count(self._separator) for line in text.splitlines() if line]
        whole = self._width - 1
        if len(counts) < 2 or counts[0] != whole - column:
            return False
        return counts[1] == whole or counts[1:] == [column]


def _count_breaks(column: pa.Array) -> NDArray[np.int32]:
    return pc.count_substring_regex(column, r"\r\n?|\n").to_numpy()
