"""The backend interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrknn.mapreduce import Job, Neighbors


class Backend(ABC):
    """Moves data and schedules work. Subclasses implement `run`, and `close` if they keep things.

    Examples
    --------
    >>> from functools import reduce
    >>> from mrknn.mapreduce import merge
    >>> class OneByOne(Backend):
    ...     def run(self, job):
    ...         return reduce(merge, map(job.map, range(job.source.n_partitions)))
    """

    #: Queries come in batches that take about this much memory, with their neighbour lists.
    batch_bytes = 48 * 2**20

    @property
    def sees_local_files(self) -> bool:
        """Whether tasks can open this machine's files."""
        return True

    @abstractmethod
    def run(self, job: "Job") -> "Neighbors":
        """Return the merge of the job's map over every partition. The engine checks it."""

    def count_replicas(self, job: "Job") -> int:
        """Return how many tasks should each take the whole source and a part of the queries.

        With none, `run` is given the job.
        """
        return 0

    def replicate(self, job: "Job", tasks: Sequence[Callable[[Any, int], Any]]) -> list[Any]:
        """Return `task(job.source, n_threads)` for each task, in order."""
        raise NotImplementedError

    def apply(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return `function(item)` for each item, in order. A cluster runs one task for each.

        The function must be importable, and items and results picklable. An exception that it
        raises is raised here.
        """
        return [function(item) for item in items]

    def close(self) -> None:  # noqa: B027
        """Release whatever is kept between jobs. The backend can still be used afterwards."""

    def count_partitions(self, n_rows: int, n_features: int) -> int:
        """Return how many partitions suit a training set, when the user has not said."""
        return 1
