"""The job that counts each split's rows, merges their statistics, and draws a sample."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise, starmap
from math import ceil, inf
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.backends.hadoop.stages import Host, Record, Shuffle
from mrknn.cli.cluster.site import Site
from mrknn.errors import CoverageError
from mrknn.mapreduce.failures import is_passing
from mrknn.sources.partitioning import count_sampled
from mrknn.tables.errors import TableError, listed, quoted
from mrknn.tables.read.files import File
from mrknn.tables.read.raw import as_text
from mrknn.tables.schema.keys import KEY_FIX, KeyChecker, hash_keys
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, Words
from mrknn.tables.schema.queries import QuerySurvey
from mrknn.tables.schema.statistics import MOST_VALUES, MOST_VALUES_IN_ALL, Statistics
from mrknn.tables.schema.survey import Survey
from mrknn.tables.splits import Split, UnsplittableError, open_split, read_split

# The sample is drawn before the rows are counted, for this many partitions from each split.
PARTITIONS_PER_SPLIT = 16
# Splits differ in their rows, so each offers this many times its share of the sample.
OFFERED_SHARES = 4
# A reducer merges about this many tables of a column's values, of up to 2 MB each.
REDUCER_TABLES = 256
# Test keys are dealt to buckets, in which repeats meet.
MOST_BUCKETS, REDUCER_BUCKETS = 1024, 4
TRAINING, TEST, FIRST_COLUMN = range(3)


def _taken(chunk: Chunk, rows: NDArray[np.intp]) -> Chunk:
    """Return the features of some rows."""
    texts = []
    for values, codes in chunk.texts:
        used, places = np.unique(codes[rows], return_inverse=True)
        texts.append(Words([values[code] for code in used.tolist()], places.astype(np.int32)))
    vectors = None if chunk.vectors is None else chunk.vectors[rows]
    return Chunk(chunk.numbers[:, rows], texts, None, None, str, vectors)


class Sample:
    """The rows whose random draws lie below a cutoff, which falls as they become too many."""

    def __init__(self, size: int) -> None:
        self._size, self._cutoff = size, inf
        self._parts: list[tuple[NDArray[np.float64], Chunk]] = []

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for _, chunk in self._parts]

    def add(self, draws: NDArray[np.float64], chunk: Chunk) -> None:
        held = np.concatenate([draws[draws < self._cutoff], *(own for own, _ in self._parts)])
        parts, self._parts = [*self._parts, (draws, chunk)], []
        if len(held) > 2 * self._size:
            self._cutoff = float(np.partition(held, self._size)[self._size])
        for own, part in parts:
            kept = np.flatnonzero(own < self._cutoff)
            if len(kept):
                is_same = part is not chunk and len(kept) == len(own)
                self._parts.append((own[kept], part if is_same else _taken(part, kept)))

    def merge(self, other: "Sample") -> None:
        self._cutoff = min(self._cutoff, other._cutoff)
        for part in other._parts:
            self.add(*part)


class Counted(NamedTuple):
    """A split, and the numbers of its rows in their table."""

    number: int
    pieces: Split
    rows: range

    def read(self, layout: Layout, is_test: bool = False) -> Iterator[Chunk]:
        """Yield the rows that were counted."""
        n_left = len(self.rows)
        for chunk in read_split(self.pieces, layout, is_test):
            if (n_left := n_left - chunk.n_rows) < 0:
                break
            yield chunk
        if n_left:
            names = listed([piece.file.name for piece in self.pieces], 2)
            raise TableError(f"{names} changed while it was being read.")


class Surveyed(NamedTuple):
    """A table's splits that have rows, its `Survey` or `QuerySurvey`, and a sample of it."""

    splits: list[Counted]
    survey: Any
    sample: list[Chunk]
    has_keys: bool


class _Summary(NamedTuple):
    survey: Any
    sample: Sample
    split_rows: list[int]
    has_keys: bool


def _by_bucket(keys: pa.Array, n_buckets: int) -> Iterator[tuple[int, pa.Array]]:
    buckets = (hash_keys(keys) >> np.uint64(32)).astype(np.int64) % n_buckets
    order = np.split(buckets.argsort(), np.bincount(buckets).cumsum()[:-1])
    return ((bucket, as_text(keys).take(own)) for bucket, own in enumerate(order) if len(own))


class _Surveyor(NamedTuple):
    """The groups are the two tables, then each numeric column, and then buckets of test keys."""

    layout: Layout
    with_sums: bool
    medians: Collection[int]
    n_splits: list[int]

    @property
    def first_bucket(self) -> int:
        return FIRST_COLUMN + len(self.layout.numeric)

    @property
    def n_buckets(self) -> int:
        return min(self.n_splits[TEST], MOST_BUCKETS)

    def _count_sampled(self, table: int) -> int:
        n_features = len(self.layout.features) + self.layout.n_vector_features
        return count_sampled(2**62, n_features, PARTITIONS_PER_SPLIT * self.n_splits[table])

    def _sampler(self, table: int, number: int) -> tuple[Sample, Callable[[Chunk], Chunk]]:
        n_rows, rng = self._count_sampled(table), np.random.default_rng(number)
        sample = Sample(min(ceil(OFFERED_SHARES * n_rows / self.n_splits[table]), n_rows))

        def offer(chunk: Chunk) -> Chunk:
            sample.add(rng.random(chunk.n_rows), chunk)
            return chunk

        return sample, offer

    def _map_training(self, number: int, split: Split) -> Iterator[Record]:
        survey, has_keys = Survey(self.layout, self.with_sums), False
        blank = partial(Statistics, len(survey.numbers), self.with_sums)
        survey.numbers[:] = [blank(at in self.medians) for at in range(len(survey.numbers))]
        sample, offer = self._sampler(TRAINING, number)
        for parser, chunks in open_split(split, self.layout):
            survey.add_file(map(offer, chunks))
            has_keys |= parser.key is not None
        survey.add_pending()
        for column in self.medians:
            yield Record("survey", FIRST_COLUMN + column, number, survey.numbers[column])
            survey.numbers[column] = blank(False)
        yield Record(
            "survey", TRAINING, number, _Summary(survey, sample, [survey.n_rows], has_keys)
        )

    def _map_test(self, number: int, split: Split) -> Iterator[Record]:
        survey, (sample, offer) = QuerySurvey([], self.layout), self._sampler(TEST, number)
        for parser, chunks in open_split(split, self.layout, is_test=True):
            survey.add_file(parser)
            for chunk in map(offer, chunks):
                survey.add(chunk)
                if parser.key is not None:
                    KeyChecker().add(chunk, parser.heading.title(parser.key))
                    for bucket, keys in _by_bucket(chunk.keys, self.n_buckets):
                        yield Record("survey", self.first_bucket + bucket, number, keys)
        yield Record("survey", TEST, number, _Summary(survey, sample, [survey.n_rows], False))

    def map(self, host: Host, item: tuple[int, int, Split]) -> Iterator[Record]:
        table, number, split = item
        try:
            yield from (self._map_test if table == TEST else self._map_training)(number, split)
        except (TableError, UnsplittableError) as error:
            if is_passing(error):
                raise
            yield Record("trouble", table, number, error)

    def reduce(self, host: Host, group: int, values: Iterator[Any]) -> Iterator[Record]:
        if group >= self.first_bucket:
            keys, counts = pc.value_counts(pa.chunked_array(values)).flatten()
            for key in keys.filter(pc.greater(counts, 1))[:1].to_pylist():
                error = TableError(f"Test rows share the id {quoted(key)}. {KEY_FIX}", "--no-id")
                yield Record("trouble", group, 0, error)
        elif group >= FIRST_COLUMN:
            statistics = next(values)
            for other in values:
                statistics.merge(other)
            yield Record("summary", group, 0, statistics.settled())
        else:
            first, sample = next(values), Sample(self._count_sampled(group))
            sample.merge(first.sample)
            for other in values:
                first.survey.merge(other.survey)
                sample.merge(other.sample)
                first.split_rows.extend(other.split_rows)
                first = first._replace(has_keys=first.has_keys or other.has_keys)
            yield Record("summary", group, 0, first._replace(sample=sample))


def _surveyed(splits: list[Split], summary: _Summary) -> Surveyed:
    if len(summary.split_rows) != len(splits):
        raise CoverageError(f"{len(summary.split_rows)} of {len(splits)} splits were read.")
    spans = starmap(range, pairwise(accumulate(summary.split_rows, initial=0)))
    filled = [(split, rows) for split, rows in zip(splits, spans, strict=True) if rows]
    if not filled:
        raise TableError(f"{splits[0][0].file.name} has no rows of data.")
    counted = [Counted(number, *pair) for number, pair in enumerate(filled)]
    return Surveyed(counted, summary.survey, summary.sample.chunks, summary.has_keys)


def survey_tables(
    site: Site,
    layout: Layout,
    training: Sequence[File],
    tests: Sequence[File],
    medians: Collection[int] = (),
) -> list[Surveyed]:
    """Survey each table that has files. Only some numeric columns need their `medians`."""
    while True:
        splits = [site.cut(training, is_training=True), site.cut(tests, is_training=False)]
        items = [(table, *pair) for table, own in enumerate(splits) for pair in enumerate(own)]
        with_sums = site.settings.scale == "standard"
        surveyor = _Surveyor(layout, with_sums, medians, list(map(len, splits)))
        n_tables = len(splits[TRAINING]) * min(len(medians), MOST_VALUES_IN_ALL // MOST_VALUES)
        n_reducers = min(ceil(n_tables / REDUCER_TABLES), len(medians))
        n_reducers = max(n_reducers, ceil(surveyor.n_buckets / REDUCER_BUCKETS), 1)
        shuffle = Shuffle("survey", surveyor.reduce, n_reducers)
        records = site.run("Reading", items, surveyor.map, [shuffle])
        troubles = [record.value for record in records if record.tag == "trouble"]
        # A piece that started inside quotes may have met any error, so those are not yet believed.
        if uncut := [error.args[0] for error in troubles if isinstance(error, UnsplittableError)]:
            site.whole.update(uncut)
        elif troubles:
            raise troubles[0]
        else:
            break
    found = {record.group: record.value for record in records}
    for column in medians:
        found[TRAINING].survey.numbers[column] = found[FIRST_COLUMN + column]
    if tests:
        found[TEST].survey.files = tests
    return [_surveyed(own, found[table]) for table, own in enumerate(splits) if own]
