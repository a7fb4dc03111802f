"""`mrknn warm`: fill the kernel cache, as when building a container's image."""

import io
import os
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pyarrow as pa

from mrknn.cli import main
from mrknn.estimators.stored import load
from mrknn.estimators.warming import warm
from mrknn.jit.folders import writable_folder
from mrknn.tables.schema.keys import hash_keys
from mrknn.tables.schema.statistics import exact_sums


@dataclass(frozen=True)
class WarmSettings:
    model: str | None


def _check_cache() -> None:
    folder, chosen = writable_folder(), os.environ.get("NUMBA_CACHE_DIR")
    if chosen and folder != Path(chosen, "mrknn"):
        raise OSError(
            f"Cannot keep kernels in {Path(chosen, 'mrknn')}: it must be a folder of yours that "
            "only you can write to."
        )
    if folder is None:
        raise OSError("There is no folder to keep kernels in. Name one in NUMBA_CACHE_DIR.")


def _load(path: str) -> Any:
    try:
        return joblib.load(path)
    except (OSError, MemoryError):
        raise
    # Unpickling another kind of file can raise anything.
    except Exception as error:
        raise ValueError(f"Cannot open {path} as a pickle or joblib file: {error!r}") from error


def _rehearse_commands() -> None:
    """Run the other commands, which have kernels for reading tables."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        table, output = os.path.join(folder, "table.csv"), os.path.join(folder, "out.csv")
        ids = np.arange(200)
        rows = np.column_stack([ids, np.random.default_rng(0).random((200, 3)), ids % 2])
        np.savetxt(table, rows, "%g", ",", header="id,a,b,c,class", comments="")
        predict = ["predict", table, "-q", "--test", table, "-o", output]
        for command in predict, [*predict, "--scale", "standard"], ["tune", table, "-q"]:
            if status := main(command):
                raise SystemExit(status)


def run(settings: WarmSettings) -> None:
    """Compile the kernels of a saved model, or the common ones."""
    _check_cache()
    if settings.model is None:
        _rehearse_commands()
        folder = warm()
    elif os.path.isdir(settings.model):
        # `predict --model` also checks ids and sums errors.
        hash_keys(pa.array(["id"]))
        exact_sums(np.zeros(1))
        folder = warm(load(settings.model))
    else:
        folder = warm(_load(settings.model))
    print(f"The kernels are in {folder}")
