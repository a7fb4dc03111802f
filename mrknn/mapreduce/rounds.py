"""Search a partitioned source in two rounds, so that the work does not multiply with partitions.

In the first, each query searches its home partition, whose k-th distance bounds the rest. In the
second, it searches the others from that bound, so they return only improvements. On the *route*
plan partitions are regions, home is the one around the query, and those that lie strictly beyond
the bound are skipped. On the *grid* plan they are runs of rows, and none is skipped.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.errors import CoverageError
from mrknn.jit.workers import even_slices
from mrknn.mapreduce.hits import Hits, absorb
from mrknn.mapreduce.job import Job
from mrknn.mapreduce.neighbors import Neighbors
from mrknn.mapreduce.request import Visits
from mrknn.search import Workers
from mrknn.search.rows.dense import as_queries
from mrknn.sources import Source


def name_plan(source: Source) -> str:
    """Return the name of the plan on which a source's partitions are searched."""
    if source.n_partitions == 1:
        return "replicate"
    return "grid" if source.partitioning is None else "route"


def find_homes(job: Job, workers: Workers) -> Visits:
    """Return the first round's visits."""
    source, n_queries = job.source, job.queries.shape[0]
    if source.partitioning is not None:
        groups = source.partitioning.homes(job.queries, workers)
    else:
        runs = even_slices(n_queries, source.n_partitions)
        groups = [np.arange(run.start, run.stop) for run in runs]
    return {partition: group for partition, group in enumerate(groups) if len(group)}


def _by_partition(queries: NDArray[Any], partitions: NDArray[Any], n_partitions: int) -> Visits:
    """Group pairs whose queries rise."""
    narrow = partitions.astype(np.uint16) if n_partitions <= 2**16 else partitions
    queries = queries[narrow.argsort(kind="stable")]
    ends = np.bincount(partitions, minlength=n_partitions).cumsum().tolist()
    spans = enumerate(zip([0, *ends], ends, strict=False))
    return {partition: queries[start:end] for partition, (start, end) in spans if start < end}


def find_others(job: Job, homes: Visits, bounds: Any, workers: Workers) -> tuple[Visits, int]:
    """Return the second round's visits, and how many (query, row) pairs the boxes rule out."""
    source, n_queries = job.source, job.queries.shape[0]
    home = np.full(n_queries, -1, np.int32)
    for partition, group in homes.items():
        home[group] = partition
    if source.partitioning is None:
        away = {other: np.flatnonzero(home != other) for other in range(source.n_partitions)}
        return {other: group for other, group in away.items() if len(group)}, 0
    queries, partitions = source.partitioning.within(
        source.method.metric, job.queries, bounds, workers
    )
    sizes, is_away = np.array([*source.sizes, 0]), partitions != home[queries]
    queries, partitions = queries[is_away], partitions[is_away]
    n_reached = int(sizes[home].sum()) + int(sizes[partitions].sum())
    visits = _by_partition(queries, partitions, source.n_partitions)
    return visits, n_queries * source.n_rows - n_reached


def search_in_rounds(job: Job, run: Callable[[Job], Neighbors]) -> Hits:
    """Return every query's neighbours, having proved that no partition was missed or repeated."""
    source, request = job.source, job.request
    has_ties, is_radius = request.collect != "nearest", request.collect == "radius"
    # Partitions that must be indexed for each visit are visited once.
    if source.n_partitions == 1 or not source.is_indexed:
        return job.check(run(job)).whole(has_ties)

    if not source.is_sparse:
        request = request._replace(queries=as_queries(request.queries))

    def run_round(visits: Visits, bounds: Any) -> Neighbors:
        part = job._replace(
            request=request._replace(visits=visits, bounds=bounds),
            progress=lambda share: job.progress(share / (1 if is_radius else 2)),
        )
        return part.check(run(part) if visits else part.map(0))

    with Workers(job.n_jobs) as workers:
        # A radius is a bound already.
        homes = {} if is_radius else find_homes(job, workers)
    first = run_round(homes, request.bounds)
    hits = first.whole(has_ties)
    bounds = request.bounds if is_radius else np.ascontiguousarray(hits.lists.distances[:, -1])
    with Workers(job.n_jobs) as workers:
        visits, n_beyond = find_others(job, homes, bounds, workers)
    second = run_round(visits, bounds)
    if first.n_pairs + second.n_pairs + n_beyond != job.queries.shape[0] * source.n_rows:
        raise CoverageError("A partition within some query's bound was skipped, or searched twice.")
    if not len(second.numbers):
        return hits
    hits = hits.owned()
    with Workers(job.n_jobs) as workers:
        absorb(hits, second.numbers, second.hits, is_radius, workers)
    return hits
