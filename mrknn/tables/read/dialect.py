"""How a text table is written: what the user says, and what its first lines show."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

from mrknn.tables.errors import TableError, counted, how_to_skip, quoted
from mrknn.tables.read.raw import Declared, Kind

FIRST_LINES = 50
# Hive's is \x01. The comma comes last, since it also stands inside numbers.
SEPARATORS = "\t\x01;|,"
# Stands for any run of spaces and tabs.
WHITESPACE = "whitespace"
ORANGE_TYPES = {"c": Kind.NUMBER, "continuous": Kind.NUMBER, "s": Kind.TEXT, "string": Kind.TEXT}
ORANGE_TYPES |= {"t": Kind.UNKNOWN, "time": Kind.UNKNOWN, "": Kind.UNKNOWN}
ORANGE_SPARE = {"meta", "m", "ignore", "i", "weight", "w"}


@dataclass(frozen=True)
class Dialect:
    """How files are written. What is None is found from each file's start."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int = 0
    skip_test: int = 0
    input_format: str | None = None
    sheet: str | None = None


class Shape(NamedTuple):
    """Where a text table's rows are.

    Attributes
    ----------
    separator : str
    width : int
    n_skipped : int
        The number of lines above the rows.
    top : list of str or None
        A first row that is among the skipped lines, because its width differs by empty fields.
    declared : Declared or None
        What Orange's three header rows say.
    """

    separator: str
    width: int
    n_skipped: int
    top: list[str] | None = None
    declared: Declared | None = None


def wrong_encoding(file: str, encoding: str, start: bytes = b"") -> TableError:
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide and len(re.findall(rb"[\x02-\x08\x0e-\x19]", start[:500])) > 3:
        return TableError(f"{file} is neither text nor in a format that mrknn reads.")
    return TableError(
        f"{file} is not {encoding} text. Name its encoding with --encoding: "
        "spreadsheets often save cp1252, or utf-16 as 'Unicode text'.",
        *(["--encoding", "utf-16" if is_wide else "cp1252"] if encoding == "utf-8" else []),
    )


def find_shape(file: str, text: Iterable[str], dialect: Dialect) -> Shape:
    """Return the shape of a table that starts with these whole lines."""
    numbered = islice(enumerate(text), dialect.skip, None)
    filled = dropwhile(lambda line: not line[1].strip(SEPARATORS + " \n"), numbered)
    first = list(islice(filled, FIRST_LINES))
    separator = dialect.separator
    if first and (excels := re.fullmatch(r'"?sep=([^"\w])"?[,;\s]*', first[0][1], re.ASCII)):
        separator, first = separator or (excels[1] if excels[1].isascii() else None), first[1:]
    if not first:
        raise TableError(f"{file} is empty{' below the skipped lines' * bool(dialect.skip)}.")
    start, lines = first[0][0], [line for _, line in first]
    separator = separator or _find_separator(lines)
    if separator == "\t" and (declared := _orange_header(lines)):
        return Shape(separator, len(declared.names), start + 3, declared=declared)
    rows = _split(lines, separator, start + 1)
    top, *below = rows.values()
    width, n_rows = Counter(map(len, below or [top])).most_common(1)[0]
    if len(top) == width:
        return Shape(separator, width, start)
    narrowest = min(width, len(top))
    if narrowest > 1 and not any("".join(row[narrowest:]).strip() for row in rows.values()):
        return Shape(separator, width, list(rows)[1] - 1, (top + [""] * width)[:width])
    if n_rows <= 1 + sum(len(row) == len(top) for row in below) and (len(top) > 1 or n_rows < 2):
        return Shape(separator, len(top), start)
    line = next(line for line, row in rows.items() if len(row) == width)
    raise TableError(
        f"{file}, line {start + 1}: {quoted(lines[0].strip())} has {counted(len(top), 'field')}, "
        f"but the rows below have {width}. If the table starts on line {line}, "
        f"{how_to_skip(line)}.",
        "--skip",
        str(line - 1),
    )


def _find_separator(lines: list[str]) -> str:
    # Without its quoted text, a row is one line and every separator in it counts.
    text = re.sub(r'"[^"]*"', '""', "".join(lines))
    rows = list(filter(str.strip, text.split("\n")))
    n_rows = {mark: mark in text and sum(mark in row for row in rows) for mark in SEPARATORS}
    mark = max(SEPARATORS, key=lambda mark: n_rows[mark] or mark == ",")
    is_rare = 2 * n_rows[mark] < len(rows)
    if is_rare or mark == "\t":
        widths = Counter(len(row.split()) for row in rows)
        width, n_alike = widths.most_common(1)[0]
        if is_rare:
            return WHITESPACE if width > 1 and 2 * n_alike > len(rows) else mark
        # Tabs are padding too if they come in uneven numbers, or beside aligned numbers.
        is_uneven = len({row.count("\t") for row in rows}) > 1
        if len(widths) == 1 and (is_uneven or all(re.search(r"\d  +-?\d", row) for row in rows)):
            return WHITESPACE
    return mark


def split_at_whitespace(line: str) -> list[str]:
    """Return the fields of a line, of which those in double quotes may hold spaces."""
    return [inner or bare for inner, bare in re.findall(r'"([^"]*)"(?!\S)|(\S+)', line)]


def _split(lines: list[str], separator: str, first_line: int) -> dict[int, list[str]]:
    """Return the first row, and the others that are not blank, by their line numbers."""
    if separator == WHITESPACE:
        split = enumerate(map(split_at_whitespace, lines), first_line)
        return {line: row for line, row in split if row or line == first_line}
    rows: dict[int, list[str]] = {}
    reader, line = csv.reader(lines, delimiter=separator), first_line
    try:
        for row in reader:
            if "".join(row).strip() or not rows:
                rows[line] = row
            line = first_line + reader.line_num
    except csv.Error:
        return rows or {line: lines[0].split(separator)}
    return rows


def _orange_header(lines: list[str]) -> Declared | None:
    """Return what the rows of names, types and flags say, if the table starts with them."""
    if len(lines) < 3:
        return None
    names, types, flags = ([cell.strip() for cell in line.split("\t")] for line in lines[:3])
    types, flags = ((row + [""] * len(names))[: len(names)] for row in (types, flags))
    # The type of a column of categories may be a list of them.
    are_types = all(text in {*ORANGE_TYPES, "d", "discrete"} or " " in text for text in types)
    are_flags = all(flag in {*ORANGE_SPARE, "class", "c", ""} or "=" in flag for flag in flags)
    is_marked = "class" in flags or {"discrete", "continuous"} & {*types}
    if not (are_types and are_flags and is_marked and "" in flags):
        return None
    return Declared(
        tuple(names),
        tuple(ORANGE_TYPES.get(text, Kind.CATEGORY) for text in types),
        next((column for column, flag in enumerate(flags) if flag in ("class", "c")), None),
        tuple(column for column, flag in enumerate(flags) if flag in ORANGE_SPARE),
    )
