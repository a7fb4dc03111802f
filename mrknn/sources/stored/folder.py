"""A stored model's folder: data files with unique names, and the manifest that lists them.

A model is written in a draft beside its place. A new one is renamed into that place. An old one is
replaced by moving the new data files in, and then the manifest over its own. So at every moment
the manifest and the files that it lists are one whole model.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mrknn.sources.stored.sections import DamagedModelError, DataFile, Section, Writer

# The layout of a stored model. Raise it, and migrate in `read_manifest`, when that changes.
FORMAT = 1
MANIFEST = "model.json"
KIND = "mrknn model"
DATA_NAME = re.compile(r"data-[0-9a-f]{16}\.bin")
# Further files are opened as they are needed, since each takes two of a process's descriptors.
MOST_OPENED_AT_ONCE = 128
# Up to this size, every section is verified on opening, and not when it is first read.
MOST_VERIFIED_BYTES = 2**24


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def new_data_file(folder: Path) -> Writer:
    """Return a writer to a new file in a folder, which only its owner can read."""
    name = f"data-{secrets.token_hex(8)}.bin"
    return Writer(open(folder / name, "x+b", opener=_private), name)


def _digest(contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()


def manifest_text(contents: dict[str, Any], sections: list[Section]) -> bytes:
    """Return the manifest of a model, given all the sections that its `contents` name."""
    sizes: dict[str, int] = {}
    for section in sections:
        sizes[section.file] = max(section.stop, sizes.get(section.file, 0))
    manifest = {"kind": KIND, "format": FORMAT, "files": sizes, **contents}
    return json.dumps(manifest | {"sha256": _digest(manifest)}).encode()


def read_manifest(text: bytes, name: object) -> dict[str, Any]:
    """Return a checked manifest."""
    try:
        manifest = json.loads(text)
        is_whole = manifest.pop("sha256") == _digest(manifest) and manifest["kind"] == KIND
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        is_whole = False
    if not is_whole:
        raise DamagedModelError(f"{name} has been cut short or altered, or is not mrknn's.")
    if manifest["format"] > FORMAT:
        raise ValueError(
            f"{name} was saved in format {manifest['format']} by a newer mrknn, and this one reads "
            f"formats up to {FORMAT}. Upgrade mrknn to open it."
        )
    if not all(map(DATA_NAME.fullmatch, manifest["files"])):
        raise DamagedModelError(f"{name} lists a file that is not a model's.")
    return manifest


class DataFiles(dict[str, DataFile]):
    """A model's data files by name, each opened on first use."""

    def __init__(self, folder: Path, sizes: dict[str, int]) -> None:
        self.folder, self.sizes = folder, sizes

    def __missing__(self, name: str) -> DataFile:
        return self.setdefault(name, DataFile.open(self.folder / name, self.sizes[name]))

    def __reduce__(self) -> tuple[Any, ...]:
        return DataFiles, (self.folder, self.sizes), None, None, iter(self.items())


def open_folder(path: str | os.PathLike[str]) -> tuple[dict[str, Any], DataFiles]:
    """Return a model's manifest and its files, which a later save will not take away."""
    folder = Path(path).absolute()
    if not folder.is_dir():
        if folder.exists():
            raise ValueError(f"{path} is a file, but a stored model is a folder. Is it a pickle?")
        raise FileNotFoundError(f"There is no model at {path}.")
    if not (folder / MANIFEST).exists():
        raise DamagedModelError(f"{folder / MANIFEST} is missing, so {path} is not a stored model.")
    while True:
        text = (folder / MANIFEST).read_bytes()
        manifest = read_manifest(text, folder / MANIFEST)
        files = DataFiles(folder, manifest["files"])
        try:
            for name in list(files.sizes)[:MOST_OPENED_AT_ONCE]:
                files[name]
        except DamagedModelError:
            # A save may have replaced the model meanwhile.
            if (folder / MANIFEST).read_bytes() == text:
                raise
        else:
            return manifest, files


def check_replaceable(path: str | os.PathLike[str]) -> Path:
    """Return where a model would be saved, or raise ValueError if that would lose a file."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Cannot save a model at {path}: there is no folder {target.parent}.")
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        start = json.dumps({"kind": KIND})[:-1].encode()
        try:
            is_model = (target / MANIFEST).read_bytes().startswith(start)
        except OSError:
            is_model = False
        if not is_model:
            raise ValueError(
                f"{path} exists and is not a stored model, so it will not be replaced."
            )
    return target


@contextmanager
def _locked(folder: Path, waits: bool = True) -> Iterator[None]:
    """Hold a folder against other saves, and write its entries to disk at the end."""
    if sys.platform == "win32":
        if not waits:
            raise BlockingIOError
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _commit(draft: Path, target: Path) -> None:
    names = os.listdir(draft)
    for name in names:
        with open(draft / name, "r+b") as file:
            os.fsync(file.fileno())
    with suppress(OSError):
        draft.rename(target)
        return
    with _locked(check_replaceable(target)):
        target.chmod(0o700)
        for name in sorted(names, key=MANIFEST.__eq__):
            (draft / name).replace(target / name)
        for name in filter(DATA_NAME.fullmatch, set(os.listdir(target)) - set(names)):
            with suppress(PermissionError):
                (target / name).unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a private draft folder, which becomes the model at `path` if the block ends well."""
    target = check_replaceable(path)
    prefix = f".{target.name}.draft-"
    for name in os.listdir(target.parent):
        # A save that was killed leaves a draft that nobody holds. An empty one may be new.
        if re.fullmatch(re.escape(prefix) + "[0-9a-f]{16}", name):
            with suppress(OSError), _locked(stale := target.parent / name, waits=False):
                if any(stale.iterdir()):
                    shutil.rmtree(stale)
    draft = target.with_name(prefix + secrets.token_hex(8))
    draft.mkdir(mode=0o700)
    try:
        with _locked(draft):
            yield draft
            _commit(draft, target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_manifest(folder: Path, text: bytes) -> None:
    """Complete a draft."""
    with open(folder / MANIFEST, "xb", opener=_private) as file:
        file.write(text)
