"""The backend that searches on Spark."""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any

from mrknn.backends.staging import ClusterBackend
from mrknn.errors import BackendError
from mrknn.mapreduce import Job, Neighbors

# A task with fewer queries is no reason to ask for another executor.
FEWEST_AWAITING_QUERIES = 1000


def _jobs() -> ModuleType:
    try:
        import pyspark
    except ImportError as error:
        raise BackendError(
            "The Spark backend needs pyspark. Install it with: pip install 'mrknn[spark]'"
        ) from error
    if not hasattr(pyspark, "RDD"):
        from mrknn.backends.spark.executors import NO_RDDS

        raise BackendError(f"SparkBackend needs pyspark, and not pyspark-client. {NO_RDDS}")
    from mrknn.backends.spark import jobs

    return jobs


class SparkBackend(ClusterBackend):
    """Search on Spark, with the training set indexed once and cached on the executors.

    The cache is dropped on `close`, on refit and when the model is collected. The session is
    never stopped.

    Parameters
    ----------
    session : pyspark.sql.SparkSession, default=None
        By default the active session, or a new one if there is none. Clones keep the session,
        and a pickle leaves it out.
    """

    __module__ = "mrknn.backends"

    batch_bytes = 128 * 2**20
    #: The most rows that one map task holds, in bytes.
    piece_bytes = 16 * 2**20
    partition_bytes = 12 * 2**20

    _session: Any = None

    def __init__(self, session: Any = None) -> None:
        super().__init__()
        self._session = session

    @property
    def session(self) -> Any:
        """The session that was given, or None."""
        return self._session

    @property
    def sees_local_files(self) -> bool:
        return _jobs().find_context(self._session).master.startswith("local")

    def __deepcopy__(self, memo: dict[int, Any]) -> "SparkBackend":
        twin = copy.copy(self)
        twin._session = self._session
        return twin

    def _staged_now(self, job: Job, stage: Callable[..., Any]) -> AbstractContextManager[Any]:
        context = _jobs().find_context(self._session)
        make = partial(stage, context, job.source)
        if self._stage(job.source, make).context is not context:
            # The session that held it has been stopped, and another started.
            self._discard(job.source)
        return self._staging(job.source, make)

    def run(self, job: Job) -> Neighbors:
        with self._staged_now(job, partial(_jobs().cache_source, self.piece_bytes)) as indexes:
            return _jobs().search(indexes, job)

    def count_replicas(self, job: Job) -> int:
        if not self._fits_a_node(job.source):
            return 0
        n_cores = _jobs().count_cores(context := _jobs().find_context(self._session))
        n_worthwhile = job.queries.shape[0] // FEWEST_AWAITING_QUERIES
        return min(n_cores, max(context.defaultParallelism, n_worthwhile))

    def replicate(self, job: Job, tasks: Sequence[Callable[[Any, int], Any]]) -> list[Any]:
        jobs = _jobs()
        with self._staged_now(job, jobs.send_whole) as (context, source):
            return jobs.apply(
                context, partial(jobs.tasks.answer, source), list(tasks), job.progress
            )

    def apply(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        jobs = _jobs()
        return jobs.apply(jobs.find_context(self._session), function, list(items))
