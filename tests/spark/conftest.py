import pytest

collect_ignore_glob = []
try:
    import pyspark  # noqa: F401
except ImportError:
    collect_ignore_glob.append("test_*.py")


@pytest.fixture
def shared(shared_path):
    """The parameter that a stage needs on a cluster."""
    return {"shared_folder": shared_path}
