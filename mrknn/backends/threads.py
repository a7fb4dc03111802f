"""The default backend: threads of this process."""

from functools import reduce

from mrknn.backends.base import Backend
from mrknn.mapreduce import Job, Neighbors, merge
from mrknn.search import Workers


class ThreadingBackend(Backend):
    """Search the partitions in turn, each with every thread. Small jobs start no thread."""

    __module__ = "mrknn.backends"

    def run(self, job: Job) -> Neighbors:
        n_partitions = job.source.n_partitions
        with Workers(job.n_jobs, lambda share: job.progress(share / n_partitions)) as workers:
            return reduce(merge, (job.map(part, workers=workers) for part in range(n_partitions)))
