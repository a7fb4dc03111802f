"""Time fit + predict beside every peer: on the two suites of --data, or on generated data."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.chart import draw_chart
from benchmarks.peers import POWERS, Contender, K, load_peers, mrknn
from benchmarks.timing import (
    Report,
    describe_machine,
    figure,
    parse_options,
    seconds_of,
    take_turns,
)
from benchmarks.workloads import FIRST, GENERATED, SECOND, Workload, load
from mrknn import MRKNNClassifier
from tests import reference

# A peer is skipped if a trial puts it this many times behind the best, and over this many seconds:
# shorter trials are too noisy to trust. Each trial has a share of the queries, and a doubt: only a
# peer that it puts that many times further behind still is spared the next.
TRIALS = (0.002, 5), (0.02, 1)
HOPELESS_RATIO = 3
HOPELESS_SECONDS = 1
CHECKED_QUERIES = 20
# Each suite's workloads, and its targets over the fastest peer: for every one, and for their mean.
SUITES: dict[str, tuple[Iterable[str], float, float]] = {
    "first": (FIRST, 2, 4),
    "second": (SECOND, 2.5, 3.5),
    "generated": (GENERATED, 1.5, 3),
}
OTHER_METRICS_SUITE = ("airline", "glosses", "fashion_mnist"), 4, 4


def _prepare(
    contender: Contender, workload: Workload, hopeless: float
) -> tuple[Callable[[], Any], float]:
    """Warm a contender up. Return its whole job, and an estimate of that job's seconds."""
    rows, queries = (np.asarray(a, contender.dtype) for a in (workload.rows, workload.queries))
    contender.fit(rows[:2000], workload.labels[:2000])(queries[:50])
    fitted = []
    estimate = fit_seconds = seconds_of(lambda: fitted.append(contender.fit(rows, workload.labels)))
    for share, doubt in TRIALS:
        trial = np.ascontiguousarray(queries[:: round(1 / share)])
        estimate = fit_seconds + seconds_of(partial(fitted[0], trial)) * len(queries) / len(trial)
        if estimate > doubt * hopeless:
            break
    return lambda: contender.fit(rows, workload.labels)(queries), estimate


def race(
    workload: Workload, ours: Mapping[str, Contender], peers: Mapping[str, Contender]
) -> dict[str, float]:
    """Return the seconds of our contenders, scikit-learn, and the peers that have a chance."""
    prepared, hopeless = {}, np.inf
    for name, peer in {**peers, **ours}.items():
        if workload.rows.shape[1] <= peer.most_features:
            prepared[name] = _prepare(peer, workload, hopeless)
            if name in peers:
                hopeless = max(min(HOPELESS_RATIO * prepared[name][1], hopeless), HOPELESS_SECONDS)
    return take_turns(
        {
            name: job
            for name, (job, estimate) in prepared.items()
            if estimate < hopeless or name in ("mrknn", "scikit-learn")
        }
    )


def check_exact(workload: Workload, metric: str) -> None:
    """Search for every query, and compare some of the answers with the reference's."""
    rows, labels, queries = workload
    found = MRKNNClassifier(K, metric=metric).fit(rows, labels).kneighbors(queries)
    sample = slice(None, None, len(queries) // CHECKED_QUERIES)
    expected = reference.neighbors(rows, queries[sample], K, metric)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours[sample], theirs)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds arrays/")
    parser.add_argument("--suite", nargs="+", choices=SUITES, help="default: both with --data")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--metric", choices=POWERS, default="euclidean")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER")
    parser.add_argument("--queries", type=int, metavar="N", help="ask only the first N")
    parser.add_argument("--chart", type=Path, help="where to save a chart of the speed-ups")
    return parse_options(parser)


def _suites(options: argparse.Namespace) -> dict[str, tuple[Iterable[str], float, float]]:
    if options.only:
        return {"chosen": (options.only, 1, 1)}
    if options.data and not options.suite and options.metric != "euclidean":
        return {options.metric: OTHER_METRICS_SUITE}
    names = options.suite or (["first", "second"] if options.data else ["generated"])
    return {name: SUITES[name] for name in names}


def _means(speedups: Iterable[Sequence[float]]) -> list[float]:
    return list(map(geometric_mean, zip(*speedups, strict=True)))


def main() -> None:
    options = _parse_options()
    report, metric = Report(), options.metric
    peers = {name: peer for name, peer in load_peers(metric).items() if name not in options.without}
    ours = {"mrknn": mrknn(metric=metric)}
    if not options.data:
        ours |= {name: mrknn(metric=metric, algorithm=name) for name in ("kd_tree", "brute")}
    machine = describe_machine("scikit-learn")
    print(machine)
    print("BLAS:", {lib["version"]: lib.get("architecture") for lib in threadpool_info()})
    columns, named = [*ours, *peers], ["scikit-learn"] if "scikit-learn" in peers else []
    headings = [f"x {peer}" for peer in ("fastest", *named)]
    speedups: dict[str, list[float]] = {}
    for suite, (names, each_target, mean_target) in _suites(options).items():
        report.table("Workload", "Rows x features, queries", *columns, *headings)
        for name in names:
            workload = load(name, options.data)
            workload = workload._replace(queries=workload.queries[: options.queries])
            check_exact(workload, metric)
            times = race(workload, ours, peers)
            fastest = min(times.keys() & peers, key=times.__getitem__)
            speedups[name] = [times[peer] / times["mrknn"] for peer in (fastest, *named)]
            cells = [figure(times[column]) if column in times else "" for column in columns]
            report.row([name, workload.shape, *cells, *map(figure, speedups[name])])
            report.at_least(f"{name}'s speed-up", speedups[name][0], each_target)
            loss = times["mrknn"] / min(times[method] for method in times.keys() & ours)
            report.at_most(f"{name}'s time over the best forced method's", loss, 1.25)
        means = _means(speedups[name] for name in names)
        report.row(["Geometric mean", *[""] * (len(columns) + 1), *map(figure, means)])
        report.at_least(f"The {suite} suite's mean speed-up", means[0], mean_target)
    speedups["geometric mean"] = means = _means(speedups.values())
    print(f"\nOver all these workloads, the mean is {figure(means[0])}x the fastest peer.")
    if options.chart:
        draw_chart(speedups, f"fit + predict, k={K}. {machine}", options.chart)
    report.finish()


if __name__ == "__main__":
    main()
