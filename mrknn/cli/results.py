"""Write predictions as JSON, CSV or Parquet, a batch at a time."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.prediction.votes import Votes
from mrknn.tables.read.raw import as_text

# What a spreadsheet would run, unless it is a number or a sign by itself.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?")

# The keys of some test rows, and their votes.
Answers = Iterable[tuple[pa.Array, Votes]]


class Contents(NamedTuple):
    """What is written for each row: every K up to `max_k`, or one K if that is None."""

    classes: list[str]
    max_k: int | None
    proba: bool

    @property
    def column_names(self) -> list[str]:
        ks = [f"k{k}" for k in range(1, (self.max_k or 0) + 1)]
        names = ["id", *(ks or ["prediction"])]
        if self.proba:
            prefixes = [f"{k}_p_" for k in ks] or ["p_"]
            names += [prefix + label for prefix in prefixes for label in self.classes]
        return names


def choose_output(path: str | None, chosen: str | None) -> tuple[str, str]:
    """Return the output's path and format, given either, both or neither."""
    if path is None or path == "-":
        return path or f"predictions.{chosen or 'json'}", chosen or "json"
    found = chosen or PurePath(path).suffix.lower().removeprefix(".")
    if found not in WRITERS:
        raise ValueError(
            f"End {path} in .json, .csv or .parquet, or name its format with --format."
        )
    return path, found


def _write_json(stream: IO[bytes], contents: Contents, answers: Answers) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    labels = np.array(list(map(encode, contents.classes)), object)
    # One row is a template filled with its key, its labels and its probabilities.
    label = "%s"
    shares = "{" + ", ".join(f"{name.replace('%', '%%')}: %r" for name in labels) + "}"
    if contents.max_k:
        label, shares = (f"[{', '.join([part] * contents.max_k)}]" for part in (label, shares))
    template = "%s: " + (
        f'{{"prediction": {label}, "proba": {shares}}}' if contents.proba else label
    )
    opening = "{\n"
    for keys, votes in answers:
        rows = _rows(list(map(encode, as_text(keys).to_pylist())), labels, votes)
        stream.write((opening + ",\n".join(map(template.__mod__, rows))).encode())
        opening = ",\n"
    stream.write(b"\n}\n")


def _rows(keys: list[str], labels: NDArray[Any], votes: Votes) -> Iterator[tuple[object, ...]]:
    shares = votes.shares.reshape(len(keys), -1)
    return zip(keys, *labels[votes.winners.T].tolist(), *shares.T.tolist(), strict=True)


def _defused(cell: str) -> str:
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not HARMLESS.fullmatch(cell) else cell


def _write_csv(stream: IO[bytes], contents: Contents, answers: Answers) -> None:
    def write(rows: Iterable[Iterable[object]], keys: list[str]) -> None:
        # The writer would leave a lone carriage return unquoted, and that starts a new row.
        has_return = "\r" in "".join(keys + contents.classes)
        quoting: Any = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
        text = io.StringIO()
        csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
        stream.write(text.getvalue().encode())

    labels = np.array(list(map(_defused, contents.classes)), object)
    write([contents.column_names], [])
    for ids, votes in answers:
        keys = as_text(ids).to_pylist()
        write(_rows(list(map(_defused, keys)), labels, votes), keys)


def _write_parquet(stream: IO[bytes], contents: Contents, answers: Answers) -> None:
    import pyarrow.parquet

    labels, names = pa.array(contents.classes), contents.column_names
    tables = (
        pa.table([keys, *map(labels.take, winners.T), *shares.reshape(len(keys), -1).T], names)
        for keys, (winners, shares) in answers
    )
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write(table)


WRITERS = {"json": _write_json, "csv": _write_csv, "parquet": _write_parquet}
