"""Pickles whose arrays are shared between processes by memory map."""

import mmap
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

# The scan loads its panels as whole cache lines.
ALIGNMENT = 64


class SharedPickle(NamedTuple):
    """A small pickle, and the places in a file where its arrays lie."""

    skeleton: bytes
    path: Path
    spans: list[slice]

    @classmethod
    def dump(cls, value: object, path: Path) -> "SharedPickle":
        """Pickle a value, writing its arrays to a new file."""
        buffers: list[pickle.PickleBuffer] = []
        skeleton = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        spans = []
        with path.open("wb") as file:
            for buffer in buffers:
                file.write(bytes(-file.tell() % ALIGNMENT))
                spans.append(slice(file.tell(), file.tell() + file.write(buffer.raw())))
            # An empty file cannot be mapped.
            file.write(b"\0")
        return cls(skeleton, path, spans)

    def load(self) -> Any:
        """Return the value, with read-only arrays that keep the file mapped while they live."""
        with self.path.open("rb") as file:
            view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if self.spans and len(view) <= self.spans[-1].stop:
            raise OSError(f"{self.path} has been truncated.")
        return pickle.loads(self.skeleton, buffers=[view[span] for span in self.spans])
