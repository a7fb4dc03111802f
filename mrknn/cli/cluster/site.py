"""A runner's cluster, and what one command keeps there."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from math import ceil
from pathlib import Path
from typing import Any

from mrknn.backends.hadoop.backend import MRJobBackend
from mrknn.backends.hadoop.runner import SPLIT_BYTES
from mrknn.backends.hadoop.stages import Map, Record, Shuffle
from mrknn.backends.staging import private_folder
from mrknn.cli.settings import Settings
from mrknn.filesystems import FileSystem, find_file_system
from mrknn.progress import progress_bar
from mrknn.tables.read.files import File
from mrknn.tables.splits import Split, cut_splits

SPLIT_SIZE = "mapreduce.input.fileinputformat.split.maxsize"
DEFAULT_TASK_MB = 1024
# What a map task needs besides its model: Python, a batch, its JVM and a `hadoop` command.
TASK_OVERHEAD_BYTES = 800 * 2**20
# A record passes through a small JVM, as text and in several copies.
RECORD_BYTES = 8 * 2**20
# A smaller piece of text may hold too few lines to tell how its file is written.
SMALLEST_SPLIT_BYTES = 2**20


class Site:
    """Runs a command's jobs. Whatever it makes for them is removed when `steps` are undone.

    Attributes
    ----------
    whole : set of str
        The files that have proved unsafe to cut.
    """

    def __init__(self, settings: Settings, steps: ExitStack) -> None:
        backend = settings.open_runtime().backend
        assert isinstance(backend, MRJobBackend)
        steps.callback(backend.close)
        self.settings, self.backend, self.steps = settings, backend, steps
        self.whole: set[str] = set()
        self._jobconf = backend.given_jobconf()

    def task_bytes(self, step: str) -> int:
        """Return the memory of a "map" or "reduce" task."""
        given = int(self._jobconf.get(f"mapreduce.{step}.memory.mb", 0))
        return (given if given > 0 else DEFAULT_TASK_MB) * 2**20

    @property
    def model_bytes(self) -> int:
        """The largest model that a map task can have. YARN counts the pages that it maps."""
        n_bytes = self.task_bytes("map")
        return max(n_bytes - TASK_OVERHEAD_BYTES, n_bytes // 8)

    def file_system(self, location: str) -> FileSystem:
        return find_file_system(location, self.settings.conf_path)

    def new_local_folder(self) -> Path:
        """Return a private folder of this machine."""
        (folder := private_folder(None, self.steps) / "files").mkdir()
        return folder

    def new_folder(self) -> str:
        """Return a private folder that tasks can reach."""
        return self.place_files({})

    def place_files(self, paths: Mapping[str, str]) -> str:
        """Return a private folder where tasks find this machine's files under some names."""
        links = self.new_local_folder()
        for name, path in paths.items():
            (links / name).symlink_to(Path(path).absolute())
        return self.backend.place(links, self.steps)

    def reachable(self, files: Sequence[File]) -> list[File]:
        """Return files that tasks can read, having uploaded any that only this machine can."""
        local = [file for file in files if not (file.shared or self.backend.sees_local_files)]
        if not local:
            return list(files)
        folder = self.place_files({str(at): file.location for at, file in enumerate(local)})
        system = self.file_system(folder)
        placed = {
            file: file._replace(location=f"{folder}/{number}", shared=True, system=system)
            for number, file in enumerate(local)
        }
        return [placed.get(file, file) for file in files]

    def cut(self, files: Sequence[File], is_training: bool) -> list[Split]:
        """Share files among map tasks."""
        n_tasks = int(self._jobconf.get("mapreduce.job.maps", 1))
        n_tasks = max(n_tasks, (is_training and self.settings.partitions) or 1)
        even = max(ceil(sum(file.size for file in files) / n_tasks), SMALLEST_SPLIT_BYTES)
        most = int(self._jobconf.get(SPLIT_SIZE, SPLIT_BYTES))
        return cut_splits(files, most if n_tasks == 1 else min(even, most), self.whole)

    def run(
        self,
        title: str,
        items: Sequence[Any],
        map_: Map,
        shuffles: Sequence[Shuffle] = (),
        cached: Sequence[str] = (),
    ) -> list[Record]:
        """Run a chain of jobs, as the backend's `run_stages` does."""
        with progress_bar(title, self.settings.shows_progress, 100, "%") as advance:
            return self.backend.run_stages(
                items, map_, shuffles, cached, lambda share: advance(100 * share)
            )
