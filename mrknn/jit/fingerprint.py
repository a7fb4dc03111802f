"""Hash the source that this process's kernels are made from."""

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.name.encode() + entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def _read_packages() -> dict[str, bytes]:
    """Return the source of each of mrknn's packages, or nothing while an installer is at work."""
    try:
        folders = (entry for entry in files("mrknn").iterdir() if entry.is_dir())
        return {folder.name: b"".join(_sources(folder)) for folder in folders}
    except OSError:
        return {}


# Read as kernels are imported. By the time that one compiles, mrknn may have been upgraded.
_IMPORTED = _read_packages()


@cache
def _summarise(package: str) -> tuple[bytes, set[str]]:
    """Return the hash of a package's own source, and the packages that it imports."""
    source = _IMPORTED.get(package, b"")
    # A pattern that starts with plain text is found several times as fast.
    found = (re.findall(word + rb" mrknn\.(\w+)", source) for word in (b"from", b"import"))
    return hashlib.sha256(source).digest(), {name.decode() for names in found for name in names}


@cache
def _digest(package: str) -> bytes:
    """Hash a package with those that it imports, whose functions its kernels may inline."""
    needed = [package]
    for name in needed:
        needed += _summarise(name)[1].difference(needed)
    return hashlib.sha256(b"".join(_summarise(name)[0] for name in sorted(needed))).digest()


@cache
def _is_unchanged(n_modules: int) -> bool:
    """Compare the disk with what was read, once for each number of modules imported from it."""
    return _read_packages() == _IMPORTED


def source_digest(module: str) -> bytes | None:
    """Return the hash for a module's kernels, or None if it is unknown what code they run."""
    top, package, *_ = *module.split("."), ""
    n_modules = sum(name.startswith("mrknn.") for name in list(sys.modules))
    is_known = top == "mrknn" and _IMPORTED.get(package) and _is_unchanged(n_modules)
    return _digest(package) if is_known else None


def all_source_digests() -> list[bytes]:
    """Return every hash that `source_digest` may give."""
    return [_digest(package) for package in _IMPORTED]
