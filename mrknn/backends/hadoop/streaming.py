"""mrjob's Hadoop runner, which submits a Hadoop streaming job."""

import posixpath
import re
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from mrjob.hadoop import HadoopJobRunner
from mrjob.parse import is_uri

from mrknn.backends.hadoop.records import FAILURES_PROPERTY, decode
from mrknn.backends.hadoop.runner import Runner
from mrknn.errors import BackendError
from mrknn.filesystems.hadoop import DEFAULT_URI, HadoopFileSystem, as_path, as_uri, escaped
from mrknn.hadoop_client import Client, HadoopError

# A task's memory is for Python. Its JVM only passes records on, but would take four fifths.
JOBCONF = {
    "mapreduce.job.heap.memory-mb.ratio": 0.25,
    "mapreduce.task.io.sort.mb": 48,
    "mapreduce.reduce.shuffle.input.buffer.percent": 0.25,
}
FAILED_TASK = re.compile(r"Task failed task_(\w+)")


@cache
def _version(client: Client) -> str:
    said = client.call("version").decode(errors="replace")
    if not (match := re.search(r"^Hadoop (\d[\d.]*\d)", said, re.MULTILINE)):
        raise BackendError(f"`{' '.join(client.command)} version` did not name Hadoop: {said!r}")
    return match[1]


def _remove(client: Client, path: str) -> None:
    """Remove a path. Failing to must not cost the caller an answer, or hide an earlier error."""
    try:
        client.remove(escaped(path))
    except BackendError as error:
        warnings.warn(f"{as_path(path)} may be left on the cluster. {error}", stacklevel=1)


class StreamingRunner(Runner, HadoopJobRunner):
    """mrjob builds the command, and `Client` runs it, in far fewer JVMs than mrjob would start.

    The job's input must have come from `place`. Its output goes inside that private folder,
    and Hadoop's client uploads the other files to the job's own private folder.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._client = Client(tuple(self.get_hadoop_bin()))
        self._upload_mgr = None
        # Hadoop takes no name that starts with an underscore for input.
        self._output_dir = posixpath.join(self._input_paths[0], f"_output-{uuid.uuid4().hex}")
        self._opts["jobconf"][FAILURES_PROPERTY] = f"{self._output_dir}/_failures"

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        # The user's home folder, so that no empty parents are left behind.
        ours = {"check_input_paths": False, "hadoop_tmp_dir": "", "jobconf": JOBCONF}
        return super()._default_opts() | ours

    @classmethod
    def place(cls, path: Path, options: dict[str, Any], steps: ExitStack) -> str:
        runner = cls(**options)
        runner._find_binaries_and_jars()
        folder = posixpath.join(runner._opts["hadoop_tmp_dir"], f"mrknn-{uuid.uuid4().hex}")
        folder = folder if is_uri(folder) else DEFAULT_URI + folder
        steps.callback(_remove, runner._client, folder)
        system = HadoopFileSystem(runner._client.command)
        system.make_folder(folder, is_private=True)
        system.upload([path], folder)
        return f"{folder}/{path.name}"

    def get_hadoop_version(self) -> str:
        return _version(self._client)

    def _find_binaries_and_jars(self) -> None:
        self.get_hadoop_version()
        if not self.get_hadoop_streaming_jar():
            raise BackendError(
                "Hadoop's streaming jar was not found. Set HADOOP_HOME, or pass "
                "hadoop_streaming_jar: usually share/hadoop/tools/lib/hadoop-streaming-*.jar."
            )

    def _upload_args(self) -> list[str]:
        """Set the properties behind -files and -archives, which cannot take every path."""
        arguments = super()._upload_args()
        properties = []
        for option, listed in zip(arguments[::2], arguments[1::2], strict=True):
            entries = [
                f"{as_uri(path) if is_uri(path) else Path(path).absolute().as_uri()}#{name}"
                for path, name in re.findall(r"(.+?)#([^#,]+)(?:,|$)", listed)
            ]
            properties += ["-D", f"tmp{option[1:]}={','.join(entries)}"]
        return properties

    def _step_input_uris(self, step_num: int) -> list[str]:
        outputs = [f"{escaped(runner.get_output_dir())}/part-*" for runner in self._after]
        return outputs or list(map(escaped, self._input_paths))

    def _step_output_uri(self, step_num: int) -> str:
        return as_path(self._output_dir)

    def _run(self) -> None:
        self._create_setup_wrapper_scripts()
        arguments = self._args_for_streaming_step(0)[len(self._client.command) :]
        try:
            self._log = self._client.run_job(arguments, self.progress)
        except HadoopError as error:
            raise self._find_cause(error) from None

    def _find_cause(self, error: HadoopError) -> Exception:
        """Return the exception that used up a task's attempts, if they left word of one."""
        if task := FAILED_TASK.search(error.log):
            notes = f"{escaped(self._opts['jobconf'][FAILURES_PROPERTY])}/attempt_{task[1]}_*"
            with suppress(BackendError):
                return decode(self._client.call("fs", "-cat", notes).split()[-1]).error()
        return error

    def counters(self) -> list[dict[str, dict[str, int]]]:
        """Read the counters from the job's log, where mrjob cannot find those of Hadoop 3."""
        groups: dict[str, dict[str, int]] = {}
        for group, lines in re.findall(r"^\t(\w.*)\n((?:\t\t.*=\d+\n)+)", "".join(self._log), re.M):
            pairs = (line.strip().rpartition("=") for line in lines.splitlines())
            groups[group.strip()] = {name: int(count) for name, _, count in pairs}
        return [groups]

    def cat_output(self) -> Iterator[bytes]:
        # Unlike -cat, this undoes whatever compression the site asks of a job's output.
        with self._client.output("fs", "-text", f"{escaped(self._output_dir)}/part-*") as lines:
            yield from lines

    def _cleanup_hadoop_tmp(self) -> None:
        if self._is_input_reused:
            _remove(self._client, self._output_dir)
