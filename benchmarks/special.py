"""Time `fit` + `predict` on sparse rows and under rare metrics, against the fastest peer."""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.peers import K, mrknn, sparse_dot_topn
from benchmarks.timing import Report, describe_machine, figure, parse_options, take_turns
from benchmarks.workloads import load
from mrknn import MRKNNClassifier

Draw = Callable[[np.random.Generator, int], Any]
N_TEXT_QUERIES = 5000
N_PLACES = 4_000_000


def places(rng: np.random.Generator, n_points: int) -> Any:
    """Points in the plane that each occur about 30 times."""
    return rng.random((n_points // 30, 2))[rng.integers(n_points // 30, size=n_points)]


def one_hot(rng: np.random.Generator, n_points: int) -> Any:
    """Five columns of 200,000 values, on which nearly all rows tie."""
    columns = rng.integers(200_000, size=(n_points, 5)) + 200_000 * np.arange(5)
    parts = np.ones(columns.size), columns.ravel(), 5 * np.arange(n_points + 1)
    return scipy.sparse.csr_matrix(parts, (n_points, 1_000_000))


def timestamped(rng: np.random.Generator, n_points: int) -> Any:
    """Ten values in 10,000 features, beside the seconds of one hour."""
    values = scipy.sparse.random_array((n_points, 10_000), density=0.001, rng=rng)
    seconds = scipy.sparse.coo_array(1.7e9 + 3600 * rng.random((n_points, 1)))
    return scipy.sparse.csr_matrix(scipy.sparse.hstack([values, seconds]))


def plane(rng: np.random.Generator, n_points: int) -> Any:
    """The unit square."""
    return rng.random((n_points, 2))


def _cases() -> Iterator[tuple[str, Draw, int, int, dict[str, Any]]]:
    for metric, key, value in (
        ("mahalanobis", "VI", [[2.0, 1], [1, 3]]),
        ("seuclidean", "V", [1.0, 4]),
        ("minkowski", "w", [1.0, 4]),
    ):
        parameters = {"metric": metric, "metric_params": {key: np.array(value)}}
        yield f"`{metric}` with `{key}`, repeated places", places, 100_000, 1000, parameters
    yield "Sparse one-hot", one_hot, 50_000, 200, {}
    yield "Sparse one-hot, cosine", one_hot, 50_000, 200, {"metric": "cosine"}
    yield "Sparse beside a timestamp", timestamped, 50_000, 200, {}
    yield (
        "A function, `ball_tree`",
        plane,
        5000,
        500,
        {"metric": math.dist, "algorithm": "ball_tree"},
    )


def _job(fit: Any, points: Any, n_queries: int) -> Callable[[], Any]:
    """Return a warmed job, whose queries are the first points."""
    rows, queries = points[n_queries:], points[:n_queries]
    labels = np.arange(rows.shape[0]) % 3
    fit(rows[:2000], labels[:2000])(queries[:50])
    return lambda: fit(rows, labels)(queries)


def _fit(kind: type, parameters: dict[str, Any], rows: Any, labels: Any) -> Any:
    return kind(K, n_jobs=-1, **parameters).fit(rows, labels).predict


def _leave_one_out(report: Report, name: str, rows: Any, labels: Any, target: float) -> None:
    """Time leave-one-out against the same rows given as queries."""
    model = MRKNNClassifier(K).fit(rows, labels)
    jobs = {"own": partial(model.predict, None), "given": partial(model.predict, rows)}
    for job in jobs.values():
        job()
    own, given = (1000 * seconds for seconds in take_turns(jobs).values())
    name, figures = f"Leave-one-out on {name}", map(figure, (own, given, given / own))
    report.row([name, f"{len(rows):,}", "The rows as queries", *figures])
    report.at_least(name, given / own, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds arrays/")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="cases whose names hold this")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 10], help="factors of the rows")
    options, report = parse_options(parser), Report()
    print(describe_machine("scikit-learn"))
    report.table("Case", "Rows, queries", "Peer", "mrknn (ms)", "Peer (ms)", "Times faster")

    def is_wanted(name: str) -> bool:
        return any(text in name for text in options.only or [""])

    def race(name: str, points: Any, n_queries: int, fits: dict[str, Any], target: float) -> None:
        jobs = {contender: _job(fit, points, n_queries) for contender, fit in fits.items()}
        jobs["mrknn"]()
        ours, theirs = (1000 * seconds for seconds in take_turns(jobs).values())
        size = f"{points.shape[0] - n_queries:,}, {n_queries:,}"
        report.row([name, size, [*fits][1], *map(figure, (ours, theirs, theirs / ours))])
        report.at_least(f"{name} ({size})", theirs / ours, target)

    if options.data and is_wanted(name := "glosses_tfidf, cosine"):
        points = scipy.sparse.load_npz(options.data / "arrays" / "glosses_tfidf.npz").tocsr()
        fits = {"mrknn": mrknn(metric="cosine").fit, "sparse-dot-topn": sparse_dot_topn}
        race(name, points, N_TEXT_QUERIES, fits, 3)
    kinds = {"mrknn": MRKNNClassifier, "scikit-learn": KNeighborsClassifier}
    for name, draw, n_rows, n_queries, parameters in _cases():
        fits = {contender: partial(_fit, kind, parameters) for contender, kind in kinds.items()}
        for factor in options.sizes if is_wanted(name) else ():
            points = draw(np.random.default_rng(0), factor * n_rows + n_queries)
            race(name, points, n_queries, fits, 1)
    if options.data and is_wanted("Leave-one-out on glosses"):
        _leave_one_out(report, "glosses", *load("glosses", options.data)[:2], 1.4)
    for factor in options.sizes if is_wanted("Leave-one-out on repeated places") else ():
        rows = places(np.random.default_rng(0), factor * N_PLACES)
        _leave_one_out(report, "repeated places", rows, np.arange(len(rows)) % 3, 0)
    report.finish()


if __name__ == "__main__":
    main()
