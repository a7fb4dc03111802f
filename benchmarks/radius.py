"""Time `fit` and the radius graph of the training rows against each peer's search by radius."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline

from benchmarks.peers import Contender, load_peers
from benchmarks.suite import race
from benchmarks.timing import Report, describe_machine, figure, seconds_of
from benchmarks.workloads import Points, Workload, embeddings, generate, load, table, uniform
from mrknn import MRKNNTransformer

N_NEIGHBORS = 20
SAMPLE_ROWS = 500
EARTH_METRES = 6_371_000


def _workloads(data: Path | None) -> Iterator[tuple[str, Points]]:
    yield "uniform_2", generate(uniform, 300_000, 2, 0).rows
    if data is None:
        yield "table_27", generate(table, 50_000, 27, 0).rows
        yield "embeddings_384", generate(embeddings, 20_000, 384, 0).rows
    else:
        yield "airline", load("airline", data).rows[:50_000]
        yield "glosses", load("glosses", data).rows[:20_000]


def _choose_radius(rows: Points) -> float:
    sample = rows[:: len(rows) // SAMPLE_ROWS]
    distances, _ = MRKNNTransformer().fit(rows).kneighbors(sample, 2000)
    return float(np.sort(distances, axis=None)[N_NEIGHBORS * len(sample)])


def _graph(kind: type, radius: float, rows: Points, _: Any) -> Any:
    model = kind(radius=radius, n_jobs=-1).fit(rows)
    return partial(model.radius_neighbors_graph, mode="distance")


def _balls(radius: float, rows: Points, _: Any) -> Any:
    return partial(cKDTree(rows).query_ball_point, r=radius, workers=-1)


def _pairs(radius: float, rows: Points, _: Any) -> Any:
    tree = cKDTree(rows)
    return lambda queries: tree.sparse_distance_matrix(
        tree if queries is rows else cKDTree(queries), radius, output_type="ndarray"
    )


def _faiss(radius: float, rows: Points, _: Any) -> Any:
    import faiss

    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows)
    return lambda queries: index.range_search(queries, radius**2)


def _compare_dbscan(data: Path, report: Report) -> None:
    rows, radius = np.radians(load("sfcrime_xy", data).rows[:50_000, ::-1]), 100 / EARTH_METRES
    graph = MRKNNTransformer(radius=radius, metric="haversine")
    models = (
        make_pipeline(graph, DBSCAN(radius, metric="precomputed")),
        DBSCAN(radius, metric="haversine"),
    )
    graph.fit_transform(rows)
    ours, theirs = (figure(seconds_of(partial(model.fit, rows))) for model in models)
    n_different = np.count_nonzero(models[0][-1].labels_ != models[1].labels_)
    print(
        f"\nDBSCAN on 50,000 sfcrime rows at 100 m takes {ours} s on the graph, {theirs} s alone."
    )
    print(f"It finds {models[1].labels_.max() + 1} clusters, and {n_different} labels differ.")
    report.at_most("The number of labels that differ", n_different, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds arrays/")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="or dbscan")
    options, report = parser.parse_args(), Report()
    # This gives FAISS its best BLAS.
    load_peers()
    print(describe_machine("scikit-learn", "scipy", "faiss-cpu"))
    # A peer's result is left as it comes: unsorted, and from `query_ball_point` with no distances.
    peers = {
        "scikit-learn": (partial(_graph, NearestNeighbors), None),
        "query_ball_point": (_balls, None),
        "sparse_distance_matrix": (_pairs, None),
        "FAISS": (_faiss, np.float32),
    }
    columns = ["mrknn", *peers]
    report.table("Workload", "Rows", "Neighbours a row", *columns, "x fastest", "x scikit-learn")
    for name, rows in _workloads(options.data):
        if name not in (options.only or [name]):
            continue
        radius = _choose_radius(rows)
        ours = Contender(partial(_graph, MRKNNTransformer, radius))
        size = ours.fit(rows, rows)(rows).nnz / len(rows)
        theirs = {
            key: Contender(partial(fit, radius), dtype) for key, (fit, dtype) in peers.items()
        }
        times = race(Workload(rows, rows, rows), {"mrknn": ours}, theirs)
        fastest = min(times[peer] for peer in times.keys() & peers)
        ratios = fastest / times["mrknn"], times["scikit-learn"] / times["mrknn"]
        cells = [figure(times[column]) if column in times else "" for column in columns]
        report.row([name, f"{len(rows):,}", figure(size), *cells, *map(figure, ratios)])
        report.at_least(f"{name} over the fastest peer", ratios[0], 2)
        report.at_least(f"{name} over scikit-learn", ratios[1], 5)
    if options.data and "dbscan" in (options.only or ["dbscan"]):
        _compare_dbscan(options.data, report)
    report.finish()


if __name__ == "__main__":
    main()
