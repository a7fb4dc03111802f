"""Read a table held in Python as a chunk: a pandas, polars or Arrow table, or an array.

A column's type decides its kind, except that text in ISO 8601 is a time. An array of strings has
one type for all its columns, so those that hold numbers are told by their cells, as in a text file.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.tables.errors import TableError, counted, listed, quoted
from mrknn.tables.read.raw import (
    JUDGED_VALUES,
    Kind,
    as_text,
    first_values,
    is_number_like,
    kind_of,
    looks_numeric,
)
from mrknn.tables.schema.numbers import (
    ISO_TIME,
    LARGEST_NUMBER,
    TICKS_A_SECOND,
    NotANumber,
    count_numbers,
    count_times,
    parse_vectors,
)
from mrknn.tables.schema.parsing import Chunk, Words, clean_words
from mrknn.tables.schema.spellings import Spellings

# The kinds that a feature column can have, and what messages call them.
CONTENTS = {
    Kind.NUMBER: "numbers",
    Kind.TIME: "dates or times",
    Kind.VECTOR: "vectors",
    Kind.CATEGORY: "text or categories",
}
LARGEST_EXACT_INTEGER = 2**53


class Column(NamedTuple):
    """A feature column.

    Attributes
    ----------
    name : str or None
        None if the table's columns have no names.
    kind : Kind
    origin : int
        Numbers or seconds are counted from here, so that float64 keeps their last digits.
    width : int
        The length of its vectors, or 1.
    """

    name: str | None
    kind: Kind = Kind.NUMBER
    origin: int = 0
    width: int = 1


def title(name: str | None, place: int) -> str:
    """Return what messages call a column."""
    return str(place) if name is None else quoted(name)


@dataclass(frozen=True)
class Table:
    """A table that has been read. Its chunk holds each kind of column in the table's order."""

    columns: tuple[Column, ...]
    chunk: Chunk

    @property
    def shape(self) -> tuple[int, int]:
        return self.chunk.n_rows, len(self.columns)

    def __len__(self) -> int:
        return self.chunk.n_rows

    def __getitem__(self, rows: Any) -> "Table":
        chunk = self.chunk
        texts = [Words(values, codes[rows]) for values, codes in chunk.texts]
        vectors = None if chunk.vectors is None else chunk.vectors[rows]
        return Table(self.columns, _chunk(chunk.numbers[:, rows], texts, vectors))

    @classmethod
    def joined(cls, columns: tuple[Column, ...], chunks: Sequence[Chunk]) -> "Table":
        """Return the table that has the rows of consecutive chunks."""
        texts = []
        for parts in zip(*(chunk.texts for chunk in chunks), strict=True):
            values = list(dict.fromkeys(value for part in parts for value in part.values))
            places = {value: place for place, value in enumerate(values)}
            texts.append(Words(values, np.concatenate([part.numbered(places) for part in parts])))
        numbers = np.hstack([chunk.numbers for chunk in chunks])
        blocks = [chunk.vectors for chunk in chunks if chunk.vectors is not None]
        return cls(columns, _chunk(numbers, texts, np.vstack(blocks) if blocks else None))


def _chunk(numbers: NDArray[np.float64], texts: list[Words], vectors: Any) -> Chunk:
    return Chunk(numbers, texts, None, None, "row {}".format, vectors)


def column_names(table: Any) -> list[str] | None:
    """Return a data frame's column names, or None for an array."""
    names = getattr(table, "column_names", None) or getattr(table, "columns", None)
    return None if names is None else list(map(str, names))


def split_columns(table: Any) -> tuple[list[str] | None, Any]:
    """Return the names and the cells of each column."""
    if hasattr(table, "nnz"):
        raise TypeError("A sparse matrix cannot be scaled. Use scale=None, or X.toarray().")
    if hasattr(table, "iloc") and table.ndim == 2:
        return column_names(table), [cells for _, cells in table.items()]
    if column_names(table) and hasattr(table, "__arrow_c_stream__"):
        table = table if isinstance(table, pa.Table | pa.RecordBatch) else pa.table(table)
        return table.column_names, table.columns
    array = np.asarray(table, object if isinstance(table, list | tuple) else None)
    if array.ndim != 2:
        raise ValueError(
            f"Expected a table or a 2D array, got a {array.ndim}D array instead. Reshape your data "
            "to one row for each sample and one column for each feature."
        )
    return None, array.T


def _as_arrow(cells: Any) -> pa.Array:
    if getattr(getattr(cells, "dtype", None), "name", "") == "category":
        # Categories may be any objects, such as intervals.
        values, codes = cells.array.categories, cells.array.codes
        values = values.astype(str) if values.dtype.kind == "O" else values
        cells = pa.DictionaryArray.from_arrays(codes, _as_arrow(values), mask=codes < 0)
    elif isinstance(cells, np.ndarray) and cells.dtype.kind == "T":
        cells = cells.astype(object)
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        cells = pa.array(cells, from_pandas=True)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells.storage if isinstance(cells, pa.ExtensionArray) else cells


def _decide(name: str | None, cells: pa.Array, is_untyped: bool) -> Column:
    """Return the column that some training cells make."""
    kind, form = kind_of(cells.type), cells.type
    if kind == Kind.OTHER:
        raise pa.ArrowTypeError(f"it holds {form}")
    if kind == Kind.UNKNOWN or (is_untyped and looks_numeric(cells) is not False):
        return Column(name)
    if kind == Kind.VECTOR:
        return Column(name, kind, width=len(cells[0]) if cells[0].is_valid and len(cells[0]) else 1)
    if kind == Kind.TEXT:
        values = first_values(as_text(cells).filter(cells.is_valid())[:JUDGED_VALUES])
        is_time = values and all(map(ISO_TIME.fullmatch, values))
        return Column(name, Kind.TIME if is_time else Kind.CATEGORY)
    if cells.null_count < len(cells) and pa.types.is_integer(form):
        whole = cells.drop_null().to_numpy()
        lowest, highest = int(whole.min()), int(whole.max())
        return Column(name, kind, lowest if max(-lowest, highest) > LARGEST_EXACT_INTEGER else 0)
    if pa.types.is_timestamp(form):
        ticks, rate = cells.drop_null().view(pa.int64()).to_numpy(), TICKS_A_SECOND[form.unit]
        is_finer_than_milliseconds = (ticks % max(rate // 1000, 1)).any()
        return Column(name, kind, int(ticks.min()) // rate if is_finer_than_milliseconds else 0)
    return Column(name, kind)


def _read_words(cells: pa.Array) -> Words:
    if pa.types.is_dictionary(cells.type):
        cells = as_text(cells.dictionary).take(cells.indices)
    return clean_words(cells)


def _read_column(cells: Any, name: str | None, known: Column | None, categories: Any) -> Any:
    """Return a `Column`, and its numbers, vectors or `Words`."""
    dtype = getattr(cells, "dtype", None)
    is_numeric = known is None or (known.kind == Kind.NUMBER and not known.origin)
    if is_numeric and isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        values = np.asarray(cells.values if hasattr(cells, "iloc") else cells, np.float64)
        if dtype.kind == "f" or known or np.abs(values).max() < LARGEST_EXACT_INTEGER:
            return known or Column(name), values
    is_untyped = isinstance(cells, np.ndarray) and cells.dtype.kind in "UST"
    cells = _as_arrow(cells)
    column = known or _decide(name, cells, is_untyped)
    if cells.null_count == len(cells) and column.kind != Kind.VECTOR:
        gaps = Words([""], np.zeros(len(cells), np.int32))
        return column, gaps if column.kind == Kind.CATEGORY else np.full(len(cells), np.nan)
    kind = kind_of(cells.type)
    if kind == Kind.TEXT:
        kind = column.kind if is_untyped or column.kind == Kind.TIME else Kind.CATEGORY
    if kind == Kind.NUMBER and any(map(is_number_like, categories)):
        # Codes that were declared categories may come back as plain numbers.
        return column, _read_words(cells).respelled(Spellings(categories))
    if kind != column.kind:
        now = CONTENTS.get(kind, cells.type)
        raise pa.ArrowTypeError(f"it held {CONTENTS[column.kind]} in training, but now {now}")
    if kind == Kind.CATEGORY:
        return column, _read_words(cells)
    if kind == Kind.VECTOR:
        return column, parse_vectors(cells, column.width)
    return column, (count_times if kind == Kind.TIME else count_numbers)(cells, column.origin)


def _matched(
    names: list[str] | None, cells: Sequence[Any], known: Sequence[Column]
) -> Sequence[Any]:
    """Return the cells of the known columns: by name if both tables have names."""
    if names is None or known[0].name is None:
        if len(cells) != len(known):
            raise ValueError(
                f"X has {len(cells)} features, but mrknn is expecting {len(known)} features as "
                "input."
            )
        return cells
    by_name = dict(zip(names, cells, strict=True))
    if missing := [quoted(str(column.name)) for column in known if column.name not in by_name]:
        others = sorted(by_name.keys() - {column.name for column in known})
        raise TableError(
            f"X lacks column {listed(missing)}, which the training rows have."
            + f" They have no column {listed(list(map(quoted, others)))}." * bool(others)
        )
    return [by_name[str(column.name)] for column in known]


def read_table(
    table: Any, known: Sequence[Column] = (), categories: Sequence[dict[str, int]] = ()
) -> Table:
    """Read a table, deciding its columns unless they are `known`, with their `categories`."""
    if isinstance(table, Table):
        return table
    names, cells = split_columns(table)
    if not (len(cells) and len(cells[0])):
        n_rows, empty = (0, "sample") if len(cells) else (len(table), "feature")
        raise ValueError(
            f"X has 0 {empty}(s) (shape={n_rows, len(cells)}) while a minimum of 1 is required."
        )
    if names and len(set(names)) < len(names):
        repeated, count = Counter(names).most_common(1)[0]
        raise TableError(f"X has {counted(count, 'column')} called {quoted(repeated)}.")
    if known:
        cells = _matched(names, cells, known)
    columns, vocabularies = [], iter(categories)
    parts: dict[Kind, list[Any]] = {Kind.NUMBER: [], Kind.VECTOR: [], Kind.CATEGORY: []}
    for place, column_cells in enumerate(cells):
        column = known[place] if known else None
        name = column.name if column else names[place] if names else None
        vocabulary = next(vocabularies, {}) if column and column.kind == Kind.CATEGORY else {}
        try:
            column, values = _read_column(column_cells, name, column, vocabulary)
            if column.kind == Kind.NUMBER and (large := np.abs(values) > LARGEST_NUMBER).any():
                raise NotANumber(int(large.argmax()))
        except (pa.ArrowException, OverflowError) as error:
            raise TableError(f"Column {title(name, place)} cannot be read: {error}.") from None
        except NotANumber as fault:
            raise TableError(
                f"Column {title(name, place)}, row {fault.row}, holds infinity, a number beyond "
                f"±{LARGEST_NUMBER:g}, or something unlike the column's other values."
            ) from None
        columns.append(column)
        parts.get(column.kind, parts[Kind.NUMBER]).append(values)
    numbers, vectors, texts = parts.values()
    block = np.array(numbers).reshape(len(numbers), len(cells[0]))
    return Table(tuple(columns), _chunk(block, texts, np.hstack(vectors) if vectors else None))
