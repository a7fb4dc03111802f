"""The default backend: threads of this process."""

from mrknn.backends.base import Backend
from mrknn.mapreduce import Job, Neighbors
from mrknn.search import Workers


class ThreadingBackend(Backend):
    """Search the partitions in turn, each with every thread. Small jobs start no thread."""

    __module__ = "mrknn.backends"

    def run(self, job: Job) -> Neighbors:
        n_parts = max(len(partitions := list(job.partitions)), 1)
        with Workers(job.n_jobs, lambda share: job.progress(share / n_parts)) as workers:
            return job.request.map(partitions, lambda at: job.source.indexes(at, workers), workers)
