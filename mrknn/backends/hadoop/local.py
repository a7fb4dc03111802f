"""mrjob's local runner, which runs each task as a subprocess."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import IO, Any

from mrjob.local import LocalMRJobRunner

from mrknn.backends.hadoop.runner import SPLIT_BYTES, Runner
from mrknn.errors import BackendError

POLL_SECONDS = 0.02
# How much of a dead task's standard error is shown.
TAIL_CHARACTERS = 2000


class LocalRunner(Runner, LocalMRJobRunner):
    """Waits for tasks in threads. mrjob would fork a pool, which is unsafe beside other threads."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._stopping = Event()

    def _cmdenv(self) -> dict[str, str]:
        variables = super()._cmdenv()
        if self._task_python_bin() == [sys.executable]:
            # Tasks should import what this process would, although they run in another folder.
            paths = [variables.get("PYTHONPATH"), *map(os.path.abspath, sys.path)]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return variables

    def _pick_mapper_split_size(self, input_paths: list[str], step_num: int) -> int:
        """Give each core one task, where mrjob would start two."""
        return min(sum(map(os.path.getsize, input_paths)) // self._num_cores(), SPLIT_BYTES)

    def _invoke_task_func(self, task_type: str, step_num: int, task_num: int) -> Any:
        command = self._substep_args(step_num, task_type)

        def invoke(
            stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes], wd: str, env: Any
        ) -> None:
            streams: dict[str, Any] = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            try:
                task = subprocess.Popen(command, cwd=wd, env=env, process_group=0, **streams)
            except OSError as error:
                raise BackendError(f"A task could not start: {error}. Check python_bin.") from error
            while task.poll() is None:
                if self._stopping.wait(POLL_SECONDS):
                    with suppress(ProcessLookupError):
                        os.killpg(task.pid, signal.SIGKILL)
                    task.wait()
            if task.returncode:
                said = Path(stderr.name).read_text(errors="replace")[-TAIL_CHARACTERS:]
                raise BackendError(f"A {task_type} exited with code {task.returncode}.\n{said}")

        return invoke

    def _run_multiple(self, funcs: Iterable[Callable[[], None]], num_processes: Any = None) -> None:
        pool = ThreadPoolExecutor(self._num_cores(), "mrknn")
        try:
            tasks = [pool.submit(func) for func in funcs]
            for task in as_completed(tasks):
                task.result()
                self.progress(0.5 / len(tasks))
        except BaseException:
            self._stopping.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
