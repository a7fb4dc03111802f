"""Find every row within a radius.

A search lists each query's nearest k rows inside, and counts the rest. So a first pass, with a k
that suits most queries, gives the size of the whole result before it is built. Queries that had
more are then searched again, together with others of about their size.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Answer, Engine
from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.jit.workers import even_slices
from mrknn.mapreduce.hits import Hits
from mrknn.mapreduce.request import Request
from mrknn.prediction.model import Model, Runtime
from mrknn.search import Rows, Workers
from mrknn.search.topk.lists import NO_ROW, Lists
from mrknn.sources.arrays import spread_sample
from mrknn.sources.base import Block, as_array

# Up to this many queries are not sampled: they share some slots, and each has at most a number.
FEW_QUERIES = 2048
SHARED_SLOTS, MOST_SLOTS = 2**17, 1024
SAMPLE_QUERIES = 128
# Searching for a query again costs as much as this many slots for each feature, up to a number.
FEATURE_SLOTS, MOST_COSTLY_FEATURES = 40, 64
# Lists in one pass differ in length by at most this factor.
GROUP_GROWTH = 4
# A distance and an id, which are held twice while the result is put together.
PAIR_BYTES = 24
MEMORY_SHARE = 0.75
# A sample alone refuses a result that it shows to be this many times too large.
SURE_EXCESS = 4
CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# A smaller result is built without asking how much memory there is.
FEW_PAIRS = 2**22
COPY_NS = 2


class Graph(NamedTuple):
    """Query q's neighbours are those from `starts[q]` to `starts[q + 1]`, in order."""

    distances: NDArray[np.float64]
    ids: NDArray[np.integer]
    starts: NDArray[np.int64]

    @classmethod
    def empty(cls, sizes: NDArray[np.int64], n_rows: int) -> "Graph":
        """Return room for lists of some sizes."""
        starts = np.append(0, sizes.cumsum())
        id_type = np.int32 if n_rows < 2**31 else np.int64
        return cls(np.empty(starts[-1]), np.empty(starts[-1], id_type), starts)


def count_memory() -> float:
    """Return the bytes of memory that the machine has, or the container if that has fewer."""
    limits = [np.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _fits(n_pairs: float) -> bool:
    return n_pairs <= FEW_PAIRS or n_pairs * PAIR_BYTES <= count_memory() * MEMORY_SHARE


def _too_large(n_pairs: float, qualifier: str = "") -> MemoryError:
    return MemoryError(
        f"The radius takes in {qualifier}{n_pairs:,.0f} neighbours, which need "
        f"{n_pairs * PAIR_BYTES / 1e9:,.1f} GB of the {count_memory() / 1e9:,.1f} GB of memory. "
        "Use a smaller radius, or pass fewer queries at a time."
    )


@kernel
def _count_listed(ids: NDArray[np.int64], own_ids: NDArray[np.int64], sizes: NDArray[Any]) -> None:
    for query in range(len(ids)):
        size = 0
        for slot in range(ids.shape[1]):
            size += (ids[query, slot] != NO_ROW) & (ids[query, slot] != own_ids[query])
        sizes[query] = size


@kernel
def _copy_lists(
    source: Graph, own_ids: NDArray[np.int64], target: Graph, numbers: NDArray[np.int64]
) -> None:
    """Fill the target's lists that have some `numbers` from the source's, less their own rows."""
    for query in range(len(numbers)):
        at, own, number = np.uint64(source.starts[query]), own_ids[query], numbers[query]
        if source.starts[query] == source.starts[query + 1]:
            continue
        for place in range(np.uint64(target.starts[number]), np.uint64(target.starts[number + 1])):
            at += np.uint64(source.ids[at] == own)
            target.distances[place], target.ids[place] = source.distances[at], source.ids[at]
            at += np.uint64(1)


def _copy(source: Graph, own_ids: Any, target: Graph, numbers: Any, workers: Workers) -> None:
    distances, ids, starts, own_ids, numbers = map(frozen, (*source, own_ids, numbers))
    workers.map(
        lambda run: _copy_lists(
            Graph(distances, ids, starts[run.start :]), own_ids[run], target, numbers[run]
        ),
        workers.split(len(numbers), COPY_NS * (1 + len(ids) / len(numbers))),
    )


def _finish(queries: Block, hits: Hits, n_jobs: int | None) -> Answer:
    """Return each query's list, and how many more rows are inside."""
    slots, totals = hits.ties
    n_left = np.zeros(len(slots), np.int64)
    n_left[slots >= 0] = totals[slots[slots >= 0], 0]
    return [*hits.lists, n_left]


class _Queries(NamedTuple):
    """What loads a run of some queries, the size of one, and their radii."""

    load: Callable[[slice], Block]
    n_bytes: int
    radii: NDArray[np.float64]

    def narrowed(self, block: Block) -> "_Queries":
        """Return those of all the queries that a block holds."""
        return _Queries(block.take, self.n_bytes, self.radii[block.ids])

    def search(self, engine: Engine, k: int) -> Iterator[tuple[Block, Answer]]:
        request = Request(None, min(k, engine.source.n_rows), collect="radius", bounds=self.radii)
        return engine.answer(self.load, len(self.radii), request, _finish, self.n_bytes)


def _count_sample(queries: _Queries, engine: Engine) -> NDArray[np.int64]:
    """Return how many rows are inside for each of a sample of the queries."""
    n_queries, parts = len(queries.radii), []
    drawn = spread_sample(n_queries, SAMPLE_QUERIES)
    n_runs = n_queries * queries.n_bytes // engine.backend.batch_bytes + 1
    for run in even_slices(n_queries, n_runs):
        if len(own := drawn[(run.start <= drawn) & (drawn < run.stop)]):
            parts.append(queries.load(run).take(own - run.start))
    answers = queries.narrowed(Block.joined(parts)).search(engine, 1)
    return np.concatenate([(ids[:, 0] != NO_ROW) + n_left for _, (_, ids, n_left) in answers])


def _choose_k(queries: _Queries, engine: Engine) -> int:
    """Return the length of list that costs least, or refuse a result that is far too large."""
    if (n_queries := len(queries.radii)) <= FEW_QUERIES:
        return min(SHARED_SLOTS // n_queries, MOST_SLOTS)
    counts = np.sort(_count_sample(queries, engine))
    # The largest counts may be flukes.
    typical = np.minimum(counts, counts[len(counts) * 7 // 8]).mean()
    if not _fits(typical * n_queries / SURE_EXCESS):
        raise _too_large(counts.mean() * n_queries, "about ")
    again = FEATURE_SLOTS * min(engine.source.n_features, MOST_COSTLY_FEATURES) + counts
    costs = counts + ((counts > counts[:, None]) * again).mean(axis=1)
    return int(counts[costs.argmin()] * 9 // 8 + 2)


def _compact(lists: Lists, own_ids: Any, is_whole: Any, n_rows: int, workers: Workers) -> Graph:
    """Return the lists that are whole, less their own rows. The others are left empty."""
    (n_queries, k), ids, own_ids = lists.ids.shape, frozen(lists.ids), frozen(own_ids)
    sizes = np.empty(n_queries, np.int64)
    runs = workers.split(n_queries, k)
    workers.map(lambda run: _count_listed(ids[run], own_ids[run], sizes[run]), runs)
    graph = Graph.empty(sizes * is_whole, n_rows)
    padded = Graph(lists.distances.ravel(), ids.ravel(), np.arange(n_queries + 1) * k)
    _copy(padded, own_ids, graph, np.arange(n_queries), workers)
    return graph


def _join(parts: list[tuple[Any, Graph]], n_queries: int, n_rows: int, workers: Workers) -> Graph:
    """Return every query's list, given parts with their queries' numbers, which are used up."""
    if len(parts) == 1:
        return parts[0][1]
    sizes = np.zeros(n_queries, np.int64)
    for numbers, part in parts:
        sizes[numbers] += np.diff(part.starts)
    graph = Graph.empty(sizes, n_rows)
    while parts:
        numbers, part = parts.pop()
        _copy(part, np.full(len(numbers), -1), graph, numbers, workers)
    return graph


def find_within(model: Model, rows: Rows | None, radius: Any, runtime: Runtime) -> Graph:
    """Return the training rows within a radius of each query, or within each query's own.

    `rows` are checked queries. None means each training row, which is then not its own neighbour.
    Raises MemoryError if the result is too large.
    """
    n_queries, n_rows = model.count(rows), model.n_rows
    queries = _Queries(*model.loader(rows), np.full(n_queries, radius, np.float64))
    engine = Engine(model.source, runtime.backend, runtime.n_jobs, runtime.verbose)
    parts: list[tuple[Any, Graph]] = []

    def keep(block: Block, answer: Answer) -> int:
        """Keep the lists that are whole, and count their rows."""
        numbers = as_array(block.ids, len(answer[2]))
        own_ids = numbers if rows is None else np.full(len(numbers), -1)
        with Workers(runtime.n_jobs) as workers:
            part = _compact(Lists(*answer[:2]), own_ids, answer[2] == 0, n_rows, workers)
        parts.append((numbers, part))
        return len(part.ids)

    k, n_pairs, crowded, counts = _choose_k(queries, engine._replace(verbose=False)), 0, [], []
    for block, answer in queries.search(engine, k):
        more = np.flatnonzero(answer[2])
        counts.append(k + answer[2][more])
        n_pairs += keep(block, answer) + int(counts[-1].sum()) - len(more) * (rows is None)
        crowded += [block.take(more)] if len(more) else []
        if not _fits(n_pairs):
            parts.clear()
            crowded.clear()
    if not _fits(n_pairs):
        raise _too_large(n_pairs)
    if crowded:
        left, sizes = Block.joined(crowded), np.concatenate(counts)
        groups = (np.log(sizes.max() / sizes) / np.log(GROUP_GROWTH)).astype(np.int64)
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            longest = int(sizes[members].max())
            for block, answer in queries.narrowed(left.take(members)).search(engine, longest):
                keep(block, answer)
    with Workers(runtime.n_jobs) as workers:
        return _join(parts, n_queries, n_rows, workers)
