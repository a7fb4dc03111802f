"""The disk cache of compiled kernels.

Numba's own cache is not used: it watches only a kernel's own file, fails where the package is
read-only, and shares one index file between processes that may be compiling at once. Here each
compiled signature is one file, renamed into place, and named by a hash of all that shaped it.
"""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult


@cache
def cache_folder() -> Path | None:
    """Return the first usable cache folder, or None if kernels must be compiled each time."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folders = [Path(chosen, "mrknn")] if chosen else []
    folders.append(platformdirs.user_cache_path("mrknn"))
    # A YARN task has no home, and its TMPDIR is removed when the task ends.
    folders.append(Path("/tmp", f"mrknn-cache-{user}"))
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The files are machine code, so a folder that another user planted is never read.
            if folder.lstat().st_uid == user and os.access(folder, os.W_OK):
                return folder
    return None


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith(".py"):
            yield entry.name.encode() + entry.read_bytes()


@cache
def _source_digest(package: str) -> bytes:
    return hashlib.sha256(b"".join(_sources(files(package)))).digest()


class KernelCache(NullCache):
    """The compiled forms of one kernel, behind the interface that Numba's dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        folder = cache_folder()
        if folder is None:
            return None
        module, name = self._function.__module__, self._function.__name__
        versions = sys.version, numba.__version__, np.__version__, os.getenv("NUMBA_BOUNDSCHECK")
        key = hashlib.sha256(repr((module, signature, versions, codegen.magic_tuple())).encode())
        key.update(_source_digest("mrknn.jit") + _source_digest(".".join(module.split(".")[:2])))
        return folder / f"{name}-{key.hexdigest()[:32]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        path = self._path(sig, target_context.codegen())
        if path is None:
            return None
        try:
            saved = path.read_bytes()
        except OSError:
            return None
        checksum, payload = saved[:32], saved[32:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        path = self._path(sig, data.codegen)
        if path is None:
            return
        payload = serialize.dumps(data._reduce())
        with suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(hashlib.sha256(payload).digest() + payload)
            os.replace(draft.name, path)
