"""The folder of a stored model, which the driver and every task map."""

import hashlib
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from mrknn.backends.staging import Staged, private_folder
from mrknn.errors import BackendError
from mrknn.prediction.model import Model
from mrknn.prediction.storing import open_model
from mrknn.sources.stored.folder import MANIFEST

SHARE = (
    "Set shared_folder to a folder that the driver and every executor have mounted at the same "
    "path. What mrknn keeps in it holds the training rows and is private to its owner, so the "
    "executors must run as the same user."
)
# A worker keeps this many models mapped and verified between its tasks.
MOST_KEPT_MODELS = 2
# A DataFrame is lazy, and may be used long after its model is collected. So these stay until exit.
_scratch: dict[Path, Staged[Path]] = {}


def check_shared(session: Any, shared_folder: str | None) -> None:
    """Raise BackendError if a session's tasks may need a shared folder, and none is named."""
    master = session.conf.get("spark.master", "unknown")
    if shared_folder is None and master.partition("[")[0] not in ("local", "local-cluster"):
        raise BackendError(f"Spark's master is {master}, so tasks run on other machines. {SHARE}")


def new_folder(shared_folder: str | None) -> Path:
    """Make a private folder, which lasts until `remove` or the end of this process."""
    if shared_folder is not None and not Path(shared_folder).is_dir():
        raise BackendError(f"The driver has no folder {shared_folder}. {SHARE}")

    staged = Staged(partial(private_folder, shared_folder))
    _scratch[staged.value] = staged
    return staged.value


def is_scratch(folder: Path) -> bool:
    """Return whether `new_folder` made a folder."""
    return folder in _scratch


def remove(folder: Path) -> None:
    """Remove a folder, if `new_folder` made it."""
    if staged := _scratch.pop(folder, None):
        staged.remove()


def check_visible(folder: Path) -> None:
    """Raise BackendError unless this task can use a folder."""
    try:
        next(folder.iterdir(), None)
    except (FileNotFoundError, PermissionError) as error:
        reason = error.strerror
    else:
        return
    raise BackendError(
        f"An executor cannot open {folder}: {reason}. If the model has not been closed or "
        f"removed, that folder is not shared. {SHARE}"
    )


class StoredModel(NamedTuple):
    """A model's folder, and a digest of the manifest that it had when the driver opened it."""

    folder: Path
    stamp: bytes

    @classmethod
    def of(cls, folder: Path) -> "StoredModel":
        """Return the model that is now in a folder."""
        return cls(folder, hashlib.sha256((folder / MANIFEST).read_bytes()).digest())

    def open(self) -> Model:
        """Map the model in a task."""
        return _open(self)


@lru_cache(MOST_KEPT_MODELS)
def _open(stored: StoredModel) -> Model:
    check_visible(stored.folder)
    model, _ = open_model(stored.folder)
    if StoredModel.of(stored.folder) != stored:
        raise BackendError(f"The model in {stored.folder} has been replaced. Load it again.")
    return model
