"""What a backend keeps between jobs, and when it goes."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mrknn.backends.base import Backend

if TYPE_CHECKING:
    from mrknn.sources import Source

Value = TypeVar("Value")
MOST_PARTITIONS = 4096


def private_folder(parent: str | None, steps: ExitStack) -> Path:
    """Make a temporary folder that only its owner can read, to be removed when steps are undone."""
    folder = Path(tempfile.mkdtemp(prefix="mrknn-", dir=parent)).absolute()
    steps.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _undo(steps: ExitStack, owner: int) -> None:
    # A forked child inherits the finalizer, but what it would remove is still the parent's.
    if os.getpid() == owner:
        steps.close()


class Staged(Generic[Value]):
    """The result of `make(steps)`, whose steps are undone on `remove`, collection or exit."""

    def __init__(self, make: Callable[[ExitStack], Value]) -> None:
        with ExitStack() as steps:
            self.value = make(steps)
            self.remove = weakref.finalize(self, _undo, steps.pop_all(), os.getpid())


class StagingBackend(Backend):
    """A backend that stages each source once, and removes it when either of them goes.

    Its public attributes are its parameters. They alone are copied, pickled and shown.
    """

    def __init__(self) -> None:
        self._staged: weakref.WeakKeyDictionary[Any, Staged[Any]] = weakref.WeakKeyDictionary()
        self._lock = threading.RLock()

    def _stage(self, owner: object, make: Callable[[ExitStack], Value]) -> Value:
        """Return what is staged for `owner`, making it if need be. It must not refer to `owner`."""
        with self._lock:
            if owner not in self._staged:
                self._staged[owner] = Staged(make)
            return self._staged[owner].value

    def _discard(self, owner: object) -> None:
        if (staged := self._staged.pop(owner, None)) is not None:
            staged.remove()

    @contextmanager
    def _staging(self, source: "Source", make: Callable[[ExitStack], Value]) -> Iterator[Value]:
        """Yield a staged source. It may be to blame for an error, so after one it is dropped."""
        try:
            yield self._stage(source, make)
        except Exception:
            self._discard(source)
            raise

    def close(self) -> None:
        for owner in list(self._staged):
            self._discard(owner)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        StagingBackend.__init__(self)
        vars(self).update(state)

    def __repr__(self) -> str:
        given = {name: value for name, value in self.__getstate__().items() if value is not None}
        options = given.pop("options", {})
        shown = (f"{name}={value!r}" for name, value in (given | options).items())
        return f"{type(self).__name__}({', '.join(shown)})"


class ClusterBackend(StagingBackend):
    """A backend whose tasks may run on other machines."""

    #: Rows up to this size are sent whole to every node, unless they are in several partitions.
    node_bytes = 128 * 2**20
    #: Larger ones are cut into partitions of about this size.
    partition_bytes = 64 * 2**20

    def count_partitions(self, n_rows: int, n_features: int) -> int:
        n_bytes = 8 * n_rows * n_features
        return (
            1
            if n_bytes <= self.node_bytes
            else min(-(-n_bytes // self.partition_bytes), MOST_PARTITIONS)
        )

    def _fits_a_node(self, source: "Source") -> bool:
        return source.is_indexed and source.n_partitions == 1 and source.n_bytes <= self.node_bytes
