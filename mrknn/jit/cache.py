"""The disk cache of compiled kernels.

Numba's own cache is not used: it watches only a kernel's own file, fails where the package is
read-only, and shares one index file between processes that may be compiling at once. Here each
compiled signature is one file, renamed into place, and named by a hash of all that shaped it.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

from mrknn.jit.fingerprint import all_source_digests, source_digest
from mrknn.jit.folders import evict, read_entries, writable_folder, write_entry


def _short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _build_id(source: bytes) -> str:
    """Name some source, as this process's compiler builds it for this CPU."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    cpu = cpu_target.target_context.codegen().magic_tuple()
    return _short_hash(source, versions, cpu, vars(config)["BOUNDSCHECK"])


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


@cache
def _evict_once(folder: Path) -> None:
    # An image may be older than the limit, and its kernels not yet used by this process.
    evict(folder, spared=tuple(map(_build_id, all_source_digests())))


class KernelCache(NullCache):
    """The compiled forms of one kernel, behind the interface that Numba's dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _name(self, signature: Any) -> str | None:
        module, name = self._function.__module__, self._function.__name__
        source = source_digest(module)
        if source is None:
            return None
        return f"{name}-{_short_hash(module, signature)}{_build_id(source)}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if name := self._name(sig):
            for saved in read_entries(name):
                checksum, payload = saved[:32], saved[32:]
                if checksum == _checksum(name, payload):
                    return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if (name := self._name(sig)) and (folder := writable_folder()):
            payload = serialize.dumps(data._reduce())
            with suppress(OSError):
                _evict_once(folder)
            with suppress(OSError):
                write_entry(folder, name, _checksum(name, payload) + payload)
