"""Answer queries from a model of which each task holds one partition.

These are the two rounds of `mapreduce.rounds`, with a shuffle before each step.

1. `homes` gives each query a partition.
2. `search_home` answers the queries that no other partition could improve, which are nearly all
   where boxes prune. The rest stay open, and visit each partition within their bound.
3. `search_away` returns the improvements that such visitors find.
4. `settle` takes all that was found for any set of open queries, and answers them.

Queries are known by their ids, which must be distinct. Each partition has a token. An open query
owes those of the partitions that it is sent to, and `settle` proves that just those were paid.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Answer, join_answers
from mrknn.errors import CoverageError
from mrknn.mapreduce.hits import Hits, absorb
from mrknn.mapreduce.job import Job
from mrknn.mapreduce.request import Request
from mrknn.mapreduce.rounds import find_homes, find_others
from mrknn.prediction.batches import Answerer
from mrknn.search import Workers
from mrknn.search.topk.lists import NO_ROW
from mrknn.sources.base import Block, Source, as_array

QueryIds = NDArray[np.int64]


class Visitors(NamedTuple):
    """Queries on their way to a partition that is not their home."""

    queries: Block
    bounds: NDArray[np.float64]


class Found(NamedTuple):
    """One partition's search for some open queries. `hits` are of those that are `filled`."""

    ids: QueryIds
    tokens: NDArray[np.int64]
    filled: NDArray[np.bool_]
    hits: Hits


class Answered(NamedTuple):
    """The answer to some queries."""

    ids: QueryIds
    answer: Answer


def _token(partition: int) -> int:
    return int.from_bytes(hashlib.sha256(b"%d" % partition).digest()[:5]) + 1


def _ids(queries: Block) -> QueryIds:
    return as_array(queries.ids, queries.rows.shape[0])


class Router(NamedTuple):
    """The steps of one question. `source` is asked only for the partition that a step names."""

    source: Source
    answerer: Answerer
    n_jobs: int = 1

    def _job(self, queries: Block, bounds: NDArray[np.float64] | None = None) -> Job:
        question = self.answerer.questions[0]
        assert self.source.blank is not None
        request = Request(queries.rows, question.k, self.source.blank, "nearest", bounds)
        if question.ties == "share":
            request = request._replace(collect="ties")
        return Job(self.source, request, self.n_jobs)

    def _search(self, job: Job, partition: int, workers: Workers) -> Hits:
        return job.map(partition, workers=workers).whole(job.request.collect != "nearest")

    def _answer(self, ids: QueryIds, hits: Hits) -> Answered:
        queries = Block(np.empty((len(ids), 0)), ids)
        return Answered(ids, self.answerer.finish(queries, hits, self.n_jobs))

    def homes(self, queries: Block) -> Iterator[tuple[int, Block]]:
        """Yield the queries that start in each partition."""
        with Workers(self.n_jobs) as workers:
            homes = find_homes(self._job(queries), workers)
        return ((partition, queries.take(group)) for partition, group in homes.items())

    def search_home(
        self, partition: int, queries: Block
    ) -> tuple[Answered | None, Found | None, dict[int, Visitors]]:
        """Return the queries that are done, those that are open, and their visits by partition."""
        job, ids = self._job(queries), _ids(queries)
        with Workers(self.n_jobs) as workers:
            hits = self._search(job, partition, workers)
            bounds = np.ascontiguousarray(hits.lists.distances[:, -1])
            visits, _ = find_others(job, {partition: np.arange(len(ids))}, bounds, workers)
        owed = np.zeros(len(ids), np.int64)
        for other, group in visits.items():
            owed[group] -= _token(other)
        done, open_ = np.flatnonzero(owed == 0), np.flatnonzero(owed)
        found = Found(ids[open_], owed[open_], owed[open_] < 0, hits.take(open_).compact())
        return (
            self._answer(ids[done], hits.take(done)) if len(done) else None,
            found if len(open_) else None,
            {other: Visitors(queries.take(own), bounds[own]) for other, own in visits.items()},
        )

    def search_away(self, partition: int, visitors: Visitors) -> Found:
        """Search a partition from the visitors' bounds."""
        with Workers(self.n_jobs) as workers:
            hits = self._search(self._job(*visitors), partition, workers)
        ids, filled = _ids(visitors.queries), hits.lists.ids[:, 0] != NO_ROW
        tokens = np.full(len(ids), _token(partition))
        return Found(ids, tokens, filled, hits.take(np.flatnonzero(filled)).compact())

    def settle(self, ids: QueryIds, found: Iterable[Found]) -> Answered:
        """Answer the open queries of some rising `ids`, given all that was found in any order."""
        question, like = self.answerer.questions[0], self.source.blank
        assert like is not None
        hits = Hits.empty(len(ids), question.k, like, question.ties == "share")
        owed, n_homes = np.zeros((2, len(ids)), np.int64)
        with Workers(self.n_jobs) as workers:
            for part in found:
                places = ids.searchsorted(part.ids)
                if (places == len(ids)).any() or (ids[places] != part.ids).any():
                    raise CoverageError("Neighbours came for a query that was not waiting for any.")
                owed[places] += part.tokens
                n_homes[places] += part.tokens < 0
                if part.filled.any():
                    absorb(hits, places[part.filled], part.hits, False, workers)
        if owed.any() or (n_homes != 1).any():
            raise CoverageError(
                "A partition within some query's bound was skipped, or searched twice."
            )
        return self._answer(ids, hits)


def in_order(parts: Sequence[Answered], ids: range) -> Answer:
    """Return the answer to a run of queries, having proved that each was answered once."""
    answered = np.concatenate([np.empty(0, np.int64), *(part.ids for part in parts)])
    order = answered.argsort()
    if not np.array_equal(answered[order], np.arange(ids.start, ids.stop)):
        raise CoverageError("Some query was not answered, or was answered twice.")
    return [part[order] for part in join_answers([part.answer for part in parts])]
