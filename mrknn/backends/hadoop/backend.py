"""The backend that runs MapReduce jobs through mrjob."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module, resources
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from mrjob.conf import combine_dicts, combine_lists, load_opts_from_mrjob_confs
from mrjob.parse import is_uri

from mrknn import __version__
from mrknn.backends.hadoop.jobs import (
    ApplyJob,
    FirstShuffleJob,
    LaterShuffleJob,
    MapStageJob,
    ReplicaJob,
    Search,
    SearchJob,
    TaskJob,
    read_record,
)
from mrknn.backends.hadoop.records import FAILURE, RecordProtocol, decode, line
from mrknn.backends.hadoop.runner import SPLIT_BYTES, Runner
from mrknn.backends.hadoop.stages import Map, Record, Shuffle
from mrknn.backends.sharing import SharedPickle
from mrknn.backends.staging import ClusterBackend, private_folder
from mrknn.errors import BackendError
from mrknn.jit.workers import count_workers
from mrknn.mapreduce import Job, Neighbors
from mrknn.mapreduce.failures import Failure, without_failures
from mrknn.mapreduce.plan import Plan, cut_pieces
from mrknn.sources import Source

# mrjob warns of things that are normal here, such as having no mrjob.conf.
logging.getLogger("mrjob").addHandler(logging.NullHandler())

RUNNERS = {
    "hadoop": ("mrknn.backends.hadoop.streaming", "StreamingRunner"),
    "local": ("mrknn.backends.hadoop.local", "LocalRunner"),
    "inline": ("mrknn.backends.hadoop.inline", "InlineRunner"),
    "emr": ("mrjob.emr", "EMRJobRunner"),
    "dataproc": ("mrjob.dataproc", "DataprocJobRunner"),
}
MAPPERS, REDUCERS = "mapreduce.job.maps", "mapreduce.job.reduces"
# A map task that has the whole training set takes this many queries.
TASK_QUERIES = 20_000
# Each neighbour list names the pieces that it covers, so a large training set gets larger ones.
MANY_PIECES = 4096
LARGEST_PIECE_BYTES = 16 * 2**20
# Hadoop's default of 2 would start a second task even for a file of one record.
JOBCONF = {MAPPERS: 1}


@cache
def _runner_class(name: str) -> type[Runner]:
    module, class_name = RUNNERS[name]
    try:
        found = getattr(import_module(module), class_name)
    except ImportError as error:
        raise BackendError(f"mrjob's {name} runner cannot be imported: {error}") from error
    return found if issubclass(found, Runner) else type(class_name, (Runner, found), {})


class Input(NamedTuple):
    """Numbered records: in local files, or in one folder on the cluster."""

    paths: list[str]
    n_records: int
    # At least, if Hadoop's blocks have their default size.
    n_mappers: int
    # If not, it is removed straight after the job, and takes any output that lies inside it along.
    is_reused: bool = True


class MRJobBackend(ClusterBackend):
    """Search by MapReduce jobs, on Hadoop or in mrjob's simulation of it.

    The training set is staged at the first search and reused. It is removed on `close`, on refit,
    when the model is collected and at exit.

    Parameters
    ----------
    runner : {"hadoop", "local", "inline", "emr", "dataproc"}, default="hadoop"
        "local" runs each task as a subprocess, and "inline" runs them in this process.
    python_bin : str or list of str, default=None
        The Python that runs the tasks. It needs this version of mrknn. The default is the packed
        environment's, or else `python3` on a cluster and this Python for "local".
    environment : path or URI, default=None
        An archive of a Python environment with mrknn, such as conda-pack or venv-pack make. It is
        unpacked as `environment` beside each task.
    jobconf : dict, default=None
        Hadoop properties, such as "mapreduce.job.reduces".
    **options
        Any other option of the runner, as named in mrjob.conf, and `conf_paths`.

    Examples
    --------
    >>> MRJobBackend("local", num_cores=2)
    MRJobBackend(runner='local', num_cores=2)
    """

    __module__ = "mrknn.backends"

    batch_bytes = 128 * 2**20
    #: A mapper indexes and searches its input whenever it has read this much.
    block_bytes = 64 * 2**20
    #: The size of an input record. Small ones stay in cache as they are parsed, and split finely.
    piece_bytes = 2**18

    _counters: Mapping[str, Mapping[str, int]] = {}

    def __init__(
        self,
        runner: str = "hadoop",
        *,
        python_bin: str | list[str] | None = None,
        environment: str | os.PathLike[str] | None = None,
        jobconf: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if runner not in RUNNERS:
            raise ValueError(
                f"Unknown runner {runner!r}. Choose from {list(RUNNERS)}, or use SparkBackend."
            )
        self.runner = runner
        self.python_bin = python_bin
        self.environment = environment
        self.jobconf = jobconf
        self.options = options
        if options and (unknown := {*options} - {"conf_paths", *_runner_class(runner).OPT_NAMES}):
            raise ValueError(f"mrjob's {runner} runner has no option {min(unknown)!r}.")

    @property
    def counters(self) -> Mapping[str, Mapping[str, int]]:
        """Hadoop's counters for the last job that finished, by group and name."""
        return self._counters

    @property
    def sees_local_files(self) -> bool:
        return self.runner in ("inline", "local")

    def given_jobconf(self) -> dict[str, Any]:
        """Return the properties that are set here or in mrjob.conf."""
        confs = load_opts_from_mrjob_confs(self.runner, self.options.get("conf_paths"))
        return combine_dicts(*(opts.get("jobconf") for _, opts in confs), self.jobconf)

    def run(self, job: Job) -> Neighbors:
        source = job.source
        with self._staging(source, partial(self._write_input, self._pieces(source))) as staged:
            n_reducers = int((self.jobconf or {}).get(REDUCERS, 0))
            plan = Plan.of(job, staged.n_mappers, n_reducers)
            search = Search(source.method, staged.n_records, self.block_bytes)
            files: dict[str, Any] = {"search": search, "requests": plan.requests}
            if source.portable:
                files["source"] = source
            options = self._job_options(job.n_jobs)
            options["jobconf"][REDUCERS] = plan.n_reducers
            reduced = self._run_job(SearchJob, staged, files, options | {"progress": job.progress})
            return plan.assemble(reduced, job)

    def count_replicas(self, job: Job) -> int:
        if not self._fits_a_node(job.source):
            return 0
        if self.runner == "local":
            return self.options.get("num_cores") or count_workers(job.n_jobs)
        asked = int((self.jobconf or {}).get(MAPPERS, 0))
        return asked or (
            1 if self.runner == "inline" else ceil(job.queries.shape[0] / TASK_QUERIES)
        )

    def replicate(self, job: Job, tasks: Sequence[Callable[[Any, int], Any]]) -> list[Any]:
        with self._staging(job.source, partial(self._place_source, job.source)) as (uri, shared):
            options = self._job_options(job.n_jobs)
            options["progress"] = job.progress
            options["upload_files"] = combine_lists(options.get("upload_files"), f"{uri}#source")
            options["jobconf"] |= JOBCONF | {REDUCERS: 0}
            return self._map(ReplicaJob, tasks, {"shared": shared}, options)

    def _place_source(self, source: Source, steps: ExitStack) -> tuple[str, SharedPickle]:
        folder = private_folder(self.options.get("local_tmp_dir"), steps)
        shared = SharedPickle.dump(source.detached(), folder / "source")
        if uri := _runner_class(self.runner).place(shared.path, self.options, steps):
            shutil.rmtree(folder)
        return uri or str(shared.path), shared

    def apply(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return self._map(ApplyJob, items, {"function": function}, self._job_options())

    def run_stages(
        self,
        items: Sequence[Any],
        map_: Map,
        shuffles: Sequence[Shuffle] = (),
        cached: Sequence[str] = (),
        progress: Callable[[float], object] = lambda share: None,
    ) -> list[Record]:
        """Map each item in a task, run each shuffle in turn, and return the last job's records.

        The files that are `cached` appear in each task's folder.
        """
        with ExitStack() as steps:
            staged = self._write_input([[item] for item in items], steps)._replace(is_reused=False)
            done: list[Runner] = []
            for shuffle in shuffles or [None]:  # type: ignore[list-item]
                options = self._job_options()
                options["after"] = list(done)
                options["progress"] = lambda share: progress(share / max(len(shuffles), 1))
                options["upload_files"] = combine_lists(options.get("upload_files"), list(cached))
                kind, files = MapStageJob, dict[str, Any]({} if done else {"map": map_})
                options["jobconf"] |= JOBCONF | {REDUCERS: 0}
                if shuffle:
                    kind = LaterShuffleJob if done else FirstShuffleJob
                    files |= {"tag": shuffle.tag, "reduce": shuffle.reduce}
                    n_reducers = (self.jobconf or {}).get(REDUCERS, shuffle.n_reducers)
                    options["jobconf"][REDUCERS], options["sort_values"] = n_reducers, True
                done.append(self._launch(kind, staged, files, options, steps))
            pairs = _read_output(done[-1].records(), lambda *pair: (0, read_record(*pair)))
        return sorted((record for _, record in pairs), key=lambda record: record[:3])

    def place(self, path: Path, steps: ExitStack) -> str:
        """Return where tasks can read a file or folder, privately, until the steps are undone."""
        return _runner_class(self.runner).place(path, self.options, steps) or str(path)

    def _map(
        self, kind: type[TaskJob], items: Iterable[Any], cached: dict[str, Any], options: Any
    ) -> list[Any]:
        """Run a job with a map task for each item, and nothing else."""
        if not (files := [[item] for item in items]):
            return []
        with ExitStack() as steps:
            staged = self._write_input(files, steps)._replace(is_reused=False)
            results = self._run_job(kind, staged, cached, options)
        if [number for number, _ in results] != list(range(len(files))):
            raise BackendError(f"The job gave {len(results)} results for {len(files)} items.")
        return [result for _, result in results]

    def _pieces(self, source: Source) -> Iterable[Iterable[object]]:
        """Yield the records of each partition's file. A portable one needs no rows."""
        size = min(max(self.piece_bytes, source.n_bytes // MANY_PIECES), LARGEST_PIECE_BYTES)
        for partition in range(source.n_partitions):
            pieces = [None] if source.portable else cut_pieces(source, partition, size)
            yield ((partition, piece) for piece in pieces)

    def _write_input(self, files: Iterable[Iterable[object]], steps: ExitStack) -> Input:
        """Stage files of records. Each file gets a map task, or more if Hadoop splits it."""
        folder = private_folder(self.options.get("local_tmp_dir"), steps) / "input"
        folder.mkdir()
        n_records = n_mappers = 0
        for number, values in enumerate(files):
            with (folder / f"part-{number:05d}").open("wb") as file:
                for value in values:
                    file.write(line(b"%d" % n_records, value))
                    n_records += 1
                n_mappers += ceil(file.tell() / SPLIT_BYTES)
        if uri := _runner_class(self.runner).place(folder, self.options, steps):
            shutil.rmtree(folder.parent)
        paths = [uri] if uri else sorted(map(str, folder.iterdir()))
        return Input(paths, n_records, n_mappers)

    def _place_environment(self, steps: ExitStack) -> str:
        archive = os.fspath(self.environment or "")
        if is_uri(archive):
            return archive
        if not (path := Path(archive).absolute()).is_file():
            raise FileNotFoundError(f"The packed environment {archive!r} is not a file.")
        return self.place(path, steps)

    def _job_options(self, n_jobs: int | None = None) -> dict[str, Any]:
        options = self.options | {"jobconf": JOBCONF | dict(self.jobconf or {})}
        if self.runner == "inline":
            return options
        if self.runner == "local":
            options.setdefault("num_cores", count_workers(n_jobs))
        options["python_bin"] = self.python_bin
        if self.environment:
            # It belongs to no source, so it is staged under a key that outlives this backend.
            archive = f"{self._stage(MRJobBackend, self._place_environment)}#environment"
            options["upload_archives"] = combine_lists(options.get("upload_archives"), archive)
            options["python_bin"] = self.python_bin or "environment/bin/python"
        return options

    def _run_job(
        self, kind: type[TaskJob], staged: Input, files: dict[str, Any], options: dict[str, Any]
    ) -> list[tuple[int, Any]]:
        """Run a job, and return its records by number."""
        with ExitStack() as steps:
            runner = self._launch(kind, staged, files, options, steps)
            return _read_output(runner.records(), lambda key, value: (int(key), decode(value)))

    def _launch(
        self,
        kind: type[TaskJob],
        staged: Input,
        files: dict[str, Any],
        options: dict[str, Any],
        steps: ExitStack,
    ) -> Runner:
        """Run a job with `files` in its distributed cache. Its output lasts as the steps do."""
        folder = private_folder(self.options.get("local_tmp_dir"), steps)
        script = folder / "mrknn_task.py"
        script.write_bytes(resources.files(__package__).joinpath("launcher.py").read_bytes())
        for name, value in files.items():
            with (folder / name).open("wb") as file:
                cloudpickle.dump(value, file, protocol=5)
        uploads = [str(folder / name) for name in files]
        ours = {
            "mr_job_script": str(script),
            "steps": [step.description(0) for step in kind([]).steps()],
            "extra_args": [kind.__name__, __version__],
            "input_paths": staged.paths,
            "is_input_reused": staged.is_reused,
            "upload_files": combine_lists(options.get("upload_files"), uploads),
            "local_tmp_dir": str(folder),
        }
        runner = steps.enter_context(_runner_class(self.runner)(**options | ours))
        runner.run()
        self._counters = runner.counters()[0]
        return runner


def _read_output(
    lines: Iterable[bytes], read: Callable[[bytes, bytes], tuple[int, Any]]
) -> list[tuple[int, Any]]:
    """Return a job's records in order of their keys, or raise the first error that a task met."""
    return without_failures(
        (-1, Failure(*decode(value))) if key == FAILURE else read(key, value)
        for key, value in map(RecordProtocol().read, lines)
    )
