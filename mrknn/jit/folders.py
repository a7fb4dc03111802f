"""The folders that hold compiled kernels: which are trusted, and what stays in them.

Their files are machine code. So one is read only if nobody could have written it who could not
run code in this process anyway: its user, root, and the owner of mrknn's own files.
"""

import os
import re
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

DAY = 24 * 60 * 60
# Several versions of mrknn may share a folder, so only disuse shows that an entry is dead.
MOST_UNUSED_DAYS = 30
# About a hundred versions' kernels.
MOST_BYTES = 500 * 2**20
_ENTRY = re.compile(r"\w+-[0-9a-f]{32}")


def _user() -> int:
    return os.geteuid() if os.name == "posix" else 0


def _is_trusted(status: os.stat_result) -> bool:
    if os.name != "posix":
        return True
    owners = {0, _user()}
    with suppress(OSError):
        owners.add(os.stat(__file__).st_uid)
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not stat.S_ISLNK(status.st_mode)
    return status.st_uid in owners and not is_shared


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "mrknn")
    # For a user with no home, platformdirs raises, or in older versions leaves a "~".
    with suppress(RuntimeError):
        if (personal := platformdirs.user_cache_path("mrknn")).is_absolute():
            yield personal
    # A YARN task has no home, and its TMPDIR is removed when the task ends.
    yield Path("/tmp", f"mrknn-cache-{_user()}")


def _trusted_folders() -> Iterator[tuple[Path, bool]]:
    """Yield folders and whether each is ours to write to, ending with the first that is."""
    for folder in _candidates():
        with suppress(OSError):
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            if _is_trusted(folder.lstat()) and _is_trusted(status := folder.stat()):
                is_writable = status.st_uid == _user() and os.access(folder, os.W_OK)
                yield folder, is_writable
                if is_writable:
                    return


def writable_folder() -> Path | None:
    """Return the folder that new kernels go to, or None if each process must compile its own."""
    return next((folder for folder, is_writable in _trusted_folders() if is_writable), None)


def read_entries(name: str) -> Iterator[bytes]:
    """Yield each trusted file of this name, and mark it as used."""
    for folder, is_writable in _trusted_folders():
        with suppress(OSError), open(folder / name, "rb") as file:
            if _is_trusted(status := os.fstat(file.fileno())):
                # Touching a file copies it out of a container's image, so it is done seldom.
                if is_writable and status.st_mtime < time.time() - DAY:
                    with suppress(OSError):
                        os.utime(folder / name)
                yield file.read()


def write_entry(folder: Path, name: str, content: bytes) -> None:
    """Write a file whole or not at all, for anyone to read whom the umask allows."""
    draft = folder / f"draft-{secrets.token_hex(16)}"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.write(content)
        draft.replace(folder / name)
    finally:
        draft.unlink(missing_ok=True)


def evict(folder: Path, spared: tuple[str, ...]) -> None:
    """Remove the entries that are long unused or too many, unless their names end in `spared`."""
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if _ENTRY.fullmatch(path.name) and not path.name.endswith(spared):
                status = path.lstat()
                entries.append((status.st_mtime, status.st_size, path))
    n_bytes = 0
    for used, size, path in sorted(entries, reverse=True):
        n_bytes += size
        if n_bytes > MOST_BYTES or used < time.time() - MOST_UNUSED_DAYS * DAY:
            path.unlink(missing_ok=True)
