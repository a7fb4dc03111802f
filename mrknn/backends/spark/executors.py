"""What any task on a Spark executor needs. It imports nothing that a Connect client lacks."""

from pyspark.taskcontext import TaskContext

import mrknn
from mrknn.errors import BackendError

INSTALL = "Install mrknn=={} on every executor, or set PYSPARK_PYTHON to a Python that has it."
NO_RDDS = "Spark Connect cannot run its RDD jobs, but can run the stages of mrknn.spark."


def check_version(version: str) -> None:
    """Raise BackendError unless this executor has the driver's version."""
    if mrknn.__version__ != version:
        raise BackendError(
            f"An executor has mrknn {mrknn.__version__}, and the driver has {version}. "
            f"{INSTALL.format(version)}"
        )


def this_task() -> TaskContext:
    """Return the context of the running task."""
    task = TaskContext.get()
    assert task is not None
    return task


def count_threads() -> int:
    """Return how many cores the running task was given."""
    return max(int(this_task().cpus()), 1)
