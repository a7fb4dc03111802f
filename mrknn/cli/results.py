"""Write predictions as JSON, CSV or Parquet, a batch at a time."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.prediction.votes import Votes

# What a spreadsheet would run, unless it is a number or a sign by itself.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?")

# The keys of some test rows, and their votes.
Answers = Iterable[tuple[list[str], Votes]]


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
        rows = _rows(list(map(encode, keys)), labels, votes)
        stream.write((opening + ",\n".join(map(template.__mod__, rows))).encode())
        opening = ",\n"
    stream.write(b"\n}\n")


def _rows(keys: list[str], labels: NDArray[Any], votes: Votes) -> Iterator[tuple[object, ...]]:
    shares = votes.shares.reshape(len(keys), -1)
    return zip(keys, *labels[votes.winners.T].tolist(), *shares.T.tolist(), strict=True)


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not HARMLESS.fullmatch(cell) else cell


def _write_csv(stream: IO[bytes], contents: Contents, answers: Answers) -> None:
    def write(rows: Iterable[Iterable[object]], keys: list[str]) -> None:
        # The writer would leave a lone carriage return unquoted, and that starts a new row.
        has_return = "\r" in "".join(keys + contents.classes)
        quoting: Any = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
        text = io.StringIO()
        csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
        stream.write(text.getvalue().encode())

    labels = np.array(list(map(_as_text, contents.classes)), object)
    write([contents.column_names], [])
    for keys, votes in answers:
        write(_rows(list(map(_as_text, keys)), labels, votes), keys)


def _write_parquet(stream: IO[bytes], contents: Contents, answers: Answers) -> None:
    import pyarrow.parquet

    labels, n_texts = pa.array(contents.classes), 1 + (contents.max_k or 1)
    schema = pa.schema(
        (name, pa.string() if column < n_texts else pa.float64())
        for column, name in enumerate(contents.column_names)
    )
    with pyarrow.parquet.ParquetWriter(stream, schema) as writer:
        for keys, votes in answers:
            shares = votes.shares.reshape(len(keys), -1)
            writer.write(
                pa.table([keys, *map(labels.take, votes.winners.T), *shares.T], schema=schema)
            )


WRITERS = {"json": _write_json, "csv": _write_csv, "parquet": _write_parquet}
