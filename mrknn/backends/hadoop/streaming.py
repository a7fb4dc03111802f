"""mrjob's Hadoop runner, which submits a Hadoop streaming job."""

import posixpath
import re
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from mrjob.hadoop import HadoopJobRunner, fully_qualify_hdfs_path

from mrknn.backends.hadoop.runner import Runner
from mrknn.errors import BackendError
from mrknn.hadoop_client import Client


@cache
def _version(client: Client) -> str:
    said = client.call("version").decode(errors="replace")
    if not (match := re.search(r"^Hadoop (\d[\d.]*\d)", said, re.MULTILINE)):
        raise BackendError(f"`{' '.join(client.command)} version` did not name Hadoop: {said!r}")
    return match[1]


def _remove(client: Client, path: str) -> None:
    """Remove a path. Failing to must not cost the caller an answer, or hide an earlier error."""
    try:
        client.remove(path)
    except BackendError as error:
        warnings.warn(f"{path} may be left on the cluster. {error}", stacklevel=1)


class StreamingRunner(Runner, HadoopJobRunner):
    """mrjob builds the command, and `Client` runs it, in three JVMs where mrjob would start 18.

    The job's input must have come from `place`. Its output goes inside that private folder,
    and Hadoop's client uploads the other files to the job's own private folder.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._client = Client(tuple(self.get_hadoop_bin()))
        self._upload_mgr = None
        # Hadoop takes no name that starts with an underscore for input.
        self._output_dir = posixpath.join(self._input_paths[0], f"_output-{uuid.uuid4().hex}")

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        # The user's home folder, so that no empty parents are left behind.
        return super()._default_opts() | {"check_input_paths": False, "hadoop_tmp_dir": ""}

    @classmethod
    def place(cls, path: Path, options: dict[str, Any], steps: ExitStack) -> str:
        runner = cls(**options)
        runner._find_binaries_and_jars()
        parent = fully_qualify_hdfs_path(runner._opts["hadoop_tmp_dir"])
        # Hadoop tells the kind of an archive from the end of its name.
        target = posixpath.join(parent, f"mrknn-{uuid.uuid4().hex}{''.join(path.suffixes[-2:])}")
        steps.callback(_remove, runner._client, target)
        runner._client.upload(path, target)
        return target

    def get_hadoop_version(self) -> str:
        return _version(self._client)

    def _find_binaries_and_jars(self) -> None:
        self.get_hadoop_version()
        if not self.get_hadoop_streaming_jar():
            raise BackendError(
                "Hadoop's streaming jar was not found. Set HADOOP_HOME, or pass "
                "hadoop_streaming_jar: usually share/hadoop/tools/lib/hadoop-streaming-*.jar."
            )

    def _run(self) -> None:
        self._create_setup_wrapper_scripts()
        arguments = self._args_for_streaming_step(0)[len(self._client.command) :]
        self._log = self._client.run_job(arguments, self.progress)

    def counters(self) -> list[dict[str, dict[str, int]]]:
        """Read the counters from the job's log, where mrjob cannot find those of Hadoop 3."""
        groups: dict[str, dict[str, int]] = {}
        for group, lines in re.findall(r"^\t(\w.*)\n((?:\t\t.*=\d+\n)+)", "".join(self._log), re.M):
            pairs = (line.strip().rpartition("=") for line in lines.splitlines())
            groups[group.strip()] = {name: int(count) for name, _, count in pairs}
        return [groups]

    def cat_output(self) -> Iterator[bytes]:
        with self._client.output("fs", "-cat", posixpath.join(self._output_dir, "part-*")) as lines:
            yield from lines

    def _cleanup_hadoop_tmp(self) -> None:
        _remove(self._client, self._output_dir)
