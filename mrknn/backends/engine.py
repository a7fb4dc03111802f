"""Answer any number of queries on a backend, a batch at a time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.base import Backend
from mrknn.backends.threads import ThreadingBackend
from mrknn.jit.workers import even_slices
from mrknn.mapreduce.hits import NEIGHBOR_BYTES, Hits
from mrknn.mapreduce.job import Job
from mrknn.mapreduce.request import Request
from mrknn.mapreduce.rounds import name_plan, search_in_rounds
from mrknn.progress import progress_bar
from mrknn.search import Workers
from mrknn.search.dense.duplicates import find_copies, number_chains
from mrknn.search.rows.dense import as_floats
from mrknn.sources import Block, Source

# A query's place in the search order.
QUERY_BYTES = 16
# Too few to be worth checking for repeats.
FEW_QUERIES = 64

# Arrays, or a `Hits`, with an entry for each query.
Answer = list[Any]
# Turns queries and their neighbours into an answer, on `n_jobs` threads. It must pickle.
Finish = Callable[[Block, Hits, int | None], Answer]


def _distinct(keys: list[Any], n_jobs: int | None) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the first query of each kind, and each query's kind. Keys may be None."""
    keys = [key for key in keys if key is not None]
    with Workers(n_jobs) as workers:
        chains = find_copies(as_floats(np.column_stack(keys) if keys[1:] else keys[0]), workers)
    return chains.firsts, number_chains(chains)


class Task(NamedTuple):
    """Some queries. Repeats are searched once, and answered once unless `finish` `reads_ids`."""

    queries: Block
    request: Request
    finish: Finish
    reads_ids: bool = False

    def take(self, part: slice | NDArray[np.int32]) -> "Task":
        """Return the task of some of the queries."""
        queries, bounds = self.queries.take(part), self.request.bounds
        bounds = None if bounds is None else bounds[part]
        request = self.request._replace(queries=queries.rows, bounds=bounds)
        return Task(queries, request, self.finish, self.reads_ids)

    def run(self, job: Job, backend: Backend) -> Answer:
        """Answer the queries, given the job that searches for them."""
        queries, request, finish, reads_ids = self
        if not job.source.has_copies or len(queries.rows) <= FEW_QUERIES:
            return finish(queries, search_in_rounds(job, backend.run), job.n_jobs)
        firsts, kinds = _distinct([queries.rows, request.bounds], job.n_jobs)
        hits = search_in_rounds(job._replace(request=self.take(firsts).request), backend.run)
        if reads_ids:
            return finish(queries, hits.take(kinds), job.n_jobs)
        if queries.terms:
            # Left-out copies of a row have one answer for each label among them.
            firsts, labelled = _distinct([kinds, *queries.terms[:2]], job.n_jobs)
            hits, kinds = hits.take(kinds[firsts]), labelled
        answer = finish(queries.take(firsts), hits, job.n_jobs)
        return [
            part.take(kinds) if isinstance(part, Hits) else part.take(kinds, 0) for part in answer
        ]

    def answer(self, source: Source, n_jobs: int) -> Answer:
        """Answer the queries in a worker that has the whole source."""
        answer = self.run(Job(source, self.request, n_jobs), ThreadingBackend())
        return [part.compact() if isinstance(part, Hits) else part for part in answer]


def join_answers(answers: list[Answer]) -> Answer:
    """Return the answer to some queries after that to others."""
    return [
        Hits.joined(parts) if isinstance(parts[0], Hits) else np.concatenate(parts)
        for parts in zip(*answers, strict=True)
    ]


class Engine(NamedTuple):
    """A source, and the backend that searches it."""

    source: Source
    backend: Backend
    n_jobs: int | None = None
    verbose: bool = False

    @property
    def plan(self) -> str:
        """The name of the plan: "replicate", "route" or "grid"."""
        return name_plan(self.source)

    def answer(
        self,
        load: Callable[[slice], Block],
        n_queries: int,
        request: Request,
        finish: Finish,
        query_bytes: int,
        reads_ids: bool = False,
    ) -> Iterator[tuple[Block, Answer]]:
        """Yield batches of the queries, in order, each with its answer.

        `load` returns the checked queries of a slice, for which `request` has none. `query_bytes`
        is the size of one and its answer.
        """
        query_bytes += QUERY_BYTES + request.k * (
            NEIGHBOR_BYTES + 8 * request.terms.amounts.shape[1]
        )
        if request.collect != "nearest":
            # Only queries with ties touch their totals.
            query_bytes += 4 * request.terms.width
        n_batches = min(-(-n_queries * query_bytes // self.backend.batch_bytes), n_queries)
        title = f"Searching ({self.plan})" if self.verbose else ""
        with progress_bar(title, self.verbose, n_queries, "queries", stays=True) as advance:
            for run in even_slices(n_queries, n_batches) if n_queries else []:
                queries, bounds = load(run), None if request.bounds is None else request.bounds[run]
                asked = request._replace(queries=queries.rows, bounds=bounds)
                yield queries, self._answer_batch(Task(queries, asked, finish, reads_ids), advance)

    def _answer_batch(self, task: Task, advance: Callable[[float], object]) -> Answer:
        left = n_queries = task.queries.rows.shape[0]

        def report(share: float) -> None:
            nonlocal left
            advance(count := min(share * n_queries, left))
            left -= count

        job = Job(self.source, task.request, self.n_jobs, report)
        if n_tasks := min(self.backend.count_replicas(job), n_queries):
            tasks = [task.take(run).answer for run in even_slices(n_queries, n_tasks)]
            answer = join_answers(self.backend.replicate(job, tasks))
        else:
            answer = task.run(job, self.backend)
        report(1)
        return answer
