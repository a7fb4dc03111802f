"""What the training rows are called. No search needs that, so it is read only when asked for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.sources.stored.sections import DataFile, Section, Writer

if TYPE_CHECKING:
    import pyarrow as pa


class Run(NamedTuple):
    """The names of consecutive rows: whole numbers, or the offsets and bytes of text."""

    n_rows: int
    section: Section
    is_text: bool

    @classmethod
    def read(cls, fields: Sequence[Any]) -> "Run":
        """Return a run that has been through JSON."""
        return cls(fields[0], Section(*fields[1]), fields[2])


def write_names(writer: Writer, parts: Sequence["pa.Array"]) -> Run:
    """Store the names of consecutive rows. Any but signed whole numbers become text."""
    import pyarrow as pa

    if all(pa.types.is_signed_integer(part.type) and not part.null_count for part in parts):
        numbers = np.concatenate([part.to_numpy() for part in parts], dtype=np.int64)
        return Run(len(numbers), writer.put([numbers]), False)
    text = pa.concat_arrays([part.cast(pa.large_string()).fill_null("") for part in parts])
    offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1)
    octets = np.frombuffer(text.buffers()[2], np.uint8, offsets[-1])
    return Run(len(text), writer.put([offsets, octets]), True)


class RowNames(NamedTuple):
    """A name for each training row, in runs that follow the rows' order."""

    runs: Sequence[Run]
    files: Mapping[str, DataFile]

    def _get(self, run: Run) -> list[NDArray[Any]]:
        return self.files[run.section.file].get(run.section)

    def _array(self, run: Run) -> "pa.Array":
        import pyarrow as pa

        if not run.is_text:
            return pa.array(self._get(run)[0])
        return pa.LargeStringArray.from_buffers(run.n_rows, *map(pa.py_buffer, self._get(run)))

    def take(self, ids: NDArray[np.int64]) -> "pa.Array":
        """Return the names of some rows."""
        import pyarrow as pa

        starts = np.cumsum([0, *(run.n_rows for run in self.runs)])
        wanted, places = np.unique(ids, return_inverse=True)
        groups = np.split(wanted, wanted.searchsorted(starts[1:-1]))
        parts = [
            self._array(run).take(group - start)
            for run, start, group in zip(self.runs, starts, groups, strict=False)
            if len(group)
        ]
        # The type must not depend on which rows were asked for.
        if any(run.is_text for run in self.runs):
            parts = [part.cast(pa.string()) for part in parts]
        return pa.concat_arrays(parts).take(places)

    def copied(self, writer: Writer) -> list[Run]:
        """Write the names to another file."""
        return [run._replace(section=writer.put(self._get(run))) for run in self.runs]


class NameSpool:
    """Gathers names in a temporary file, in `folder`, as the rows go by."""

    def __init__(self, folder: Path | None = None) -> None:
        self._writer, self._runs = Writer.temporary(folder), list[Run]()

    def add(self, parts: Sequence["pa.Array"]) -> None:
        self._runs.append(write_names(self._writer, parts))

    def close(self) -> RowNames:
        return RowNames(self._runs, {self._writer.name: self._writer.open()})
