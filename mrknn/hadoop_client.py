"""The `hadoop` command. Each call starts a JVM, which is slow, so calls are few."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from mrknn.errors import BackendError

JOB_ID = re.compile(r"\bjob_\d+_\d+")
# YARN's own copy of a job's files, which a job that is killed early leaves behind.
JOB_STAGING = re.compile(r"\S+/\.staging/job_\d+_\d+")
PROGRESS = re.compile(r"map (\d+)% reduce (\d+)%")
# Log lines that say nothing of why a command failed: stack frames, counters and routine reports.
NOISE = re.compile(r"\s|$|packageJobJar|.* INFO (?!.*failed with state)|.*NativeCodeLoader")
MOST_SHOWN_LINES = 12
MOST_SHOWN_WORDS = 6
FIXES = {
    r"JAVA_HOME|java: (command )?not found": "Install Java, and set JAVA_HOME to its folder.",
    r"Cannot run program": "Set python_bin to a Python that every node has, or pass environment.",
    r"(?i)not a valid JAR|JAR does not exist": "Set hadoop_streaming_jar to hadoop-streaming*.jar.",
    r"beyond (the 'PHYSICAL'|physical) memory": "Raise mapreduce.{map,reduce}.memory.mb.",
}


class HadoopError(BackendError, OSError):
    """A command of Hadoop's failed, perhaps for a passing reason. `log` is all that it said."""

    log = ""


def explain(what: str, log: Sequence[str]) -> HadoopError:
    """Return an error made of the lines of a command's log that matter, with any known fix."""
    lines = [*dict.fromkeys(line.rstrip() for line in log if not NOISE.match(line))]
    fixes = [fix for sign, fix in FIXES.items() if any(re.search(sign, line) for line in lines)]
    shown = (
        lines if len(lines) <= MOST_SHOWN_LINES else [*lines[: MOST_SHOWN_LINES - 2], *lines[-2:]]
    )
    error = HadoopError("\n".join([" ".join([f"{what} failed.", *fixes]), *shown]))
    error.log = "".join(log)
    return error


@dataclass(frozen=True)
class Client:
    """A way to call Hadoop: its binary, with any leading arguments."""

    command: tuple[str, ...]

    @contextmanager
    def _started(self, arguments: Sequence[str], stderr: Any) -> Iterator[subprocess.Popen[bytes]]:
        """Yield a running command, which is out of the terminal's reach and ends with the block."""
        try:
            process = subprocess.Popen(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                # A job's id is only ever logged, and is needed to kill it.
                env=os.environ | {"HADOOP_ROOT_LOGGER": "INFO,console"},
                process_group=0,
            )
        except OSError as error:
            raise BackendError(
                f"The hadoop command could not be run: {error}. Put it on PATH, set HADOOP_HOME or "
                "pass hadoop_bin. Without a cluster, use the 'local' runner."
            ) from error
        with process:
            try:
                yield process
            finally:
                _stop(process)

    @contextmanager
    def output(self, *arguments: str) -> Iterator[IO[bytes]]:
        """Yield what a command prints. If that is read to its end, the command must succeed."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with self._started(arguments, log) as process:
                # Arrow closes the stream that it is given.
                with open(_output(process).fileno(), "rb", closefd=False) as stream:
                    yield stream
                if _output(process).read(1) or not process.wait():
                    return
            log.seek(0)
            words = [word for word in arguments if not word.startswith("-D")]
            shown = " ".join(words[:MOST_SHOWN_WORDS] + ["..."] * (len(words) > MOST_SHOWN_WORDS))
            raise explain(f"`hadoop {shown}`", log.readlines())

    def call(self, *arguments: str) -> bytes:
        """Run a command, and return what it prints."""
        with self.output(*arguments) as stream:
            return stream.read()

    def remove(self, *paths: str) -> None:
        """Delete whichever of the paths exist."""
        self.call("fs", "-rm", "-r", "-f", "-skipTrash", *paths)

    def run_job(self, arguments: Sequence[str], progress: Callable[[float], object]) -> list[str]:
        """Run a job and return its log. If this is interrupted, the cluster's job is killed."""
        log: list[str] = []
        reported = 0.0
        with self._started(arguments, subprocess.STDOUT) as process:
            try:
                for line in _output(process):
                    log.append(line.decode(errors="replace"))
                    if match := PROGRESS.search(log[-1]):
                        done = max((int(match[1]) + int(match[2])) / 200, reported)
                        progress(done - reported)
                        reported = done
                process.wait()
            except BaseException:
                _stop(process)
                self._kill_job("".join(log) + _output(process).read().decode(errors="replace"))
                raise
        if process.returncode:
            if not any("failed with state" in line for line in log):
                # The client was lost, so the job may live on.
                self._kill_job("".join(log))
            raise explain("The Hadoop job", log)
        return log

    def _kill_job(self, log: str) -> None:
        if job := JOB_ID.search(log):
            # This fails if the job was named but never submitted.
            with suppress(BackendError):
                self.call("org.apache.hadoop.mapred.JobClient", "-kill", job[0])
        if staging := JOB_STAGING.search(log):
            with suppress(BackendError):
                self.remove(staging[0])


def _output(process: subprocess.Popen[bytes]) -> IO[bytes]:
    assert process.stdout is not None
    return process.stdout


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a command if it is still running, letting Java remove its temporary files."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()
