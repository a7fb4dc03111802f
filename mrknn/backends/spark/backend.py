"""The backend that searches on Spark."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

from mrknn.backends.staging import StagingBackend
from mrknn.errors import BackendError
from mrknn.mapreduce import Job, Neighbors


def _jobs() -> ModuleType:
    try:
        import pyspark  # noqa: F401
    except ImportError as error:
        raise BackendError(
            "The Spark backend needs pyspark. Install it with: pip install 'mrknn[spark]'"
        ) from error
    from mrknn.backends.spark import jobs

    return jobs


class SparkBackend(StagingBackend):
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
    piece_bytes = 128 * 2**20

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

    def run(self, job: Job) -> Neighbors:
        jobs = _jobs()
        context = jobs.find_context(self._session)
        cache = partial(jobs.cache_source, context, job.source, self.piece_bytes)
        if self._stage(job.source, cache).context is not context:
            # The session that held the cache has been stopped, and another started.
            self._discard(job.source)
        with self._staging(job.source, cache) as indexes:
            return jobs.search(indexes, job)

    def apply(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        jobs = _jobs()
        return jobs.apply(jobs.find_context(self._session), function, list(items))
