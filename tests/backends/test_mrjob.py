"""MRJobBackend on each runner, beyond the contract. tests/clusters has what needs Hadoop."""

import io
import os
import runpy
import sys
import tarfile
import time

import numpy as np
import pytest
from mrjob.step import MRStep

from mrknn import MRKNNClassifier
from mrknn.backends import BackendError, MRJobBackend
from mrknn.backends.hadoop import backend as backend_module
from mrknn.backends.hadoop import jobs
from mrknn.backends.hadoop.records import RecordProtocol, decode, line
from mrknn.mapreduce import CoverageError, Job
from mrknn.mapreduce.request import Request
from tests.backends import tasks
from tests.backends.checks import (
    assert_ctrl_c_ends_the_tasks,
    assert_exact,
    job_of,
    tied_data,
    with_faulty_metric,
)
from tests.conftest import ROOT

HADOOP = pytest.param("hadoop", marks=pytest.mark.hadoop)
ROWS, LABELS, QUERIES = tied_data()


def fitted(backend, **parameters):
    return MRKNNClassifier(backend=backend, **parameters).fit(ROWS, LABELS)


def combine(lines):
    output = io.BytesIO()
    jobs.SearchJob(["--combiner"]).sandbox(io.BytesIO(lines), output).execute()
    return output.getvalue()


@pytest.mark.parametrize("n_runs", [0, 2])
@pytest.mark.parametrize("runner", ["inline", "local"])
def test_the_combiner_may_run_never_or_twice(runner, n_runs, monkeypatch):
    """Every other test runs it once."""
    describe, run_combiner = MRStep.description, jobs.SearchJob.run_combiner

    def description(step, number):
        described = describe(step, number)
        if n_runs == 0:
            del described["combiner"]
        elif runner != "inline":
            code = "from mrknn.backends.hadoop.jobs import SearchJob; SearchJob.run()"
            described["combiner"]["pre_filter"] = f'{sys.executable} -c "{code}" --combiner'
        return described

    def twice(job, number):
        between = io.BytesIO()
        run_combiner(jobs.SearchJob([]).sandbox(job.stdin, between), number)
        run_combiner(job.sandbox(io.BytesIO(between.getvalue()), job.stdout), number)

    monkeypatch.setattr(MRStep, "description", description)
    monkeypatch.setattr(jobs.SearchJob, "run_combiner", twice)
    model = MRKNNClassifier(1, backend=MRJobBackend(runner), n_partitions=2)
    assert_exact(model.fit([[9.0], [8], [1]], [0, 0, 1]), [[9], [8], [1]], [[0.0]])


def test_the_combiner_merges_what_several_mappers_emitted():
    job = job_of(
        tasks.ListSource([[np.array([[value]])] for value in (9.0, 8, 1)]), np.zeros((1, 1)), 1
    )
    once = combine(b"".join(line(b"0", job.map(partition)) for partition in range(3)))
    key, value = RecordProtocol().read(once)
    assert (key, job.check(decode(value)).hits.lists.ids.tolist()) == (b"0", [[2]])
    assert combine(once) == once


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda text: b"", CoverageError, "partition 1 was never searched"),
        (lambda text: text[: len(text) // 2], BackendError, "cut short"),
        (lambda text: text * 2, CoverageError, "training rows were searched|searched twice"),
    ],
)
def test_a_damaged_block_is_an_error_and_is_then_staged_again(temp_folder, damage, error, message):
    model = fitted(MRJobBackend("inline", jobconf={"mapreduce.job.reduces": 3}), n_partitions=3)
    assert_exact(model, ROWS, QUERIES)
    [path] = temp_folder.glob("*/input/part-00001")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(error, match=message):
        model.predict(QUERIES)
    assert_exact(model, ROWS, QUERIES)


def test_the_inline_runner_leaves_the_process_alone():
    def state(_):
        return os.getcwd(), os.environ.get("mapreduce_task_id"), id(sys.stdout)  # noqa: SIM112

    assert MRJobBackend("inline").apply(state, [0]) == [state(0)]


def test_tasks_do_not_import_scikit_learn_or_compile_cached_kernels():
    def spy(source):
        from numba.core.event import install_recorder

        with install_recorder("numba:compile") as compiled:
            Job(source, Request(source.partitions[0][0], 5)).map(0)
        return len(compiled.buffer), "sklearn" in sys.modules

    source = tasks.ListSource([[ROWS]])
    spy(source)
    assert MRJobBackend("local").apply(spy, [source]) == [(0, False)]


def test_a_long_task_reports_that_it_is_alive(monkeypatch):
    monkeypatch.setattr(jobs, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(jobs.ApplyJob, "cached", lambda job, name: time.sleep)
    job = jobs.ApplyJob(["--mapper"]).sandbox(io.BytesIO(line(b"0", 0.3)))
    job.execute()
    assert b"reporter:status:" in job.stderr.getvalue()


def test_a_killed_task_fails_the_local_runner(tmp_path):
    backend = MRJobBackend("local")
    model, _, queries = with_faulty_metric(backend, tasks.dying_gap, marker=tmp_path / "died")
    with pytest.raises(BackendError, match="mapper exited with code -9"):
        model.predict(queries)


def test_ctrl_c_ends_local_tasks(tmp_path, temp_folder):
    backend = MRJobBackend("local")
    assert_ctrl_c_ends_the_tasks(backend, tmp_path / "tasks")
    backend.close()
    assert not any(temp_folder.iterdir())


@pytest.mark.parametrize("runner", ["local", HADOOP])
def test_another_version_on_the_nodes_is_named(runner, monkeypatch):
    monkeypatch.setattr(backend_module, "__version__", "99.0")
    with pytest.raises(BackendError, match=r"it has mrknn \d.*Install mrknn==99.0 on every node"):
        fitted(MRJobBackend(runner)).predict(QUERIES)


def test_a_python_without_mrknn_is_named():
    backend = MRJobBackend("local", python_bin=[sys.executable, "-I", "-S"])
    with pytest.raises(BackendError, match=r"No module named 'mrknn'.*python_bin"):
        fitted(backend).predict(QUERIES)


@pytest.mark.parametrize("runner", ["local", HADOOP])
def test_a_missing_python_is_named(runner):
    backend = MRJobBackend(runner, python_bin="no-python", jobconf={"mapreduce.map.maxattempts": 2})
    with pytest.raises(BackendError, match=r"(?s)(?=.*no-python)(?=.*python_bin)"):
        fitted(backend).predict(QUERIES)


@pytest.mark.parametrize("runner", ["local", HADOOP])
def test_a_packed_environment_and_other_options_reach_the_tasks(runner, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPACKED=yes exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    with tarfile.open(tmp_path / "packed.tar.gz", "w:gz") as archive:
        archive.add(python, "bin/python")
    backend = MRJobBackend(
        runner,
        environment=tmp_path / "packed.tar.gz",
        jobconf={"my.property": "set"},
        cmdenv={"PYTHONPATH": str(ROOT)},
        setup=["export FROM_SETUP=done"],
    )
    names = ["PACKED", "my_property", "FROM_SETUP"]
    assert backend.apply(lambda names: [*map(os.getenv, names)], [names]) == [
        ["yes", "set", "done"]
    ]
    backend.close()


def test_mrjob_conf_is_read(tmp_path):
    (tmp_path / "mrjob.conf").write_text('{"runners": {"local": {"cmdenv": {"FROM_CONF": "yes"}}}}')
    backend = MRJobBackend("local", conf_paths=[str(tmp_path / "mrjob.conf")])
    assert backend.apply(os.getenv, ["FROM_CONF"]) == ["yes"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"runner": "yarn"}, "Unknown runner 'yarn'"), ({"hadop_bin": "x"}, "no option 'hadop_bin'")],
)
def test_bad_settings_are_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        MRJobBackend(**arguments)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "hadoop command could not be run.*HADOOP_HOME"),
        ("echo 'ERROR: JAVA_HOME is not set and could not be found.' >&2; exit 1", "Install Java"),
        ("echo Hadoop 3.4.2", "streaming jar was not found.*hadoop_streaming_jar"),
    ],
)
def test_a_broken_installation_is_named(script, message, tmp_path, temp_folder, monkeypatch):
    """The `hadoop` here is a stand-in, which says only what a broken installation would."""
    for name in [name for name in os.environ if name.startswith("HADOOP_")]:
        monkeypatch.delenv(name)
    command = tmp_path / "bin" / "hadoop"
    if script:
        command.parent.mkdir()
        command.write_text(f"#!/bin/sh\n{script}\n")
        command.chmod(0o755)
    with pytest.raises(BackendError, match=message):
        fitted(MRJobBackend(hadoop_bin=str(command))).predict(QUERIES)
    assert not any(temp_folder.iterdir())


def test_the_example_finds_the_same_neighbours(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["laptop_to_cluster.py"])
    runpy.run_path(str(ROOT / "examples" / "laptop_to_cluster.py"))
    assert "Same distances and neighbours: True" in capsys.readouterr().out
