"""Refuse ids that are empty or repeated, keeping only an 8-byte hash of each."""

from array import array
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.raw import as_text
from mrknn.tables.schema.parsing import Chunk

KEY_FIX = "Name another id column with --id, or key the output by row number with --no-id."
# Those of the hash FNV-1a.
HASH_START, HASH_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
# Hashes are compared this many at a time, and at most this many repeats are looked up at a time.
STEP = 2**16


@kernel
def _hash(offsets: NDArray[np.int32], octets: NDArray[np.uint8], out: NDArray[np.uint64]) -> None:
    for row in range(len(out)):
        total = HASH_START
        for at in range(offsets[row], offsets[row + 1]):
            total = (total ^ np.uint64(octets[at])) * HASH_PRIME
        out[row] = total


def hash_keys(keys: pa.Array) -> NDArray[np.uint64]:
    """Return a hash of each key's text, which is the same in every process."""
    text, hashes = as_text(keys), np.empty(len(keys), np.uint64)
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    _hash(frozen(offsets), frozen(np.frombuffer(text.buffers()[2], np.uint8)), hashes)
    return hashes


class KeyChecker:
    """The hashes of the keys so far."""

    def __init__(self) -> None:
        self._hashes, self._title = array("Q"), ""

    def add(self, chunk: Chunk, title: str) -> None:
        """Take in a chunk's keys, from the column with this title."""
        text, self._title = as_text(chunk.keys), title
        if (row := text.index("").as_py()) >= 0:
            raise TableError(
                f"{chunk.place(row)}: the id, in column {title}, is empty. {KEY_FIX}", "--no-id"
            )
        self._hashes.frombytes(hash_keys(text).tobytes())

    def check(self, chunks: Iterable[Chunk]) -> None:
        """Raise TableError if a key is repeated. The chunks are read only if two hashes agree."""
        hashes, repeats = np.frombuffer(self._hashes, np.uint64), array("Q")
        hashes.sort()
        for start in range(0, len(hashes), STEP):
            part = hashes[start : start + STEP + 1]
            repeats.frombytes(part[1:][part[1:] == part[:-1]].tobytes())
            # So many cannot all be chance.
            if len(repeats) >= STEP:
                break
        places: dict[str, str] = {}
        for chunk in chunks if repeats else ():
            rows = np.flatnonzero(np.isin(hash_keys(chunk.keys), repeats))
            keys = as_text(chunk.keys).take(rows).to_pylist()
            for row, key in zip(rows.tolist(), keys, strict=True):
                if key in places:
                    raise TableError(
                        f"{chunk.place(row)}: the id {quoted(key)}, in column {self._title}, is "
                        f"also at {places[key]}. {KEY_FIX}",
                        "--no-id",
                    )
                places[key] = chunk.place(row)
