"""Share table files among tasks: a large one by row group or byte range, and small ones together.

The driver cuts by size alone. A task copies its pieces to its own disk, and reads them as files.
A piece of text is read behind a copy of its file's first lines, which are then dropped, so it is
understood just as the whole file would be. It also proves that it does not end inside quotes, which
proves that the next one starts at a row.
"""

import codecs
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import ceil
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mrknn.filesystems import FileSystem, find_file_system
from mrknn.filesystems.base import Extent
from mrknn.tables.errors import TableError
from mrknn.tables.read.dialect import WHITESPACE, Dialect, find_shape
from mrknn.tables.read.files import File
from mrknn.tables.read.formats import find_format
from mrknn.tables.read.raw import MOST_ROW_BYTES
from mrknn.tables.read.streams import COMPRESSIONS, Peeked
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, Parser, open_chunks

# Hive's files have no suffix.
SPLIT_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".data", ".jsonl", ".ndjson", ".parquet", ".pq")
# In these, the bytes of quotes, separators and line ends stand for nothing else.
SPLIT_ENCODINGS = re.compile(r"utf-8|ascii|iso8859|cp125")
# Opening a file takes a task about as long as reading this share of a split.
OPENING_SHARE = 1 / 512
FOOTER_BYTES = 2**20
# The row groups that start this early are enough to tell what the columns hold.
FIRST_GROUPS_BYTES = 2**24


class UnsplittableError(Exception):
    """The file at a location must be read by one task."""


class Piece(NamedTuple):
    """The rows, or row groups, that start in a span of a file's bytes."""

    file: File
    span: range

    @property
    def is_whole(self) -> bool:
        return len(self.span) == self.file.size


Split = list[Piece]
Opened = tuple[Parser, Iterator[Chunk]]


def cut_splits(files: Sequence[File], split_bytes: int, whole: Collection[str] = ()) -> list[Split]:
    """Return the files' rows, in order, in splits of about a size. `whole` are never cut."""
    splits: list[Split] = []
    room = 0.0
    for file in files:
        can_split = PurePath(file.name).suffix.lower() in SPLIT_SUFFIXES
        n_pieces = ceil(file.size / split_bytes) if can_split and file.location not in whole else 1
        edges = [file.size * at // n_pieces for at in range(n_pieces)] or [0]
        for start, stop in pairwise([*edges, file.size]):
            if (cost := stop - start + OPENING_SHARE * split_bytes) > room:
                splits.append([])
                room = split_bytes
            splits[-1].append(Piece(file, range(start, stop)))
            room -= cost
    return splits


def _system(file: File) -> FileSystem:
    return file.system or find_file_system(file.location)


def _extent(file: File, start: int, stop: int, copy: Path) -> Extent:
    return Extent(file.location, file.size, range(max(start, 0), min(stop, file.size)), copy)


def _local(file: File, copy: Path) -> File:
    return file._replace(location=str(copy), system=None)


def _read(copy: Path, start: int, stop: int) -> bytes:
    with copy.open("rb") as stream:
        stream.seek(start)
        return stream.read(stop - start)


def _group_span(group: Any) -> range:
    columns = list(map(group.column, range(group.num_columns)))
    starts = [column.dictionary_page_offset or column.data_page_offset for column in columns]
    sizes = [column.total_compressed_size for column in columns]
    return range(min(starts), max(map(sum, zip(starts, sizes, strict=True))))


def _fetch_row_groups(piece: Piece, copy: Path) -> tuple[File, int]:
    """Complete a copy that has its file's ends. Return it, and how many rows precede the piece."""
    import pyarrow.parquet

    file, system = piece.file, _system(piece.file)
    n_footer = int.from_bytes(_read(copy, file.size - 8, file.size - 4), "little") + 8
    if FOOTER_BYTES < n_footer < file.size:
        system.fetch([_extent(file, file.size - n_footer, file.size, copy)])
    try:
        footer = pyarrow.parquet.read_metadata(copy)
    except (OSError, pa.ArrowException) as error:
        raise TableError(f"{file.name} cannot be read: {error}") from None
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    starts = [min(group.column(0).data_page_offset, file.size - 1) for group in groups]
    own = [at for at, start in enumerate(starts) if start in piece.span and groups[at].num_rows]
    if spans := [_group_span(groups[at]) for at in own]:
        start, stop = min(span.start for span in spans), max(span.stop for span in spans)
        system.fetch([_extent(file, start, stop, copy)])
    n_before = sum(group.num_rows for group in groups[: min(own, default=0)])
    return _local(file, copy)._replace(row_groups=tuple(own)), n_before


def _ends(file: File, copy: Path) -> list[Extent]:
    head = _extent(file, 0, 8 if file.is_parquet else 2 * MOST_ROW_BYTES, copy)
    return [head, _extent(file, file.size - FOOTER_BYTES, file.size, copy)]


@contextmanager
def with_first_rows_here(files: Sequence[File]) -> Iterator[list[File]]:
    """Yield files from which a layout can be found without fetching a large Parquet file whole."""
    first, *others = files
    with tempfile.TemporaryDirectory(prefix="mrknn-") as folder:
        if first.system and first.is_parquet and first.size > FIRST_GROUPS_BYTES:
            first.system.fetch(_ends(first, copy := Path(folder, "first")))
            piece = _fetch_row_groups(Piece(first, range(FIRST_GROUPS_BYTES)), copy)[0]
            first = piece if piece.row_groups else first
        yield [first, *others]


def _next_line(file: File, copy: Path, position: int) -> int:
    """Return where the first line starts that starts at or after a position."""
    if position in (0, file.size):
        return position
    found = _read(copy, position - 1, position + MOST_ROW_BYTES).find(b"\n")
    if found < 0 and position + MOST_ROW_BYTES < file.size:
        raise UnsplittableError(file.location)
    return file.size if found < 0 else position + found


def _ends_outside_quotes(text: bytes, separator: str) -> bool:
    """Return whether some lines close each quoted cell. A quote opens one only at its start."""
    if b'"' not in text:
        return True
    ends = rf"\x{ord(separator):02x}\r\n"
    cell = rf'("([^"]|"")*")?([^"{ends}][^{ends}]*)?'
    lines = pa.array([text], pa.large_binary())
    return pc.match_substring_regex(lines, rf"\A({cell}[{ends}])*\z")[0].as_py()


def _cut_text(piece: Piece, copy: Path, dialect: Dialect) -> tuple[bytes, bytes, int]:
    """Return the lines to put before a piece's own, those lines, and where they start."""
    file, span = piece
    start, stop = (_next_line(file, copy, position) for position in (span.start, span.stop))
    head = _read(copy, 0, _next_line(file, copy, min(len(span), MOST_ROW_BYTES)))
    body = _read(copy, start, stop)
    if any(re.match(mark, head) for _, mark in COMPRESSIONS.values()):
        raise UnsplittableError(file.location)
    peeked = Peeked(file, head, len(head) < MOST_ROW_BYTES)
    format_ = find_format(peeked, dialect)
    is_plain = SPLIT_ENCODINGS.match(codecs.lookup(dialect.encoding).name)
    if not is_plain or format_ not in ("csv", "jsonl"):
        raise UnsplittableError(file.location)
    if format_ == "csv":
        try:
            shape = find_shape(file.name, peeked.first_lines(dialect.encoding), dialect)
        except (TableError, UnicodeError):
            raise UnsplittableError(file.location) from None
        top = (head if start else body).removeprefix(codecs.BOM_UTF8)
        texts = [top.split(b"\n", shape.n_skipped)[-1]] + [body] * (start > 0 and stop < file.size)
        if shape.separator != WHITESPACE and not all(
            _ends_outside_quotes(text, shape.separator) for text in texts
        ):
            raise UnsplittableError(file.location)
    return head if start else b"", body, start


def _renumbered(name: str, shift: int, suffix: str, message: str) -> str:
    """Return a message about a piece's copy, with the lines or rows of the piece's file."""
    place = rf"({re.escape(name)}, (?:line|row)) (\d+)"
    return re.sub(place, lambda match: f"{match[1]} {int(match[2]) + shift}{suffix}", message)


@contextmanager
def _rewording(reword: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except TableError as error:
        error.args, error.problems = (reword(str(error)),), list(map(reword, error.problems))
        raise


def _open_copy(
    file: File, layout: Layout, is_test: bool, n_dropped: int, reword: Callable[[str], str]
) -> Opened:
    with _rewording(reword):
        parser, chunks = open_chunks(file, layout, is_test)

    def own_rows(n_left: int) -> Iterator[Chunk]:
        with _rewording(reword):
            for whole in chunks:
                chunk, n_left = whole.cut(n_left, whole.n_rows), max(n_left - whole.n_rows, 0)
                if chunk.n_rows:
                    yield chunk._replace(place=partial(_place, reword, chunk.place))

    return parser, own_rows(n_dropped)


def _place(reword: Callable[[str], str], place: Callable[[int], str], row: int) -> str:
    return reword(place(row))


def _open_piece(piece: Piece, copy: Path, layout: Layout, is_test: bool) -> Opened:
    file, span = piece
    extents = _ends(file, copy)
    if not file.is_parquet:
        extents.append(_extent(file, span.start - 1, span.stop + MOST_ROW_BYTES, copy))
    _system(file).fetch(extents)
    if file.is_parquet or re.match(rb"PAR1[\x00-\x1f]", _read(copy, 0, 5)):
        local, n_before = _fetch_row_groups(piece, copy)
        return _open_copy(local, layout, is_test, 0, partial(_renumbered, file.name, n_before, ""))
    dialect = replace(layout.dialect, skip=layout.dialect.skip_test) if is_test else layout.dialect
    head, body, start = _cut_text(piece, copy, dialect)
    local, n_dropped = _local(file, copy), 0
    copy.write_bytes(head)
    if head:
        n_dropped = sum(chunk.n_rows for chunk in open_chunks(local, layout, is_test)[1])
    with copy.open("ab") as stream:
        stream.write(body)
    suffix = f" after byte {start:,}" if start else ""
    reword = partial(_renumbered, file.name, -head.count(b"\n"), suffix)
    return _open_copy(local, layout, is_test, n_dropped, reword)


def read_split(split: Split, layout: Layout, is_test: bool = False) -> Iterator[Chunk]:
    """Yield a split's rows, or raise `UnsplittableError`."""
    for _, chunks in open_split(split, layout, is_test):
        yield from chunks


def open_split(split: Split, layout: Layout, is_test: bool = False) -> Iterator[Opened]:
    """Yield each piece's parser and rows, which must be read before the next piece is asked for."""
    with tempfile.TemporaryDirectory(prefix="mrknn-") as folder:
        copies = [Path(folder, str(at)) for at in range(len(split))]
        wanted: dict[FileSystem, list[Extent]] = {}
        for piece, copy in zip(split, copies, strict=True):
            if piece.is_whole and (file := piece.file).system:
                wanted.setdefault(file.system, []).append(_extent(file, 0, file.size, copy))
        for system, extents in wanted.items():
            system.fetch(extents)
        for piece, copy in zip(split, copies, strict=True):
            if piece.is_whole:
                file = _local(piece.file, copy) if piece.file.system else piece.file
                yield open_chunks(file, layout, is_test)
            else:
                yield _open_piece(piece, copy, layout, is_test)
            copy.unlink(missing_ok=True)
