"""What every file system must do."""

import pickle
import uuid

import numpy as np
import pytest

from mrknn.filesystems import find_file_system
from mrknn.filesystems.base import Extent
from mrknn.filesystems.writing import uploaded

OCTETS = np.random.default_rng(0).bytes(3_000_000)


@pytest.fixture(params=["file", "s3", pytest.param("hdfs", marks=pytest.mark.hadoop)])
def root(request, tmp_path):
    """The URI of a folder that has yet to be made, with a space in its name."""
    parents = {"file": f"file://{tmp_path}", "hdfs": "hdfs:///tmp"}
    parent = parents.get(request.param) or request.getfixturevalue("bucket")
    return f"{parent}/my {uuid.uuid4().hex}"


def test_files_are_stored_listed_fetched_moved_and_removed(root, tmp_path):
    system = pickle.loads(pickle.dumps(find_file_system(root)))
    assert not system.list([root])
    (tmp_path / "inner").mkdir()
    contents = {"a [1].csv": OCTETS, "b.csv.gz": b"as it is", "inner/c.csv": b""}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    system.make_folder(root, is_private=True)
    system.upload([tmp_path / name.partition("/")[0] for name in contents], root)

    large, small, inner = sorted(system.list([root]))
    assert [large, small] == [(f"{root}/a [1].csv", len(OCTETS)), (f"{root}/b.csv.gz", 8)]
    assert inner == (f"{root}/inner", None)
    assert system.list([f"{root}/*.csv"], are_globs=True) == [large]

    spans = [range(5, 9), range(2_000_001, len(OCTETS))]
    extents = [Extent(*large, span, tmp_path / "sparse") for span in spans]
    system.fetch([*extents, Extent(*small, range(8), tmp_path / "whole")])
    assert (tmp_path / "whole").read_bytes() == b"as it is"
    expected = bytes(5) + OCTETS[5:9] + bytes(2_000_001 - 9) + OCTETS[2_000_001:]
    assert (tmp_path / "sparse").read_bytes() == expected
    for size in 7, 9:
        with pytest.raises(OSError, match=r"b\.csv\.gz changed"):
            system.fetch([Extent(small.uri, size, range(size), tmp_path / "stale")])

    system.move([large.uri], inner.uri)
    with system.open(f"{inner.uri}/{large.name}") as stream:
        assert stream.read() == OCTETS
    system.remove([inner.uri, f"{root}/absent"])
    assert system.list([root]) == [small]


def test_a_file_is_replaced_whole_or_not_at_all(root):
    system, uri = find_file_system(root), f"{root}/out.csv"
    for text in b"old", b"new":
        with uploaded(system, uri) as stream:
            stream.write(text)
    with pytest.raises(ZeroDivisionError), uploaded(system, uri) as stream:
        stream.write(b"half")
        raise ZeroDivisionError
    with system.open(uri) as stream:
        assert stream.read() == b"new"
    with pytest.raises(ValueError, match="it is a folder"), uploaded(system, root):
        pass
