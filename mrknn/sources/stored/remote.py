"""A stored model's folder on HDFS or in a bucket: read a file at a time, and replaced whole."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from mrknn.filesystems import LOCAL_URI, FileSystem, is_remote
from mrknn.filesystems.base import Listed
from mrknn.sources.stored.folder import DATA_NAME, KIND, MANIFEST, read_manifest
from mrknn.sources.stored.sections import DamagedModelError, DataFile


class RemoteFolder(NamedTuple):
    """A model's place and manifest, which are all that a task need be told."""

    system: FileSystem
    uri: str
    manifest: dict[str, Any]

    @classmethod
    def at(cls, system: FileSystem, uri: str) -> Self:
        """Read a model's manifest, and check that it has its files."""
        uri = uri.rstrip("/")
        sizes = {file.name: file.size for file in system.list([uri])}
        if not sizes:
            raise FileNotFoundError(f"There is no model at {uri}.")
        if MANIFEST not in sizes:
            raise DamagedModelError(f"{uri}/{MANIFEST} is missing, so {uri} is not a stored model.")
        with system.open(f"{uri}/{MANIFEST}") as stream:
            manifest = read_manifest(stream.read(), f"{uri}/{MANIFEST}")
        for name, size in manifest["files"].items():
            if sizes.get(name) != size:
                raise DamagedModelError(
                    f"{uri}/{name} is missing, or has another size than it had."
                )
        return cls(system, uri, manifest)

    @classmethod
    def of_draft(cls, system: FileSystem, uri: str, draft: Path) -> Self:
        """Return the model whose manifest was written in a local draft."""
        return cls(system, uri, _read_draft(draft))

    @property
    def files(self) -> list[Listed]:
        """Its data files."""
        return [Listed(f"{self.uri}/{name}", size) for name, size in self.manifest["files"].items()]

    def data_files(self, copies: Path | None = None) -> dict[str, DataFile]:
        """Return the data files by name. One that is not among the `copies` is fetched on use."""
        return _FetchedFiles(self, copies)


class _FetchedFiles(dict[str, DataFile]):
    def __init__(self, folder: RemoteFolder, copies: Path | None) -> None:
        self._folder, self._copies = folder, copies

    def __missing__(self, name: str) -> DataFile:
        system, uri, manifest = self._folder
        size = manifest["files"][name]
        if self._copies and (self._copies / name).exists():
            file = DataFile.open(self._copies / name, size)
        elif not is_remote(uri):
            file = DataFile.open(Path(uri.removeprefix(LOCAL_URI), name), size)
        else:
            with tempfile.TemporaryDirectory(prefix="mrknn-") as scratch:
                system.download([Listed(f"{uri}/{name}", size)], Path(scratch))
                file = DataFile.open(Path(scratch, name), size)
        file.name = f"{uri}/{name}"
        return self.setdefault(name, file)


def _read_draft(draft: Path) -> dict[str, Any]:
    return read_manifest((draft / MANIFEST).read_bytes(), draft / MANIFEST)


def listed_in(draft: Path) -> dict[str, int]:
    """Return the size of each data file that a finished draft's manifest names."""
    return _read_draft(draft)["files"]


def _check_replaceable(system: FileSystem, uri: str, names: set[str]) -> None:
    """A save that was killed leaves data files, perhaps half sent, without a manifest."""
    is_model = all(DATA_NAME.match(name) or name.startswith(".mrknn-") for name in names)
    if MANIFEST in names:
        start = json.dumps({"kind": KIND})[:-1].encode()
        with system.open(f"{uri}/{MANIFEST}") as stream:
            is_model = stream.read(len(start)) == start
    if not is_model:
        raise ValueError(f"{uri} exists and is not a stored model, so it will not be replaced.")


@contextmanager
def publishing(system: FileSystem, uri: str) -> Iterator[Path]:
    """Yield an empty local draft, which becomes the model at `uri` if the block ends well.

    Meanwhile tasks may put data files straight into `uri`. They have new names, and the manifest
    goes last, so any older model stays whole until then.
    """
    uri = uri.rstrip("/")
    kept = {file.name for file in system.list([uri])}
    _check_replaceable(system, uri, kept)
    system.make_folder(uri, is_private=True)
    try:
        with tempfile.TemporaryDirectory(prefix="mrknn-") as scratch:
            (draft := Path(scratch, "model")).mkdir()
            yield draft
            system.upload([draft / name for name in os.listdir(draft) if name != MANIFEST], uri)
            # If this is cut short, either manifest may be in force.
            kept |= (names := set(listed_in(draft)))
            system.upload([draft / MANIFEST], uri)
            kept = names
    finally:
        with suppress(OSError):
            spare = [file for file in system.list([uri]) if file.name not in kept]
            ours = [file.uri for file in spare if DATA_NAME.match(file.name)]
            system.remove(ours + [uri] * (not kept and len(ours) == len(spare)))
