"""The backend interface."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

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
    batch_bytes = 64 * 2**20

    @abstractmethod
    def run(self, job: "Job") -> "Neighbors":
        """Return the merge of the job's map over every partition. The engine checks it."""

    def close(self) -> None:  # noqa: B027
        """Release whatever is kept between jobs. The backend can still be used afterwards."""

    def count_partitions(self, n_rows: int, n_features: int) -> int:
        """Return how many partitions suit a training set, when the user has not said."""
        return 1
