"""Read JSON lines: an object on each line, with a key for each column."""

import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.columnar import declare
from mrknn.tables.read.files import File
from mrknn.tables.read.lines import faulty_line, read_lines
from mrknn.tables.read.raw import RawBatch, check_width

KEY = re.compile(rb'"([^"]*+)"\s*+:')
# A string, to be kept, or the NaN that Python writes for a gap, which is not JSON.
STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN')
# Arrow's reader recurses into each bracket, and makes a cell for each key in each row.
MOST_BRACKETS = 2000
MOST_CELLS_A_BYTE = 8


def read_json_lines(file: File, encoding: str) -> Iterator[RawBatch]:
    """Yield a file's rows. The keys in the first batch are the columns."""
    declared = None
    for lines in read_lines(file, encoding):
        table = _parse(lines)
        declared = declared or declare(_in_order(table, lines).schema)
        if new := sorted(set(table.column_names) - set(declared.names)):
            row = max(table[new[0]].is_valid().index(True).as_py(), 0)
            raise TableError(
                f"{lines.place(row)} has the key {quoted(new[0])}, which the first rows lack. "
                "Give the first row every key, with null for a gap."
            )
        found = dict(zip(table.column_names, table.columns, strict=True))
        columns = [
            found[name].combine_chunks() if name in found else pa.nulls(len(table))
            for name in declared.names
        ]
        yield RawBatch(file.name, columns, lines.lines, "jsonl", declared=declared)


def _in_order(table: pa.Table, lines: RawBatch) -> pa.Table:
    """Keep the first row's last key last, where the label is looked for."""
    last = list(_load(lines.columns[0][0].as_py()) or [])[-1:]
    return table.select(sorted(table.column_names, key=last.__contains__))


def _load(line: str) -> dict[str, object] | None:
    """Return a line's object, or None if it holds anything else."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _placed(lines: RawBatch, fault: str) -> TableError:
    """Return Arrow's complaint as an error that names the line."""
    for row, line in enumerate(lines.columns[0].to_pylist()):
        if _load(line) is None:
            return faulty_line(lines, row, "is not one JSON object")
    if match := re.fullmatch(r"(.*?)\.? in row (\d+)", fault):
        row = min(int(match[2]), len(lines.lines) - 1)
        return faulty_line(lines, row, f"cannot be read as JSON lines: {quoted(match[1])}")
    return TableError(f"{lines.file} cannot be read as JSON lines: {quoted(fault)}.")


def _check_size(lines: RawBatch, text: bytes) -> None:
    if text.count(b"[") + text.count(b"{") > MOST_BRACKETS:
        n_brackets = pc.add(*(pc.count_substring(lines.columns[0], mark) for mark in "[{"))
        if (row := pc.greater(n_brackets, MOST_BRACKETS).index(True).as_py()) >= 0:
            raise faulty_line(lines, row, f"has over {MOST_BRACKETS:,} nested lists or objects")
    n_keys = len(set(KEY.findall(text)))
    check_width(lines.file, n_keys)
    if n_keys * len(lines.lines) > MOST_CELLS_A_BYTE * len(text):
        raise TableError(
            f"{lines.file} has {n_keys:,} different keys, and few in each row, so they are not a "
            "table's columns."
        )


def _parse(lines: RawBatch) -> pa.Table:
    text = "\n".join(lines.columns[0].to_pylist()).encode()
    _check_size(lines, text)
    if b"NaN" in text:
        text = STRING_OR_NAN.sub(lambda match: match[1] or b"null", text)

    def read(as_strings: list[str]) -> pa.Table:
        schema = pa.schema(dict.fromkeys(as_strings, pa.string()))
        return pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    try:
        table = read([])
    except pa.ArrowInvalid as error:
        raise _placed(lines, str(error).removeprefix("JSON parse error: ")) from None
    if len(table) != len(lines.lines) or not table.num_columns:
        raise TableError(f"{lines.file} does not have one JSON object, with keys, on each line.")
    # Arrow takes some strings for times, which would respell them as labels or ids.
    times = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
    return read(times).select(table.column_names) if times else table
