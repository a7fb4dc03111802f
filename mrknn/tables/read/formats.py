"""Tell a file's format, and read its cells."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import PurePath

import pyarrow as pa

from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.arff import read_arff
from mrknn.tables.read.columnar import OPENERS, Needs, read_columnar
from mrknn.tables.read.delimited import read_delimited
from mrknn.tables.read.dialect import WHITESPACE, Dialect, wrong_encoding
from mrknn.tables.read.excel import read_excel
from mrknn.tables.read.files import File
from mrknn.tables.read.libsvm import read_libsvm
from mrknn.tables.read.raw import RawBatch, tidy
from mrknn.tables.read.streams import Peeked

BINARY_SIGNATURES = {
    "parquet": rb"PAR1[\x00-\x1f]",
    "feather": rb"ARROW1\0\0|\xff\xff\xff\xff",
    "orc": rb"(?s)ORC.{0,16}[\x00\x02-\x08\x0e-\x1f]",
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
}
TEXT_SIGNATURES = {
    "arff": rb"(?i)(\s*+%[^\r\n]*+)*+\s*+@(relation|attribute)\s",
    "jsonl": rb'\s*+\{[ \t]*+"[^\r\n]*\}[ \t]*+([\r\n]|$)',
    "libsvm": rb"(\s*+(#[^\r\n]*+|[-+.\d]++ *+[\r\n]))*+\s*+[-+.\deE]++"
    rb"([ \t]++(qid|0|[1-9]\d*+):[-+.\deE]++)++ *+([#\r\n]|$)",
}
SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".feather": "feather", ".orc": "orc"}
SUFFIXES |= {".arff": "arff", ".jsonl": "jsonl", ".ndjson": "jsonl"}
SUFFIXES |= {".libsvm": "libsvm", ".svm": "libsvm", ".svmlight": "libsvm"}
NOT_READ = {
    "a JSON document": rb'\s*+(\{\s*+"|\[\s*+[\[{]|\[[-\d\s.,]++\]\s*+$)',
    "HTML or XML": rb"(?i)\s*+<(\?xml|!doctype|html|table)",
    "a Git LFS pointer to a file that was not fetched": rb"version https://git-lfs",
    "Avro": rb"Obj\x01",
    "a Hadoop sequence file": rb"SEQ[\x04-\x06]",
    "Feather version 1": rb"FEA1\0",
    "HDF5": rb"\x89HDF",
    "NetCDF": rb"CDF[\x01\x02]",
    "a NumPy array": rb"\x93NUMPY",
    "an IDX array": rb"\0\0[\x08-\x0e][\x01-\x04]",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a SQLite database": rb"SQLite format 3",
    "a DuckDB database": rb"(?s).{8}DUCK[\x00-\x7f]\0",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "a Matrix Market file": rb"%%MatrixMarket",
    "an R data file": rb"RD[XA][23]\n|X\n\0\0\0",
    "an SPSS file": rb"\$FL[23]@",
    "a Stata file": rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "a PDF document": rb"%PDF-",
    "a picture": rb"\x89PNG|\xff\xd8\xff",
    "a tar archive": rb"(?s).{257}ustar[\0 ][0 ][0\0]",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    "compressed twice, or by LZ4 or Snappy": rb"\x1f\x8b|\x04\x22\x4d\x18|\xff\x06\0\0",
}
# What libraries raise for a file that is damaged or cut short.
DAMAGE = OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error
TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def find_format(source: Peeked, dialect: Dialect) -> str:
    """Return a file's format. Only a binary signature overrides the user's word."""
    start = source.start.removeprefix(b"\xef\xbb\xbf")

    def signed(signatures: dict[str, bytes]) -> str | None:
        return next((name for name, mark in signatures.items() if re.match(mark, start)), None)

    found = signed(BINARY_SIGNATURES) or dialect.input_format or signed(TEXT_SIGNATURES)
    if not found and (what := signed(NOT_READ)):
        raise TableError(
            f"{source.file.name} is {what}, which mrknn does not read. Save the table as CSV, "
            "Parquet or JSON lines."
        )
    suffixes = reversed(PurePath(source.file.name.lower()).suffixes[-2:])
    return found or next((SUFFIXES[suffix] for suffix in suffixes if suffix in SUFFIXES), "csv")


def read_cells(
    file: File, dialect: Dialect, needs: Needs | None = None, indexes: range = range(1, 1)
) -> Generator[RawBatch, None, None]:
    """Yield one or more batches of a file's cells.

    A columnar format reads only the columns that `needs` returns. A LIBSVM file has a column for
    each of `indexes`, even if it never names them.
    """
    source = Peeked(file, b"")
    try:
        # Each look at a remote file is slow.
        if not (file.is_remote and file.is_parquet):
            source = Peeked.at(file, dialect.skip)
        cells = None
        for cells in _read(source, dialect, needs, indexes):
            yield cells
        if cells is None:
            raise TableError(f"{file.name} has no rows of data.")
    except UnicodeError:
        raise wrong_encoding(file.name, dialect.encoding, source.start) from None
    except DAMAGE as error:
        raise TableError(f"{file.name} cannot be read: {error}") from None


def _read(
    source: Peeked, dialect: Dialect, needs: Needs | None, indexes: range
) -> Iterator[RawBatch]:
    file, format_ = source.file, find_format(source, dialect)
    if format_ in OPENERS:
        return read_columnar(file, format_, needs)
    if format_ in ("arff", "keel"):
        return read_arff(file, dialect.encoding)
    if format_ == "libsvm":
        return read_libsvm(file, dialect.encoding, indexes)
    if format_ == "jsonl":
        from mrknn.tables.read.json_lines import read_json_lines

        return read_json_lines(file, dialect.encoding)
    if format_ == "excel":
        return _refusing_totals(read_excel(file, dialect))
    if format_ == WHITESPACE:
        dialect = replace(dialect, separator=WHITESPACE)
    return _refusing_totals(read_delimited(source, dialect))


def _total_in(cells: RawBatch) -> str | None:
    """Return the word that marks a batch's last row as a spreadsheet's sum of the rest, if any."""
    for column in cells.columns if len(cells.lines) > 2 else []:
        if text := tidy(column[-1].as_py()):
            is_total = TOTAL.fullmatch(text)
            is_new = is_total and text not in map(tidy, column[:-1].unique().to_pylist())
            return text if is_new else None
    return None


def _refusing_totals(batches: Iterator[RawBatch]) -> Iterator[RawBatch]:
    """Pass batches on, unless the last one ends in a row of totals."""
    cells = next(batches, None)
    while cells is not None:
        text = _total_in(cells)
        # A batch of one line may be a heading, before a row that is too long to read.
        following = next(batches, None) if text or len(cells.lines) == 1 else None
        if text and following is None:
            raise TableError(
                f"{cells.place(-1)}: {quoted(text)} marks a row of totals. Remove that row."
            )
        yield cells
        cells = following or next(batches, None)
