"""Hadoop as other sites set it up. The test cluster's users and group are already unusual."""

import os
from pathlib import Path

import pytest

from mrknn import MRKNNClassifier
from mrknn.backends import MRJobBackend
from tests.backends.checks import assert_exact, tied_data
from tests.clusters import hosts
from tests.clusters.hadoop import DEFAULT_FS, hadoop, write_site

pytestmark = pytest.mark.hadoop

ROWS, LABELS, QUERIES = tied_data()


def searched(backend):
    model = MRKNNClassifier(backend=backend).fit(ROWS, LABELS)
    assert_exact(model, ROWS, QUERIES)
    return model


def test_a_default_acl_spaces_and_compressed_output(tmp_path):
    folder, local = "/tmp/open to all", tmp_path / "my scratch"
    local.mkdir()
    hadoop("fs", "-mkdir", folder)
    hadoop("fs", "-setfacl", "-m", "default:user:stranger:r-x,default:other::r-x", folder)
    compressed = {"mapreduce.output.fileoutputformat.compress": "true"}
    model = searched(
        MRJobBackend(hadoop_tmp_dir=folder, local_tmp_dir=str(local), jobconf=compressed)
    )
    [staged] = hadoop("fs", "-ls", "-C", f"{folder}/*").splitlines()
    assert hadoop("fs", "-ls", folder, user="stranger")
    with pytest.raises(AssertionError, match="Permission denied: user=stranger"):
        hadoop("fs", "-tail", staged, user="stranger")
    model.close()


@pytest.mark.parametrize(
    ("default", "framework"), [("viewfs://site/", "yarn"), ("file:///", "local")]
)
def test_the_default_file_system_need_not_be_hdfs(default, framework, tmp_path, monkeypatch):
    links = {f"fs.viewfs.mounttable.site.link.{at}": DEFAULT_FS + at for at in ("/user", "/tmp")}
    write_site(tmp_path, "core-site", {"fs.defaultFS": default, **links})
    classpath = [Path(os.environ["MRKNN_TEST_JARS"], "*"), tmp_path, hosts.home() / "conf"]
    monkeypatch.setenv("HADOOP_OPTS", f"-cp {':'.join(map(str, classpath))}")
    monkeypatch.chdir(tmp_path)
    searched(MRJobBackend(jobconf={"mapreduce.framework.name": framework})).close()
    assert not [*tmp_path.glob("mrknn-*")]
