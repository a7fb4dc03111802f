"""The answers to batches of queries: how a task makes one, and how they are put together."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Answer, join_answers
from mrknn.mapreduce.hits import Hits
from mrknn.prediction.leave_one_out import without_own
from mrknn.prediction.question import Question
from mrknn.search import Method
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.ties import NO_LEEWAY, Leeway
from mrknn.search.topk.totals import Terms
from mrknn.sources import Block

# Which of the queries a batch holds.
Places = slice | NDArray[np.int64]


class Batch(NamedTuple):
    """Neighbours kept for a later vote. In leave-one-out, `own` are their queries' terms."""

    hits: Hits
    own: Terms | None = None

    @property
    def lists(self) -> Lists:
        return self.hits.lists

    def take(self, queries: NDArray[np.integer]) -> "Batch":
        """Return some queries' neighbours."""
        return Batch(self.hits.take(queries), self.own and self.own.take(queries))


class Answerer(NamedTuple):
    """What a task does with the neighbours that it finds.

    The answer is the `rule`'s to each question, followed by the distances and ids if `lists`, and
    by the neighbours whole if `keeps`. In leave-one-out, `method` is how they were searched for.
    """

    rule: Any = None
    questions: Sequence[Question] = ()
    lists: bool = False
    keeps: bool = False
    method: Method | None = None
    idle_ids: Sequence[int] | NDArray[np.int64] = ()

    def leeway(self, terms: Terms) -> Leeway:
        """Return what no answer would notice about a query's neighbours."""
        if self.lists or self.keeps:
            return NO_LEEWAY
        allowed = [self.rule.leeway(asked, terms) for asked in self.questions]
        dissent, ignores_order = map(min, zip(*allowed, strict=True))
        # Order says which rows a smaller K takes, and which one leave-one-out may drop.
        takes_all = self.method is None and len({asked.k for asked in self.questions}) == 1
        return Leeway(dissent, ignores_order and takes_all)

    def finish(self, queries: Block, hits: Hits, n_jobs: int | None) -> Answer:
        if self.method is not None:
            hits = without_own(queries, hits, self.method, self.idle_ids)
        answers = (self.rule.answer(hits, asked, queries.terms, n_jobs) for asked in self.questions)
        parts = [part for answer in answers for part in answer]
        return parts + list(hits.lists) * self.lists + [hits] * self.keeps


def places_of(queries: Block) -> Places:
    """Return which of all the queries some are."""
    ids = queries.ids
    return ids if isinstance(ids, np.ndarray) else slice(ids, ids + queries.rows.shape[0])


def join(n_queries: int, batches: Iterable[tuple[Places, Answer]]) -> Answer:
    """Join the answers to batches that come in order."""
    results: Answer = []
    kept: list[Answer] = []
    for places, parts in batches:
        if isinstance(parts[-1], Hits):
            kept.append([part.compact() if isinstance(part, Hits) else part for part in parts])
        elif len(parts[0]) == n_queries:
            results = parts
        else:
            results = results or [np.empty((n_queries, *a.shape[1:]), a.dtype) for a in parts]
            for result, part in zip(results, parts, strict=True):
                result[places] = part
            # Let this answer go before the next is found.
            del parts, part
    return join_answers(kept) if kept else results
