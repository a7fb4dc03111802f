"""Answers that also say which rows gave them."""

from mrknn.backends.engine import Answer
from mrknn.mapreduce.hits import Hits
from mrknn.prediction.batches import Answerer
from mrknn.search.topk.ties import NO_LEEWAY, Leeway
from mrknn.search.topk.totals import Terms
from mrknn.sources import Block


class Lister(Answerer):
    """Ends each answer with the neighbours' distances, ids, and first class number or value."""

    def leeway(self, terms: Terms) -> Leeway:
        return NO_LEEWAY

    def finish(self, queries: Block, hits: Hits, n_jobs: int | None) -> Answer:
        codes, amounts = hits.terms[:2]
        # With sample weights, the plain value comes last.
        known = codes[:, 0] if codes.shape[1] else amounts[:, -1]
        listed = [*hits.lists, known.reshape(hits.lists.ids.shape)]
        return super().finish(queries, hits, n_jobs) + listed
