"""Time each way of calling mrknn against the same call of scikit-learn, on generated data."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import neighbors
from sklearn.datasets import load_iris

import mrknn
from benchmarks.timing import Report, describe_machine, figure, parse_options, take_turns
from benchmarks.workloads import Workload, binary, embeddings, gaussian, generate, table, uniform

N_QUERIES = 5000
# Calls too short to time alone are repeated.
REPEATS = 100


class Case(NamedTuple):
    """`prepare` takes either library's estimator class, and returns the job to time."""

    name: str
    target: float
    prepare: Callable[[Any], Callable[[], Any]]
    estimator: str = "Classifier"
    repeats: int = 1


def _whole(workload: Any, method: str = "predict", **parameters: Any) -> Any:
    rows, labels, queries = workload
    parameters = {"n_neighbors": 10, "n_jobs": -1, **parameters}
    return lambda kind: lambda: getattr(kind(**parameters).fit(rows, labels), method)(queries)


def _converted(workload: Workload, convert: Callable[[Any], Any]) -> Any:
    return _whole((convert(workload.rows), workload.labels, convert(workload.queries)))


def _cases() -> Iterator[Case]:
    usual = rows, labels, queries = generate(table, 60_000, 36, N_QUERIES)
    few = rows, labels, queries[:300]
    iris, species = load_iris(return_X_y=True)
    yield Case(
        "`predict` of one row",
        5,
        lambda kind: partial(kind(10).fit(rows, labels).predict, queries[:1]),
        repeats=REPEATS,
    )
    yield Case(
        "`fit` + `predict` on iris", 1, _whole((iris, species, iris), n_jobs=None), repeats=REPEATS
    )
    yield Case("k=1", 5, _whole(usual, n_neighbors=1))
    yield Case("Distance weights", 5, _whole(usual, weights="distance"))
    yield Case("`predict_proba`", 5, _whole(usual, "predict_proba"))
    yield Case("float32 input", 5, _converted(usual, np.float32))
    yield Case("Integer input", 5, _converted(usual, lambda values: (20 * values).astype(int)))
    yield Case("DataFrame input", 5, _converted(usual, lambda values: pd.DataFrame(values).copy()))
    yield Case("k=500", 2, _whole(usual, n_neighbors=500))
    yield Case("Cosine", 5, _whole(usual, metric="cosine"))
    wide = generate(embeddings, 60_000, 384, N_QUERIES)
    yield Case("Cosine, 384-feature embeddings", 5, _whole(wide, metric="cosine"))
    yield Case("Manhattan", 3, _whole(usual, metric="manhattan"))
    yield Case("Chebyshev", 3, _whole(usual, metric="chebyshev"))
    text = scipy.sparse.random_array((10_000 + N_QUERIES, 30_000), density=0.002, rng=0).tocsr()
    sparse = text[:10_000], labels[:10_000], text[10_000:]
    yield Case("Sparse cosine, 10,000 x 30,000 at 0.2%", 3, _whole(sparse, metric="cosine"))
    yield Case("Regressor", 5, _whole((rows, rows[:, 0], queries)), "Regressor")
    yield Case("Transformer", 5, _whole(usual, "transform"), "Transformer")
    yield Case("Leave-one-out", 5, _whole((rows, labels, None)))
    yield Case("Minkowski, p=3, 300 queries", 1, _whole(few, p=3))
    yield Case("Minkowski, p=1.5, 300 queries", 1, _whole(few, p=1.5))
    weights = {"w": np.linspace(0.5, 2, rows.shape[1])}
    yield Case("Weighted Minkowski, p=3, 300 queries", 1, _whole(few, p=3, metric_params=weights))
    for metric in "canberra", "braycurtis", "correlation", "hamming", "nan_euclidean":
        yield Case(f"`{metric}`, 300 queries", 1, _whole(few, metric=metric))
    narrow = generate(uniform, 60_000, 4, 1000)
    yield Case("`braycurtis` on 60,000 x 4, 1,000 queries", 1, _whole(narrow, metric="braycurtis"))
    flags = generate(binary, 10_000, 1024, 300)
    flags = flags._replace(rows=flags.rows > 0, queries=flags.queries > 0)
    for metric in "jaccard", "hamming":
        name = f"`{metric}` on 10,000 x 1,024 flags, 300 queries"
        yield Case(name, 1, _whole(flags, metric=metric))
    yield Case("Loss: 10 queries on 100,000 x 300", 0, _whole(generate(gaussian, 100_000, 300, 10)))


def _far_queries(n_rows: int) -> Workload:
    workload = generate(uniform, n_rows, 64, 300)
    workload.rows[:, 0], workload.queries[:, 0] = 0, 100
    return workload


def _zero_queries(n_rows: int) -> Workload:
    rows, labels, queries = generate(gaussian, n_rows, 16, 300)
    rows, queries = (part / np.linalg.norm(part, axis=1, keepdims=True) for part in (rows, queries))
    queries[:90] = 0
    return Workload(rows, labels, queries)


def _timestamps(n_rows: int, n_features: int) -> Workload:
    workload = generate(gaussian, n_rows, n_features, 300)
    for part in workload.rows, workload.queries:
        part[:, 0] = 1.7e9 + 1e7 * part[:, 0]
    return workload


def _awkward_cases(size: int) -> Iterator[Case]:
    """Yield data that defeats a plain filter, with `size` times the usual rows."""
    n_rows = 50_000 * size
    drawn: dict[str, tuple[Callable[[], Workload], str]] = {
        "Queries far out along a constant feature": (partial(_far_queries, n_rows), "euclidean"),
        "Unit rows and 30% zero queries": (partial(_zero_queries, n_rows), "euclidean"),
        "Cosine beside a timestamp, narrow": (partial(_timestamps, n_rows, 16), "cosine"),
        "Cosine beside a timestamp, wide": (partial(_timestamps, n_rows, 64), "cosine"),
        "Canberra on 3 features": (partial(generate, uniform, 10 * n_rows, 3, 500), "canberra"),
        "Few wide rows": (partial(generate, gaussian, 100 * size, 5000, 1000), "euclidean"),
    }
    for name, (draw, metric) in drawn.items():
        workload = draw()
        yield Case(f"{name}: {workload.shape}", 1, _whole(workload, metric=metric))


def _repeated(job: Callable[[], Any], repeats: int) -> Callable[[], Any]:
    return lambda: [job() for _ in range(repeats)]


def _all_k(report: Report) -> None:
    rows, labels, queries = generate(table, 60_000, 36, N_QUERIES)
    model = mrknn.MRKNNClassifier(100).fit(rows, labels)
    model.predict(queries[:100])
    methods = model.predict_all_k, model.predict
    all_k, one_k = take_turns({m.__name__: partial(m, queries) for m in methods}).values()
    print(f"\n`predict_all_k` at max_k=100 takes {all_k / one_k:.2f}x one `predict` at k=100.")
    report.at_most("predict_all_k over predict", all_k / one_k, 1.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="cases whose names hold this")
    parser.add_argument(
        "--awkward", type=int, metavar="SIZE", help="time awkward data instead, at 1 or 10 times"
    )
    options = parse_options(parser)
    only = options.only or [""]
    report = Report()
    print(describe_machine("scikit-learn"))
    report.table("Case", "mrknn (ms)", "scikit-learn (ms)", "Times faster", "Target")
    for case in _awkward_cases(options.awkward) if options.awkward else _cases():
        if not any(text in case.name for text in only):
            continue
        jobs = {
            "ours": case.prepare(getattr(mrknn, f"MRKNN{case.estimator}")),
            "theirs": case.prepare(getattr(neighbors, f"KNeighbors{case.estimator}")),
        }
        jobs["ours"]()
        times = take_turns({name: _repeated(job, case.repeats) for name, job in jobs.items()})
        ours, theirs = (1000 * seconds / case.repeats for seconds in times.values())
        report.row([case.name, *map(figure, (ours, theirs, theirs / ours)), case.target or ""])
        report.at_least(case.name, theirs / ours, case.target)
    if not (options.awkward or options.only):
        _all_k(report)
    report.finish()


if __name__ == "__main__":
    main()
