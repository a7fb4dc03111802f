"""Read the feature columns of Arrow batches as the estimators read X."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.spark.records import Batches, Frame
from mrknn.tables.encode.encoder import Encoder
from mrknn.tables.errors import TableError, listed, quoted
from mrknn.tables.read.raw import Kind, kind_of

# Spark's batches are joined up to this size, since a search is quicker for more queries at once.
BATCH_BYTES = 2**25
# Sparse vectors are made dense.
MOST_VECTOR_FEATURES = 2**16
VECTOR_FIELDS = ["type", "size", "indices", "values"]
DENSE = 1


def check_columns(frame: Frame, names: Sequence[str], parameter: str) -> None:
    """Raise ValueError unless a DataFrame has exactly one column of each name."""
    columns = frame.columns
    for name in names:
        if (count := columns.count(name)) != 1:
            raise ValueError(
                f"{parameter} names {quoted(name)}, but the DataFrame has {count or 'no'} columns "
                f"of that name. It has {listed(list(map(quoted, columns)))}."
            )


def escaped(name: str) -> str:
    """Return a column's name in a form in which Spark reads no dot as a field."""
    return "`" + name.replace("`", "``") + "`"


def _is_vector(cells: pa.Array) -> bool:
    return pa.types.is_struct(cells.type) and [part.name for part in cells.type] == VECTOR_FIELDS


def _width(name: str, lengths: pa.Array) -> int:
    if lengths.null_count:
        raise TableError(f"Column {quoted(name)} has a null in place of a vector.")
    low, high = pc.min_max(lengths).as_py().values()
    if low != high:
        raise TableError(f"Column {quoted(name)} holds vectors of {low} and of {high} numbers.")
    if not 0 < high <= MOST_VECTOR_FEATURES:
        raise TableError(
            f"Column {quoted(name)} holds vectors of {high:,} numbers, but they must have from 1 "
            f"to {MOST_VECTOR_FEATURES:,}."
        )
    return high


def _from_vectors(name: str, cells: pa.StructArray) -> NDArray[np.float64]:
    kinds, sizes, indices, values = cells.flatten()
    is_dense, lengths = pc.equal(kinds, DENSE), pc.list_value_length(values)
    shape = len(cells), _width(name, pc.if_else(is_dense, lengths, sizes))
    is_dense, numbers = is_dense.to_numpy(False), values.flatten().to_numpy(False)
    if is_dense.all():
        return numbers.reshape(shape)
    rows, owners = np.zeros(shape), np.repeat(np.arange(len(cells)), lengths.to_numpy())
    in_dense = is_dense[owners]
    rows[is_dense] = numbers[in_dense].reshape(-1, shape[1])
    rows[owners[~in_dense], indices.flatten().to_numpy()] = numbers[~in_dense]
    return rows


def as_numbers(name: str, cells: pa.Array) -> NDArray[Any]:
    """Return a column of numbers, arrays or vectors in two dimensions, with NaN for a null."""
    if _is_vector(cells):
        return _from_vectors(name, cells)
    n_rows, width = len(cells), 1
    if kind_of(cells.type) == Kind.VECTOR:
        width, cells = _width(name, pc.list_value_length(cells)), cells.flatten()
    if not (kind_of(cells.type) == Kind.NUMBER or pa.types.is_boolean(cells.type)):
        raise TableError(
            f"Column {quoted(name)} holds {cells.type}. To read the features as a table, pass "
            "scale='minmax' or scale='standard'."
        )
    try:
        cells = cells if pa.types.is_floating(cells.type) else cells.cast(pa.float64())
    except pa.ArrowInvalid:
        raise TableError(
            f"Column {quoted(name)} holds whole numbers too large for float64 to keep apart. "
            "Subtract the smallest from them all, or pass scale='minmax' or scale='standard'."
        ) from None
    return cells.to_numpy(False).reshape(n_rows, width)


def _as_arrays(name: str, cells: pa.Array) -> pa.Array:
    if not _is_vector(cells):
        return cells
    rows = _from_vectors(name, cells)
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


class Features(NamedTuple):
    """The feature columns. If `is_array`, there is one, and X is the array of its vectors."""

    names: list[str]
    is_array: bool = False

    @classmethod
    def of(cls, frame: Frame, features_col: str | list[str]) -> "Features":
        """Return the features that a parameter names."""
        names = [features_col] if isinstance(features_col, str) else features_col
        if not names or len(set(names)) < len(names):
            raise ValueError(f"features_col must name one or more different columns. Got {names}.")
        check_columns(frame, names, "features_col")
        kind = frame.schema[names[0]].dataType.simpleString()
        return cls(names, isinstance(features_col, str) and kind.startswith(("array", "vector")))

    def read(self, batch: pa.RecordBatch, is_table: bool) -> Any:
        """Return X: an array of numbers, or an Arrow table if it `is_table` and has columns."""
        if is_table and not self.is_array:
            return pa.record_batch({name: _as_arrays(name, batch[name]) for name in self.names})
        parts = [as_numbers(name, batch[name]) for name in self.names]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def rows(self, batch: pa.RecordBatch, encoder: Encoder | None) -> NDArray[Any]:
        """Return the rows that are searched."""
        if encoder is None:
            return self.read(batch, False)
        return encoder.transform(self.read(batch, encoder.scale is not None))

    def joined(
        self, batches: Batches, row_bytes: int = 0, most_bytes: int = BATCH_BYTES
    ) -> Iterator[pa.RecordBatch]:
        """Yield the same rows in batches of about `most_bytes`, if each needs `row_bytes` more."""
        held, n_held = list[pa.RecordBatch](), 0
        for batch in filter(len, batches):
            vectors = filter(_is_vector, map(batch.column, self.names))
            n_sparse = sum(pc.max(cells.field("size")).as_py() or 0 for cells in vectors)
            each = batch.nbytes // len(batch) + 8 * n_sparse + row_bytes + 1
            for start in range(0, len(batch), n_rows := max(most_bytes // each, 1)):
                part = batch.slice(start, n_rows)
                if held and n_held + each * len(part) > most_bytes:
                    yield _join(held)
                    held, n_held = [], 0
                held.append(part)
                n_held += each * len(part)
        if held:
            yield _join(held)


def _join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    [whole] = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return whole
