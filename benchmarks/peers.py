"""The contenders. Each takes training rows and labels, and returns a function that predicts."""

import logging
import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import HELD_TO_AVX2
from mrknn import MRKNNClassifier
from mrknn.jit.targets import cpu_has

K = 10
POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}
Array = NDArray[Any]
Predict = Callable[[Array], Array]


class Contender(NamedTuple):
    """How to fit one, any dtype that it is given before the clock starts, and its limit."""

    fit: Callable[[Array, Array], Predict]
    dtype: type | None = None
    most_features: float = np.inf


def _vote(labels: Array, neighbors: Array) -> Array:
    n_classes = int(labels.max()) + 1
    cells = np.arange(len(neighbors))[:, None] * n_classes + labels[neighbors]
    counts = np.bincount(cells.ravel(), minlength=len(neighbors) * n_classes)
    return counts.reshape(-1, n_classes).argmax(axis=1)


def mrknn(**parameters: Any) -> Contender:
    """Return mrknn's classifier as a contender."""
    return Contender(lambda *training: MRKNNClassifier(K, **parameters).fit(*training).predict)


def _scikit_learn(metric: str, rows: Array, labels: Array) -> Predict:
    return KNeighborsClassifier(K, metric=metric, n_jobs=-1).fit(rows, labels).predict


def _intelex(metric: str, rows: Array, labels: Array) -> Predict:
    import sklearnex.neighbors

    logging.getLogger("sklearnex").setLevel(logging.ERROR)
    model = sklearnex.neighbors.KNeighborsClassifier(K, metric=metric, n_jobs=-1)
    return model.fit(rows, labels).predict


def _faiss(metric: str, rows: Array, labels: Array) -> Predict:
    import faiss

    if metric == "euclidean":
        index = faiss.IndexFlatL2(rows.shape[1])
    else:
        kind = faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_Linf
        index = faiss.IndexFlat(rows.shape[1], kind)
    index.add(rows)
    return lambda queries: _vote(labels, index.search(queries, K)[1])


def _pykdtree(rows: Array, labels: Array) -> Predict:
    from pykdtree.kdtree import KDTree

    tree = KDTree(rows)
    return lambda queries: _vote(labels, tree.query(queries, K)[1])


def _flannrust(metric: str, rows: Array, labels: Array) -> Predict:
    from flannrust import KDTree

    tree = KDTree(rows, metric=f"l{POWERS[metric]}")
    return lambda queries: _vote(labels, tree.query(queries, K, workers=-1)[1])


def _scipy(metric: str, rows: Array, labels: Array) -> Predict:
    # The sliding-midpoint tree builds in half the time of the default one.
    tree, p = cKDTree(rows, balanced_tree=False), POWERS[metric]
    return lambda queries: _vote(labels, tree.query(queries, K, p=p, workers=-1)[1])


def sparse_dot_topn(rows: Any, labels: Array) -> Predict:
    """Fit the peer for cosine distance between sparse rows of length 1."""
    from sparse_dot_topn import sp_matmul_topn

    columns, n_classes = rows.T.tocsr(), int(labels.max()) + 1

    def predict(queries: Any) -> Array:
        found = sp_matmul_topn(queries, columns, K, n_threads=cpu_count()).tocoo()
        cells = found.row.astype(np.intp) * n_classes + labels[found.col]
        counts = np.bincount(cells, minlength=found.shape[0] * n_classes)
        return counts.reshape(-1, n_classes).argmax(axis=1)

    return predict


def load_peers(metric: str = "euclidean") -> dict[str, Contender]:
    """Import the peers that take a metric, each with its best BLAS."""
    # FAISS's own OpenBLAS takes CPUs newer than itself for very old ones.
    best = {"OPENBLAS_CORETYPE": "SkylakeX"} if cpu_has("avx512f") and not HELD_TO_AVX2 else {}
    with mock.patch.dict(os.environ, best):
        import faiss  # noqa: F401
    peers = {
        "scikit-learn": Contender(partial(_scikit_learn, metric)),
        "FAISS": Contender(partial(_faiss, metric), np.float32),
        "cKDTree": Contender(partial(_scipy, metric)),
    }
    if metric == "euclidean":
        peers["pykdtree"] = Contender(_pykdtree, most_features=127)
    if metric != "chebyshev":
        peers["flannrust"] = Contender(partial(_flannrust, metric))
    # intelex is built for x86 alone, and has no switch that holds it to AVX2.
    if find_spec("sklearnex") and not HELD_TO_AVX2:
        peers["intelex"] = Contender(partial(_intelex, metric), np.float32)
    return peers
