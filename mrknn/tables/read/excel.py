"""Read one sheet of a workbook as text, which then follows the rules for CSV."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from mrknn.tables.errors import TableError, listed, quoted
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import BATCH_CELLS, RawBatch, without_blank_rows
from mrknn.tables.read.streams import open_seekable


def read_excel(file: File, dialect: Dialect) -> Iterator[RawBatch]:
    """Yield a sheet's rows, any header among them, in batches that are never empty."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise TableError(
            f"{file.name} is a workbook. To read it, run: pip install 'mrknn[excel]'"
        ) from None
    try:
        with open_seekable(file) as stream:
            book = CalamineWorkbook.from_filelike(stream)
        names = [dialect.sheet] if dialect.sheet in book.sheet_names else book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        sheets = [sheet for sheet in sheets if sheet.height]
    except CalamineError as error:
        raise TableError(f"{file.name} cannot be read as a workbook: {error}") from None
    if len(sheets) > 1:
        raise TableError(
            f"{file.name} has the sheets {listed([quoted(sheet.name) for sheet in sheets])}. "
            "Name one with --sheet.",
            "--sheet",
            max(sheets, key=lambda sheet: sheet.height).name,
        )
    for sheet in sheets:
        # The rows start at the sheet's top, and the columns at the first that is filled.
        rows, line = (
            islice(sheet.iter_rows(preserve_errors=True), dialect.skip, None),
            dialect.skip + 1,
        )
        while batch := list(islice(rows, max(BATCH_CELLS // sheet.width, 1))):
            columns = [
                pa.array(map(_text, cells), pa.string()) for cells in zip(*batch, strict=True)
            ]
            lines = np.arange(line, line + len(batch))
            line += len(batch)
            if len(
                (cells := without_blank_rows(RawBatch(file.name, columns, lines, "excel"))).lines
            ):
                yield cells


def _text(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
