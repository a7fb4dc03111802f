"""What only a real Hadoop can show. More tests in tests/backends run on it too."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from mrknn import MRKNNClassifier
from mrknn.backends import MRJobBackend
from mrknn.filesystems.hadoop import as_path
from mrknn.mapreduce import CoverageError
from mrknn.tables.errors import TableError
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import File
from mrknn.tables.read.formats import read_cells
from tests.backends import tasks
from tests.backends.checks import (
    assert_ctrl_c_ends_the_tasks,
    assert_exact,
    assert_same_bits,
    tied_data,
    with_faulty_metric,
)
from tests.clusters import hosts
from tests.clusters.hadoop import SUPERUSER, hadoop

pytestmark = pytest.mark.hadoop

ROWS, LABELS, QUERIES = tied_data()


def listing(folder):
    """Return the mode of each path under a folder of HDFS."""
    lines = map(str.split, hadoop("fs", "-ls", "-R", folder, user=SUPERUSER).splitlines())
    return {fields[-1]: fields[0] for fields in lines}


@pytest.fixture
def folder(request):
    """A name for a folder of HDFS that no other test uses."""
    return "/tmp/" + re.sub(r"\W", "_", request.node.name)


def test_a_large_search_is_shared_out_and_shuffles_only_neighbours(folder):
    rng = np.random.default_rng(0)
    rows, queries = rng.normal(size=(103_904, 27)), rng.normal(size=(25_976, 27))
    labels = rng.integers(2, size=len(rows))
    # One partition is one file, so it is Hadoop that splits it.
    jobconf = {"mapreduce.job.maps": 4, "mapreduce.job.reduces": 2}
    backend = MRJobBackend(jobconf=jobconf, hadoop_tmp_dir=folder)
    backend.node_bytes = 0
    model = MRKNNClassifier(10, backend=backend).fit(rows, labels)
    expected = MRKNNClassifier(10).fit(rows, labels).kneighbors(queries)
    assert_same_bits(model.kneighbors(queries), expected)

    launched, flow = backend.counters["Job Counters"], backend.counters["Map-Reduce Framework"]
    assert (launched["Launched map tasks"], launched["Launched reduce tasks"]) == (4, 2)
    assert flow["Map input records"] > 8
    assert flow["Combine input records"] == flow["Reduce input records"] == 4 * 2
    # A neighbour is 16 bytes, and base64 adds a third.
    assert flow["Reduce shuffle bytes"] == pytest.approx(len(queries) * 10 * 4 * 16 * 4 / 3, 0.01)

    staged = listing(folder)
    assert sorted(staged.values()) == ["-rw-r--r--", "drwx------", "drwxr-xr-x"]
    model.close()
    assert not listing(folder)


@pytest.mark.parametrize("metric", [tasks.dying_gap, tasks.flaky_gap])
def test_a_failed_task_is_repeated(shared_path, metric):
    backend = MRJobBackend()
    model, rows, queries = with_faulty_metric(backend, metric, marker=shared_path / "hit")
    model.set_params(n_partitions=1).fit(rows, np.arange(len(rows)) % 2)
    assert_exact(model, rows, queries, "manhattan")
    assert backend.counters["Job Counters"]["Failed map tasks"] == 1


def test_a_read_error_uses_up_the_attempts_and_is_then_raised(shared_path):
    def read(name):
        (shared_path / os.environ["mapreduce_task_attempt_id"]).touch()  # noqa: SIM112
        return next(read_cells(File(name, name), Dialect()))

    with pytest.raises(TableError, match=r"absent\.csv cannot be read"):
        MRJobBackend(jobconf={"mapreduce.map.maxattempts": 2}).apply(read, ["absent.csv"])
    assert len(list(shared_path.iterdir())) == 2


def test_a_lost_block_is_an_error_and_leaves_nothing(folder, monkeypatch):
    write_input = MRJobBackend._write_input

    def write_and_damage(*arguments):
        staged = write_input(*arguments)
        hadoop("fs", "-rm", f"{as_path(staged.paths[0])}/part-00001")
        return staged

    monkeypatch.setattr(MRJobBackend, "_write_input", write_and_damage)
    model = MRKNNClassifier(backend=MRJobBackend(hadoop_tmp_dir=folder), n_partitions=2)
    with pytest.raises(CoverageError, match="partition 1 was never searched"):
        model.fit(ROWS, LABELS).predict(QUERIES)
    assert not listing(folder)


@pytest.mark.alone
def test_ctrl_c_kills_the_job(shared_path, folder):
    backend = MRJobBackend(hadoop_tmp_dir=folder)
    assert_ctrl_c_ends_the_tasks(backend, shared_path / "tasks")
    backend.close()
    log = (hosts.home() / "logs" / "master-ResourceManager.log").read_text()
    job = "job_" + re.findall(r"Storing application with id application_(\w+)", log)[-1]
    assert "Job state: KILLED" in hadoop("org.apache.hadoop.mapred.JobClient", "-status", job)
    assert not [
        path for path in listing("/") if path.startswith(f"{folder}/") or f".staging/{job}" in path
    ]


PREDICT_THEN_EXIT = """
from mrknn import MRKNNClassifier
model = MRKNNClassifier(1, backend="hadoop").fit([[0], [1]], ["a", "b"])
print(*model.predict([[0.9]]))
"""


@pytest.mark.alone
def test_the_default_is_silent_and_leaves_nothing_at_exit(tmp_path):
    before = listing("/user")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", PREDICT_THEN_EXIT]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("b\n", "")
    assert listing("/user") == before
    assert not any(tmp_path.iterdir())
