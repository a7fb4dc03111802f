"""HDFS, and whatever else the `hadoop` command can reach."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self
from urllib.parse import quote

from mrknn.filesystems.base import Extent, FileSystem, Listed
from mrknn.hadoop_client import Client, HadoopError

# mrjob warns of things that are normal here, such as having no mrjob.conf.
logging.getLogger("mrjob").addHandler(logging.NullHandler())

# Marks a path of the cluster's default file system, which Hadoop alone can resolve if relative.
DEFAULT_URI = "default://"
# Names of users and groups may hold spaces, so a line is read from its date.
LISTED = re.compile(r"^([-d])\S+ .*? (\d+) \d{4}-\d\d-\d\d \d\d:\d\d (.*)$", re.MULTILINE)
# So many paths fit on any command line.
MOST_ARGUMENTS = 200
ARCHIVE = "har://viewfs-mrknn/extents.har"


def as_path(uri: str) -> str:
    """Return how a command names a file."""
    return uri.removeprefix(DEFAULT_URI)


def as_uri(uri: str) -> str:
    """Return how a property names a file."""
    return quote(as_path(uri), safe="/:@")


def escaped(uri: str) -> str:
    """Return a glob that matches one file."""
    return re.sub(r"[][*?{}\\]", r"\\\g<0>", as_path(uri))


def _batches(items: Sequence[str]) -> Iterator[Sequence[str]]:
    return (items[at : at + MOST_ARGUMENTS] for at in range(0, len(items), MOST_ARGUMENTS))


def _cat_spans(extents: Sequence[Extent], folder: Path) -> Sequence[str]:
    """Return the arguments of `hadoop fs` that print some spans of files.

    It has no option for that. But a Hadoop archive is an index of spans of its part files, and a
    mount table can show any files as those parts. So only the index is written, on this machine.
    """
    index = "".join(
        f"/{at} file part-{at} {extent.span.start} {len(extent.span)}\n"
        for at, extent in enumerate(extents)
    )
    (folder / "_index").write_text(index)
    (folder / "_masterindex").write_text(f"1\n0 {2**31 - 1} 0 {len(index)}\n")
    links = {path.name: path.as_uri() for path in folder.iterdir()}
    links |= {f"part-{at}": as_uri(extent.uri) for at, extent in enumerate(extents)}
    mounts = [f"-Dfs.viewfs.mounttable.mrknn.link./extents.har/{n}={u}" for n, u in links.items()]
    if user := os.environ.get("HADOOP_USER_NAME"):
        # A mount table is listed under the user's group, and this host may not know the user.
        mounts.append(f"-Dhadoop.user.group.static.mapping.overrides={user}={user}")
    return [*mounts, "-cat", *(f"{ARCHIVE}/{at}" for at in range(len(extents)))]


@dataclass(frozen=True)
class HadoopFileSystem(FileSystem):
    """What `hadoop fs` sees. A task whose host lacks the driver's `command` finds its own."""

    command: tuple[str, ...] = ()

    @classmethod
    def configured(cls, conf_paths: Sequence[str] | None) -> Self:
        """Return the file system of the `hadoop_bin` in mrjob.conf, if it names one."""
        from mrjob.conf import combine_cmds, load_opts_from_mrjob_confs

        confs = load_opts_from_mrjob_confs("hadoop", conf_paths or None)
        return cls(tuple(combine_cmds(*(opts.get("hadoop_bin") for _, opts in confs)) or ()))

    @property
    def _client(self) -> Client:
        from mrjob.fs.hadoop import HadoopFilesystem

        is_task = "mapreduce_task_id" in os.environ
        if self.command and (not is_task or shutil.which(self.command[0])):
            return Client(self.command)
        return Client(tuple(HadoopFilesystem().get_hadoop_bin()))

    def list(self, patterns: Sequence[str], are_globs: bool = False) -> Sequence[Listed]:
        found = []
        for batch in _batches([p if are_globs else escaped(p) for p in patterns]):
            try:
                said = os.fsdecode(self._client.call("fs", "-ls", *batch))
            except HadoopError as error:
                if len(patterns) == 1 and "No such file or directory" in error.log:
                    return []
                raise
            for kind, size, uri in LISTED.findall(said):
                found.append(Listed(uri, int(size) if kind == "-" else None))
        return found

    @contextmanager
    def open(self, uri: str) -> Iterator[IO[bytes]]:
        with self._client.output("fs", "-cat", escaped(uri)) as stream:
            yield stream

    def fetch(self, extents: Sequence[Extent]) -> None:
        for first in range(0, len(extents), MOST_ARGUMENTS):
            batch = extents[first : first + MOST_ARGUMENTS]
            if len({extent.is_whole for extent in batch}) > 1:
                self.fetch([extent for extent in batch if extent.is_whole])
                batch = [extent for extent in batch if not extent.is_whole]
            with tempfile.TemporaryDirectory(prefix="mrknn-") as folder:
                arguments: Sequence[str] = ["-cat", *(escaped(extent.uri) for extent in batch)]
                if not batch[0].is_whole:
                    arguments = _cat_spans(batch, Path(folder))
                self._fill(batch, arguments)

    def _fill(self, extents: Sequence[Extent], arguments: Sequence[str]) -> None:
        # The command's own failure is the better explanation of too few bytes, so it comes first.
        with self._client.output("fs", *arguments) as stream:
            fault = None
            try:
                for extent in extents:
                    extent.fill(stream)
            except OSError as error:
                fault = error
            fault = fault or (extents[-1].changed() if stream.read(1) else None)
        if fault:
            raise fault

    def make_folder(self, uri: str, is_private: bool = False) -> None:
        self._client.call("fs", "-mkdir", "-p", as_path(uri))
        if is_private:
            # A umask would not do: HDFS ignores it under a default ACL.
            self._client.call("fs", "-chmod", "700", escaped(uri))

    def upload(self, paths: Sequence[Path], folder: str) -> None:
        for batch in _batches([path.absolute().as_uri() for path in paths]):
            # With the slash, a missing folder is an error and not the name of a new file.
            self._client.call("fs", "-put", "-f", *batch, f"{escaped(folder)}/")

    def move(self, uris: Sequence[str], folder: str) -> None:
        for batch in _batches([escaped(uri) for uri in uris]):
            self._client.call("fs", "-mv", *batch, escaped(folder))

    def remove(self, uris: Sequence[str]) -> None:
        for batch in _batches([escaped(uri) for uri in uris]):
            self._client.remove(*batch)
