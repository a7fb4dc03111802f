"""What the backend asks of any mrjob runner."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mrjob.runner import MRJobRunner
from mrjob.step import StepFailedException
from mrjob.util import to_lines

from mrknn.errors import BackendError

# Hadoop gives a map task one HDFS block of its input, which has this size by default.
SPLIT_BYTES = 128 * 2**20


class Runner(MRJobRunner):
    """Comes before one of mrjob's runners. Each instance runs one job, or stages for later ones."""

    def __init__(
        self,
        progress: Callable[[float], object] = lambda share: None,
        after: Sequence["Runner"] = (),
        is_input_reused: bool = True,
        **options: Any,
    ) -> None:
        """With runners to come `after`, the job reads their output and not its own input."""
        super().__init__(stdin=io.BytesIO(), **options)
        self.progress, self._after, self._is_input_reused = progress, after, is_input_reused

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        # The nodes have mrjob, since they have mrknn.
        ours = {"bootstrap_mrjob": False, "cleanup_on_failure": ["TMP", "JOB"], "label": "mrknn"}
        return super()._default_opts() | ours

    @classmethod
    def place(cls, path: Path, options: dict[str, Any], steps: ExitStack) -> str | None:
        """Copy a file or folder to where jobs can reuse it, and return its URI there.

        None means that jobs read it where it is.
        """
        return None

    def _get_input_paths(self) -> list[str]:
        outputs = [f"{runner.get_output_dir()}/part-*" for runner in self._after]
        return outputs or super()._get_input_paths()

    def run(self) -> None:
        try:
            super().run()
        except StepFailedException as error:
            raise BackendError(f"The job failed. {error}") from error

    def records(self) -> Iterator[bytes]:
        """Yield the lines of the job's output."""
        return to_lines(self.cat_output())

    def cleanup(self, mode: Any = None) -> None:
        super().cleanup(mode)
        # mrjob's wrapper for `setup` commands leaves this behind.
        Path(f"/tmp/wrapper.lock.{self.get_job_key()}").unlink(missing_ok=True)
