"""Read Weka's ARFF, dense or sparse, and KEEL's variant of it."""

import re
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from mrknn.tables.errors import TableError
from mrknn.tables.read.files import File
from mrknn.tables.read.lines import as_columns, faulty_line, in_runs, read_lines
from mrknn.tables.read.raw import Declared, Kind, RawBatch, check_width, contains_any

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+" """.strip()
ATTRIBUTE = re.compile(rf"@attribute\s++({QUOTED}|[^\s{{]++)\s*+(\{{.*|[a-z]++)", re.IGNORECASE)
# A value, with a sparse row's index before it, and what follows: a comma, a comment or the end.
FIELD = re.compile(rf"\s*+((?:\d++\s++)?+(?:{QUOTED})|[^,%]*+)\s*+(,|%|$)")
TYPES = dict.fromkeys(["numeric", "real", "integer"], Kind.NUMBER)
TYPES |= {"string": Kind.TEXT, "date": Kind.UNKNOWN}


def read_arff(file: File, encoding: str) -> Iterator[RawBatch]:
    """Yield a file's rows as text. A file without rows gives one empty batch, for its names."""
    batches = read_lines(file, encoding, comment="%")
    header = _Header()
    for first in batches:
        if (n_lines := header.read(first)) is not None:
            break
    else:
        raise TableError(f"{file.name} has no @data line, so it is not an ARFF or KEEL file.")
    width, declared = len(header.names), header.declared()
    first = first._replace(columns=[first.columns[0][n_lines:]], lines=first.lines[n_lines:])
    if not len(first.lines):
        yield RawBatch(file.name, first.columns * width, first.lines, "arff", declared=declared)
    for batch in chain([first], batches):
        for lines in in_runs(batch, width):
            columns = as_columns(lines, _split(lines, header.zeros), width)
            yield RawBatch(file.name, columns, lines.lines, "arff", declared=declared)


class _Header:
    """The attributes read so far. `zeros` holds the value of each where a sparse row omits it."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.zeros: list[str] = []
        self._kinds: list[Kind] = []
        self._output: str | None = None

    def read(self, lines: RawBatch) -> int | None:
        """Take in lines, and return how many of them the header had, if it ends among them."""
        for row, cell in enumerate(lines.columns[0]):
            line = cell.as_py()
            keyword = line[:10].lower()
            if keyword.startswith("@data") and self.names:
                return row + 1
            if keyword.startswith("@output"):
                self._output = _unquoted(line.split(None, 1)[-1])
            elif not keyword.startswith(("@relation", "@input")) and not self._add(line):
                raise faulty_line(lines, row, "is not a numeric, nominal, string or date attribute")
            check_width(lines.file, len(self.names))
        return None

    def _add(self, line: str) -> bool:
        match = ATTRIBUTE.match(line)
        if match and match[2].startswith("{"):
            kind, zero = Kind.CATEGORY, _unquoted(_fields(match[2][1:].removesuffix("}"))[0])
        elif match and match[2].lower() in TYPES:
            kind = TYPES[match[2].lower()]
            zero = "0" if kind == Kind.NUMBER else ""
        else:
            return False
        self.names.append(_unquoted(match[1]))
        self._kinds.append(kind)
        self.zeros.append(zero)
        return True

    def declared(self) -> Declared:
        label = self.names.index(self._output) if self._output in self.names else None
        return Declared(tuple(self.names), tuple(self._kinds), label)


def _unquoted(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return re.sub(r"""\\([\\'"%])""", r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return text


def _fields(line: str) -> list[str]:
    """Return what stands between a line's commas, with any quotes still on."""
    fields, at = [], 0
    while match := FIELD.match(line, at):
        fields.append(match[1])
        if match[2] != ",":
            return fields
        at = match.end()
    return [*fields, line[at:]]


def _split(lines: RawBatch, zeros: list[str]) -> pa.Array:
    """Return each line's list of values."""
    text = lines.columns[0]
    if not contains_any(text, "'\"{%"):
        has_commas = "," in text[0].as_py()
        fields = pc.split_pattern(text, ",") if has_commas else pc.utf8_split_whitespace(text)
        return pa.ListArray.from_arrays(fields.offsets, pc.utf8_trim_whitespace(fields.values))
    rows = []
    for row, line in enumerate(text.to_pylist()):
        values = _sparse_row(line, zeros) if line.startswith("{") else _dense_row(line, len(zeros))
        if values is None:
            raise faulty_line(lines, row, "is not a sparse row, such as {0 1.5, 2 oak}")
        rows.append(values)
    return pa.array(rows, pa.list_(pa.string()))


def _dense_row(line: str, width: int) -> list[str]:
    fields = _fields(line)
    if len(fields) == 1 < width:
        fields = re.findall(rf"{QUOTED}|\S+", line.partition("%")[0])
    return list(map(_unquoted, fields))


def _sparse_row(line: str, zeros: list[str]) -> list[str] | None:
    inner, brace, _ = line[1:].rpartition("}")
    values = zeros.copy()
    for field in filter(None, _fields(inner)):
        entry = re.fullmatch(r"([0-9]{1,9})\s++(.*)", field)
        if not entry or int(entry[1]) >= len(values) or entry[2].endswith("}"):
            return None
        values[int(entry[1])] = _unquoted(entry[2])
    return values if brace else None
