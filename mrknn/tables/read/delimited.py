"""Read the cells of a CSV or TSV file with Arrow's streaming reader, keeping line numbers."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, counted, how_to_skip, quoted
from mrknn.tables.read.files import File, open_bytes
from mrknn.tables.read.loans import Loans
from mrknn.tables.read.raw import RawBatch, contains_any, is_blank

# Also the longest row. Arrow reads up to 32 blocks ahead.
BLOCK_BYTES = 2 * 2**20
FIRST_LINES = 50
# The comma comes last, since it also stands inside numbers.
SEPARATORS = "\t;|,"
OTHER_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip archive. Save the table as CSV",
    (b"\x1f\x8b",): "gzipped. Give it a name that ends in .gz",
    (b"PAR1",): "Parquet. Give it a name that ends in .parquet",
}


@dataclass(frozen=True)
class Dialect:
    """How delimited files are written. What is None is found from each file's first rows."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int = 0
    skip_test: int = 0


def read_delimited(file: File, dialect: Dialect) -> Iterator[RawBatch]:
    """Yield a file's rows, its header among them, in batches that are never empty."""
    try:
        separator, width, n_skipped = _find_shape(file, dialect)
        yield from _Reader(file, separator, width, n_skipped).read(dialect.encoding)
    except (UnicodeError, pa.ArrowInvalid) as error:
        # Arrow shows the bytes that it cannot decode as replacement characters.
        if isinstance(error, UnicodeError) or re.search("UTF8|\ufffd", str(error)):
            raise _wrong_encoding(file, dialect) from None
        if "straddl" in str(error):
            raise TableError(
                f"{file.name} has a quote that is never closed, or a row of over "
                f"{BLOCK_BYTES >> 20} MB."
            ) from None
        raise


def _wrong_encoding(file: File, dialect: Dialect) -> TableError:
    return TableError(
        f"{file.name} is not {dialect.encoding} text. Name its encoding with --encoding: "
        "spreadsheets often save cp1252, or utf-16 as 'Unicode text'."
    )


def _first_lines(file: File, dialect: Dialect) -> list[str]:
    with open_bytes(file) as stream:
        start = stream.read(BLOCK_BYTES)
    for marks, what in OTHER_FORMATS.items():
        if start.startswith(marks):
            raise TableError(f"{file.name} is {what}.")
    text = codecs.getincrementaldecoder(dialect.encoding)().decode(start).removeprefix("\ufeff")
    if text[:100].count("\0") > len(text[:100]) // 3:
        raise _wrong_encoding(file, dialect)
    lines = io.StringIO(text, newline=None).readlines()
    return lines[:-1] if len(start) == BLOCK_BYTES and len(lines) > 1 else lines


def _find_shape(file: File, dialect: Dialect) -> tuple[str, int, int]:
    """Return a file's separator, its number of columns, and how many lines precede its table."""
    lines = _first_lines(file, dialect)
    filled = (at for at in range(dialect.skip, len(lines)) if lines[at].strip(SEPARATORS + " \n"))
    start = next(filled, None)
    if start is None:
        raise TableError(f"{file.name} is empty{' below the skipped lines' * bool(dialect.skip)}.")
    # Without its quoted text, a row is one line and every separator in it counts.
    text = re.sub(r'"[^"]*"', '""', "".join(lines[start : start + FIRST_LINES]))
    separator = dialect.separator or max(
        SEPARATORS, key=lambda mark: sum(mark in row for row in text.split("\n")) or mark == ","
    )
    reader = csv.reader(lines[start:], delimiter=separator)
    widths: dict[int, int] = {}
    line = start + 1
    try:
        for row in islice(reader, FIRST_LINES):
            if "".join(row).strip() or not widths:
                widths[line] = len(row)
            line = start + reader.line_num + 1
    except csv.Error:
        widths = widths or {line: lines[start].count(separator) + 1}
    width, n_rows = Counter(widths.values()).most_common(1)[0]
    if widths[start + 1] != width and n_rows > 1:
        line = next(line for line in widths if widths[line] == width)
        raise TableError(
            f"{file.name}, line {start + 1}: {quoted(lines[start].strip())} has "
            f"{counted(widths[start + 1], 'field')}, but the rows below have {width}. If the table "
            f"starts on line {line}, {how_to_skip(line)}."
        )
    return separator, widths[start + 1], start


class _Reader:
    """One pass over a file. Arrow counts records; this turns its counts into line numbers."""

    def __init__(self, file: File, separator: str, width: int, n_skipped: int) -> None:
        self._file, self._separator, self._width = file, separator, width
        self._n_skipped = n_skipped
        self._n_rows = 0
        self._n_inner_breaks = 0
        # For each line of spaces that Arrow dropped, and for the first row of the wrong width,
        # how many rows it had kept by then.
        self._dropped: list[int] = []
        self._misfit: tuple[pyarrow.csv.InvalidRow, int] | None = None

    def read(self, encoding: str) -> Iterator[RawBatch]:
        with open_bytes(self._file) as stream, Loans() as loans:
            for batch in self._open(stream, encoding, loans):
                cells = _without_blank_rows(self._numbered(batch.columns))
                if len(cells.lines):
                    yield cells
        self._refuse_misfit([])

    def _open(self, stream: pa.NativeFile, encoding: str, loans: Loans) -> pa.RecordBatchReader:
        names = list(map(str, range(self._width)))
        text = pa.transcoding_input_stream(stream, encoding, "utf-8")
        is_read_by_python = self._file.is_remote or text is not stream
        # Loans get no names here, or a traceback would keep them alive.
        return pyarrow.csv.open_csv(
            loans.stream(text) if is_read_by_python else text,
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
        cells = RawBatch(self._file.name, columns, lines, self._separator)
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


def _without_blank_rows(cells: RawBatch) -> RawBatch:
    blank = np.ones(len(cells.lines), bool)
    for column in cells.columns:
        blank &= is_blank(column)
        if not blank.any():
            return cells
    kept = pa.array(~blank)
    columns = [column.filter(kept) for column in cells.columns]
    return cells._replace(columns=columns, lines=cells.lines[~blank])
