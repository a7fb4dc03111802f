"""A fitted model: what the estimators and the command both are, underneath."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends import Backend
from mrknn.backends.engine import Answer, Engine
from mrknn.mapreduce.hits import NO_TIES
from mrknn.mapreduce.request import Request
from mrknn.prediction.accuracy import AccuracyCounter
from mrknn.prediction.batches import Answerer, Batch, Places, join, places_of
from mrknn.prediction.leave_one_out import as_self_join, deal, in_any_order
from mrknn.prediction.question import TIES, Question
from mrknn.prediction.weights import Weights
from mrknn.search import Method, Rows, Workers
from mrknn.search.topk.lists import Lists
from mrknn.search.topk.ties import COUNTS
from mrknn.sources import ArraySource, Block, Source
from mrknn.sources.base import run_between
from mrknn.sources.mapped import hold_map, is_large_map

MOST_JOINED_BYTES = 2**28


class Runtime(NamedTuple):
    """Where and how work runs. None of it changes a result."""

    backend: Backend
    n_jobs: int | None = None
    verbose: bool = False
    n_partitions: int | None = None


@dataclass(frozen=True)
class Model:
    """Indexed training rows and what they are known to be. It never changes once made.

    Queries are checked rows, or anything with their `shape` that slices into such rows. None means
    leave-one-out.

    Attributes
    ----------
    source : Source
    targets : Labels, Values or None
    encoder : Encoder or None
        What turns a table into rows.
    idle : Block or None
        The rows of weight 0, which are never neighbours, and so are not in the source.
    """

    source: Source
    targets: Any = None
    encoder: Any = None
    idle: Block | None = None

    @classmethod
    def fit(cls, rows: Rows, targets: Any, method: Method, runtime: Runtime) -> "Model":
        """Check the rows, and take a copy of them: on disk, if they are a large memory map."""
        whole, idle, voters = Block(rows, 0, targets and targets.terms()), None, None
        # A sparse value takes as much room as two dense ones.
        width = 2 * rows.nnz // rows.shape[0] + 1 if hasattr(rows, "nnz") else rows.shape[1]
        n_partitions = runtime.n_partitions or runtime.backend.count_partitions(
            rows.shape[0], width
        )
        is_mapped = is_large_map(rows) and not method.metric.is_precomputed
        with Workers(runtime.n_jobs) as workers:
            if targets and (weights := targets.sample_weight) is not None and not weights.all():
                if method.metric.is_precomputed:
                    raise ValueError(
                        "Precomputed distances cannot have a sample weight of 0. Drop those rows "
                        "and their columns."
                    )
                idle, voters = whole.take(np.flatnonzero(weights == 0)), np.flatnonzero(weights)
                method.check(idle.rows, workers)
            if is_mapped:
                return cls(
                    hold_map(whole, voters, method, n_partitions, workers), targets, idle=idle
                )
            whole = whole if voters is None else whole.take(voters)
            return cls(ArraySource(whole, method, n_partitions, workers), targets, idle=idle)

    @property
    def n_rows(self) -> int:
        """The number of training rows."""
        return self.source.n_rows + (0 if self.idle is None else self.idle.rows.shape[0])

    def training(self, run: slice = slice(None)) -> Block:
        """Return a run of the training rows, with their terms."""
        start, stop, _ = run.indices(self.n_rows)
        blocks = self.source.between(start, stop)
        if self.idle is not None:
            blocks.append(self.idle.take(run_between(self.idle.ids, self.n_rows, start, stop)))
        return Block.joined(blocks)._replace(ids=start)

    def whole_targets(self) -> Any:
        """Return the targets with every row's, which a stored model leaves on disk."""
        if self.targets is None or self.targets.is_held:
            return self.targets
        blocks = [
            block._replace(rows=np.empty((block.rows.shape[0], 0))) for block in self._blocks()
        ]
        return self.targets.holding(Block.joined(blocks).terms)

    def _blocks(self) -> list[Block]:
        return self.source.between(0, self.n_rows) + ([self.idle] if self.idle else [])

    def whole_rows(self) -> Rows:
        """Return all the training rows: in a temporary file, if they are many and on disk."""
        source = self.source
        if (
            isinstance(source, ArraySource)
            or source.is_sparse
            or source.n_bytes <= MOST_JOINED_BYTES
        ):
            return self.training().rows
        blocks, shape = self._blocks(), (self.n_rows, source.n_features)
        with TemporaryFile() as file:
            rows = np.memmap(
                file, np.result_type(*{block.rows.dtype for block in blocks}), "w+", shape=shape
            )
        for block in blocks:
            rows[places_of(block)] = block.rows
        return np.asarray(rows)

    def checked(self, queries: Rows, n_jobs: int | None) -> Rows:
        """Return queries, or raise ValueError if they cannot be searched."""
        with Workers(n_jobs) as workers:
            self.source.method.check(queries, workers)
        return queries

    def count(self, queries: Rows | None) -> int:
        """Return the number of queries."""
        return self.n_rows if queries is None else queries.shape[0]

    def loader(self, queries: Rows | None) -> tuple[Callable[[slice], Block], int]:
        """Return what loads a run of the queries, and the size of one."""
        source = self.source
        if queries is None:
            return self.training, source.row_bytes
        if not hasattr(queries, "nnz"):
            return lambda run: Block(queries[run], run.start), 8 * source.n_features
        if source.is_sparse or source.method.metric.is_precomputed:
            return lambda run: Block(queries[run], run.start), 16 * queries.nnz // queries.shape[0]
        return lambda run: Block(queries[run].toarray(), run.start), 8 * source.n_features

    def batches(
        self,
        queries: Rows | None,
        question: Question,
        answerer: Answerer,
        runtime: Runtime,
        is_ordered: bool = True,
    ) -> Iterable[tuple[Places, Answer]]:
        """Search for `question.k` neighbours, and return the answer to each batch of queries."""
        source, n_queries, k, name = self.source, self.count(queries), question.k, question.name
        if k + (queries is None) > source.n_rows:
            raise ValueError(
                f"Expected {name} {'<' if queries is None else '<='} n_samples_fit, but {name} = "
                f"{k}, n_samples_fit = {source.n_rows}, n_samples = {n_queries}"
            )
        if question.ties not in TIES:
            raise ValueError(f"The 'ties' parameter must be one of {TIES}. Got {question.ties!r}.")
        request, (load, n_bytes) = Request(None, k + (queries is None)), self.loader(queries)
        if queries is None:
            idle_ids: Any = () if self.idle is None else self.idle.ids
            answerer = answerer._replace(method=source.method, idle_ids=idle_ids)
            load = load if is_ordered else in_any_order(load, n_queries)
        if answerer.questions or answerer.keeps:
            collect: Any = "ties" if question.ties == "share" else "nearest"
            leeway = answerer.leeway(terms := source.blank or COUNTS)
            request = Request(None, request.k, terms, collect, leeway=leeway, n_rows=source.n_rows)
            n_bytes += sum(answerer.rule.count_bytes(asked) for asked in answerer.questions)
        # A shared vote depends only on what was left out, not on which of its copies.
        reads_ids = queries is None and (
            answerer.lists or answerer.keeps or question.ties == "first"
        )
        engine = Engine(source, runtime.backend, runtime.n_jobs, runtime.verbose)
        if queries is None and self.idle is None:
            engine = as_self_join(engine, request.k)
        answers = engine.answer(load, n_queries, request, answerer.finish, n_bytes, reads_ids)
        return ((places_of(block), answer) for block, answer in answers)

    def neighbors(self, queries: Rows | None, question: Question, runtime: Runtime) -> Lists:
        """Return each query's nearest rows."""
        batches = self.batches(queries, question, Answerer(lists=True), runtime)
        return Lists(*join(self.count(queries), batches))

    def search(self, queries: Rows | None, question: Question, runtime: Runtime) -> Batch:
        """Return neighbours from which `answer_found` can answer any K up to `question.k`."""
        batches = self.batches(queries, question, Answerer(keeps=True), runtime)
        own = self.whole_targets().terms() if queries is None else None
        return Batch(join(self.count(queries), batches)[0], own)

    def answer_found(self, batch: Batch, question: Question, runtime: Runtime) -> Answer:
        """Return what `answer` would, from neighbours that were kept."""
        hits = batch.hits if question.ties == "share" else batch.hits._replace(ties=NO_TIES)
        return self.targets.rule.answer(hits, question, batch.own, runtime.n_jobs)

    def _answers(
        self,
        queries: Rows | None,
        questions: Sequence[Question],
        runtime: Runtime,
        is_ordered: bool,
    ) -> Iterable[tuple[Places, Answer]]:
        if not any(callable(question.weights) for question in questions):
            answerer = Answerer(self.targets.rule, questions)
            return self.batches(queries, questions[0], answerer, runtime, is_ordered)
        # A function may look across queries, so it is given them all at once.
        batch = self.search(queries, questions[0], runtime)
        parts = [part for asked in questions for part in self.answer_found(batch, asked, runtime)]
        return [(slice(None), parts)]

    def answer(self, queries: Rows | None, question: Question, runtime: Runtime) -> Answer:
        """Return a regressor's means, or the winners and the shares of each output in turn."""
        return join(self.count(queries), self._answers(queries, [question], runtime, True))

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
        if counter is None:
            codes = self.whole_targets().codes
            counter = AccuracyCounter(codes, deal(codes[0]))
        questions = [question._replace(weights=weights) for weights in weightings]
        is_ordered = counter.sample_weight is not None
        return counter.accuracies(self._answers(queries, questions, runtime, is_ordered))
