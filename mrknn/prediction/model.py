"""A fitted model: what the estimators and the command both are, underneath."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends import Backend
from mrknn.backends.engine import Batch, Engine
from mrknn.prediction.accuracy import AccuracyCounter
from mrknn.prediction.batches import for_weighing, join
from mrknn.prediction.leave_one_out import deal, search_left_out
from mrknn.prediction.targets import Question
from mrknn.prediction.weights import Weights
from mrknn.search import Method, Rows, Workers
from mrknn.sources import ArraySource, Source
from mrknn.sources.mapped import MappedSource, is_large_map


class Runtime(NamedTuple):
    """Where and how work runs. None of it changes a result."""

    backend: Backend
    n_jobs: int | None = None
    verbose: bool = False
    n_partitions: int | None = None


@dataclass(frozen=True)
class Model:
    """Indexed training rows and their `Labels` or `Values`. It never changes once made.

    Queries are checked rows, or anything with their `shape` that slices into such rows. None means
    leave-one-out.
    """

    source: Source
    targets: Any = None
    encoder: Any = None

    @classmethod
    def fit(cls, rows: Rows, targets: Any, method: Method, runtime: Runtime) -> "Model":
        """Check the rows, and take a copy of them unless they are a large memory map."""
        n_partitions = runtime.n_partitions or runtime.backend.count_partitions(*rows.shape)
        is_mapped = is_large_map(rows) and not method.metric.is_precomputed
        holder = MappedSource if is_mapped else ArraySource
        with Workers(runtime.n_jobs) as workers:
            return cls(holder(rows, method, n_partitions, workers), targets)

    def checked(self, queries: Rows, n_jobs: int | None) -> Rows:
        """Return queries, or raise ValueError if they cannot be searched."""
        with Workers(n_jobs) as workers:
            self.source.method.check(queries, workers)
        return queries

    def count(self, queries: Rows | None) -> int:
        """Return the number of queries."""
        return self.source.n_rows if queries is None else queries.shape[0]

    def search(
        self, queries: Rows | None, question: Question, runtime: Runtime, in_any_order: bool = False
    ) -> Iterable[Batch]:
        """Return the queries' nearest rows, a batch at a time."""
        source, n_queries, k, name = self.source, self.count(queries), question.k, question.name
        if k + (queries is None) > source.n_rows:
            raise ValueError(
                f"Expected {name} {'<' if queries is None else '<='} n_samples_fit, but {name} = "
                f"{k}, n_samples_fit = {source.n_rows}, n_samples = {n_queries}"
            )
        engine = Engine(source, runtime.backend, runtime.n_jobs, runtime.verbose)
        if queries is None:
            return search_left_out(engine, k, in_any_order=in_any_order)
        if not hasattr(queries, "nnz"):
            return engine.search(queries.__getitem__, n_queries, k)
        if source.is_sparse or source.method.metric.is_precomputed:
            return engine.search(queries.__getitem__, n_queries, k, 16 * queries.nnz // n_queries)
        return engine.search(lambda run: queries[run].toarray(), n_queries, k)

    def answer(self, queries: Rows | None, question: Question, runtime: Runtime) -> list[Any]:
        """Return the targets' `answer` for all the queries."""
        n_queries, batches = self.count(queries), self.search(queries, question, runtime)
        return join(
            n_queries,
            for_weighing(n_queries, batches, [question.weights]),
            lambda batch: self.targets.answer(batch, question, queries is None, runtime.n_jobs),
        )

    def accuracies(
        self,
        queries: Rows | None,
        counter: AccuracyCounter | None,
        question: Question,
        weightings: Sequence[Weights],
        runtime: Runtime,
    ) -> NDArray[np.float64]:
        """Return shape (1 + n_parts, k, n_weightings): over all queries, then over each part.

        Without a `counter`, leave-one-out is scored against the labels, in the parts of `deal`.
        """
        in_any_order = counter is None and not any(map(callable, weightings))
        codes = self.targets.codes
        counter = counter or AccuracyCounter(codes, deal(codes[0]), are_left_out=True)
        batches = self.search(queries, question, runtime, in_any_order)
        return counter.accuracies(batches, self.targets.counters, weightings, runtime.n_jobs)
