"""mrjob's inline runner, which runs every task in this process."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

from mrjob.inline import InlineMRJobRunner

from mrknn.backends.hadoop import jobs
from mrknn.backends.hadoop.runner import SPLIT_BYTES, Runner


class InlineRunner(Runner, InlineMRJobRunner):
    """Leaves the working directory, environment and standard streams alone, as a library must."""

    def _pick_mapper_split_size(self, input_paths: list[str], step_num: int) -> int:
        return SPLIT_BYTES

    def _invoke_task_func(self, task_type: str, step_num: int, task_num: int) -> Any:
        *arguments, name, _ = self._args_for_task(step_num, task_type)

        def invoke(stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes], wd: str, _: Any) -> None:
            job = getattr(jobs, name)(arguments).sandbox(stdin, stdout, stderr)
            job.folder = Path(wd)
            job.execute()

        return invoke

    def _run_multiple(self, funcs: Iterable[Callable[[], None]], num_processes: Any = None) -> None:
        tasks = list(funcs)
        for task in tasks:
            task()
            self.progress(0.5 / len(tasks))
