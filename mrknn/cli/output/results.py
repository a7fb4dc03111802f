"""Write predictions as JSON, JSON lines, CSV or Parquet, a batch at a time."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.tables.errors import quoted
from mrknn.tables.read.raw import as_text

# What a spreadsheet would run, unless it is a number or a sign by itself.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?")
NEIGHBOR_FIELDS = "id", "label", "distance"

_encode = json.JSONEncoder(ensure_ascii=False).encode


class Results(NamedTuple):
    """What is written for some test rows.

    Attributes
    ----------
    keys : Arrow array
    predictions : ndarray of shape (n_rows, n_ks)
        Class numbers, or means.
    shares : ndarray of shape (n_rows, n_ks * n_classes) or (n_rows, 0)
    neighbors : list of Arrow arrays
        The `NEIGHBOR_FIELDS` of each neighbour in turn.
    kept : list of Arrow arrays
    """

    keys: pa.Array
    predictions: NDArray[Any]
    shares: NDArray[np.float64]
    neighbors: list[pa.Array]
    kept: list[pa.Array]


class Contents(NamedTuple):
    """What is written for each row: every K up to `max_k`, or one K if that is None.

    There are no `classes` in regression.
    """

    classes: list[str]
    max_k: int | None
    proba: bool
    n_neighbors: int = 0
    kept: Sequence[str] = ()

    @property
    def column_names(self) -> list[str]:
        ks = [f"k{k}" for k in range(1, (self.max_k or 0) + 1)]
        names = ["id", *(ks or ["prediction"])]
        if self.proba:
            prefixes = [f"{k}_p_" for k in ks] or ["p_"]
            names += [prefix + label for prefix in prefixes for label in self.classes]
        ranks = range(1, self.n_neighbors + 1)
        names += [f"neighbor{rank}_{field}" for rank in ranks for field in NEIGHBOR_FIELDS]
        return names + list(self.kept)

    def check(self) -> None:
        """Raise ValueError if a kept column would hide a result, in any format."""
        counts = Counter([*self.column_names, "proba", "neighbors"])
        counts["prediction"] += bool(self.max_k)
        for name in self.kept:
            if counts[name] > 1:
                raise ValueError(f"--keep: the output already has a column {quoted(name)}.")


def choose_output(path: str | None, chosen: str | None) -> tuple[str, str]:
    """Return the output's path and format, given either, both or neither."""
    if path is None or path == "-":
        return path or f"predictions.{chosen or 'json'}", chosen or "json"
    found = chosen or PurePath(path).suffix.lower().removeprefix(".")
    if found not in WRITERS:
        raise ValueError(
            f"End {path} in .jsonl, .json, .csv or .parquet, or name its format with --format."
        )
    return path, found


def _rows(
    keys: list[str], labels: NDArray[Any], results: Results, extras: Iterable[list[str]]
) -> Iterator[tuple[object, ...]]:
    predictions = labels[results.predictions.T] if len(labels) else results.predictions.T
    return zip(keys, *predictions.tolist(), *results.shares.T.tolist(), *extras, strict=True)


def _json_cells(cells: pa.Array) -> list[str]:
    """Return typed numbers and booleans as such, and all else as strings. JSON has no infinity."""
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        cells = pc.if_else(pc.is_finite(cells), cells, None)
    elif not (pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)):
        text = pc.if_else(cells.is_valid(), as_text(cells), None)
        return list(map(_encode, text.to_pylist()))
    return _encode(cells.to_pylist())[1:-1].split(", ")


def _json_fields(contents: Contents) -> dict[str, str]:
    """Return a template for each field of a row, to be filled with its cells."""

    def repeated(template: str, count: int | None) -> str:
        return f"[{', '.join([template] * count)}]" if count else template

    fields = {"prediction": repeated("%s", contents.max_k)}
    if contents.proba:
        fields["proba"] = repeated(_object(dict.fromkeys(contents.classes, "%r")), contents.max_k)
    if contents.n_neighbors:
        neighbor = _object(dict.fromkeys(NEIGHBOR_FIELDS, "%s"))
        fields["neighbors"] = repeated(neighbor, contents.n_neighbors)
    return fields | dict.fromkeys(contents.kept, "%s")


def _object(fields: dict[str, str]) -> str:
    pairs = (f"{_encode(name).replace('%', '%%')}: {part}" for name, part in fields.items())
    return "{" + ", ".join(pairs) + "}"


def _json_rows(
    template: str, contents: Contents, results: Results, keys: list[str]
) -> Iterator[str]:
    labels = np.array(list(map(_encode, contents.classes)), object)
    extras = map(_json_cells, results.neighbors + results.kept)
    return map(template.__mod__, _rows(keys, labels, results, extras))


def _write_json(stream: IO[bytes], contents: Contents, batches: Iterable[Results]) -> None:
    fields = _json_fields(contents)
    template = "%s: " + (_object(fields) if len(fields) > 1 else fields["prediction"])
    opening = "{\n"
    for results in batches:
        keys = list(map(_encode, as_text(results.keys).to_pylist()))
        stream.write((opening + ",\n".join(_json_rows(template, contents, results, keys))).encode())
        opening = ",\n"
    stream.write(b"\n}\n")


def _write_json_lines(stream: IO[bytes], contents: Contents, batches: Iterable[Results]) -> None:
    template = _object({"id": "%s"} | _json_fields(contents)) + "\n"
    for results in batches:
        rows = _json_rows(template, contents, results, _json_cells(results.keys))
        stream.write("".join(rows).encode())


def _defused(cell: str) -> str:
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not HARMLESS.fullmatch(cell) else cell


def _write_csv(stream: IO[bytes], contents: Contents, batches: Iterable[Results]) -> None:
    def write(rows: Iterable[Iterable[object]], texts: list[list[str]]) -> None:
        # The writer would leave a lone carriage return unquoted, and that starts a new row.
        has_return = any("\r" in "".join(cells) for cells in [contents.classes, *texts])
        quoting: Any = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
        text = io.StringIO()
        csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
        stream.write(text.getvalue().encode())

    labels = np.array(list(map(_defused, contents.classes)), object)
    write(header := [list(map(_defused, contents.column_names))], header)
    for results in batches:
        keys, *extras = texts = [
            list(map(_defused, as_text(cells).to_pylist()))
            for cells in [results.keys, *results.neighbors, *results.kept]
        ]
        write(_rows(keys, labels, results, extras), texts)


def _write_parquet(stream: IO[bytes], contents: Contents, batches: Iterable[Results]) -> None:
    import pyarrow.parquet

    names = contents.column_names
    as_cells = pa.array(contents.classes).take if contents.classes else pa.array
    tables = (
        pa.table([keys, *map(as_cells, predictions.T), *shares.T, *neighbors, *kept], names)
        for keys, predictions, shares, neighbors, kept in batches
    )
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write(table)


WRITERS = {
    "json": _write_json,
    "jsonl": _write_json_lines,
    "csv": _write_csv,
    "parquet": _write_parquet,
}
