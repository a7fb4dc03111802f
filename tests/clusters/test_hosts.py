"""What only several hosts can show, on either cluster."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from mrknn.backends import MRJobBackend, SparkBackend
from tests import clusters
from tests.backends.checks import assert_exact, wait_until, with_faulty_metric
from tests.clusters import faults, hosts

pytestmark = pytest.mark.skipif(not clusters.KIND, reason="needs tests/clusters/run")


@pytest.fixture(
    params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("hadoop", "spark")]
)
def backend(request):
    if request.param == "hadoop":
        return MRJobBackend()
    return SparkBackend(request.getfixturevalue("spark"))


def test_tasks_run_on_workers_that_see_only_the_shared_folder(backend, tmp_path, shared_path):
    def look(_):
        with open("/proc/net/route") as table:
            n_routes = len(table.readlines()) - 1
        return socket.gethostname(), tmp_path.exists(), shared_path.exists(), n_routes

    assert set(backend.apply(look, range(2))) <= {(host, False, True, 1) for host in hosts.WORKERS}


@pytest.mark.alone
def test_the_answer_outlives_a_worker_host(backend, shared_path, kill_host):
    marker = shared_path / "stalled"
    model, rows, queries = with_faulty_metric(backend, faults.stalling_gap, marker=str(marker))

    def kill_the_stalled_host():
        wait_until(marker.is_symlink, seconds=300)
        kill_host(os.readlink(marker))

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_the_stalled_host)
        assert_exact(model, rows, queries, "manhattan")
        killing.result()
    model.close()
