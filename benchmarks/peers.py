"""The contenders. Each takes training rows and labels, and returns a function that predicts."""

import logging
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import HELD_TO_AVX2
from mrknn import MRKNNClassifier
from mrknn.jit.targets import cpu_has

K = 10
Array = NDArray[Any]
Predict = Callable[[Array], Array]


class Contender(NamedTuple):
    """How to fit one, the dtype that it is given before the clock starts, and its limit."""

    fit: Callable[[Array, Array], Predict]
    dtype: type = np.float64
    most_features: float = np.inf


def _vote(labels: Array, neighbors: Array) -> Array:
    n_classes = int(labels.max()) + 1
    cells = np.arange(len(neighbors))[:, None] * n_classes + labels[neighbors]
    counts = np.bincount(cells.ravel(), minlength=len(neighbors) * n_classes)
    return counts.reshape(-1, n_classes).argmax(axis=1)


def mrknn(**parameters: Any) -> Contender:
    """Return mrknn's classifier as a contender."""
    return Contender(lambda *training: MRKNNClassifier(K, **parameters).fit(*training).predict)


def _scikit_learn(rows: Array, labels: Array) -> Predict:
    return KNeighborsClassifier(K, n_jobs=-1).fit(rows, labels).predict


def _intelex(rows: Array, labels: Array) -> Predict:
    import sklearnex.neighbors

    logging.getLogger("sklearnex").setLevel(logging.ERROR)
    return sklearnex.neighbors.KNeighborsClassifier(K, n_jobs=-1).fit(rows, labels).predict


def _faiss(rows: Array, labels: Array) -> Predict:
    import faiss

    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows)
    return lambda queries: _vote(labels, index.search(queries, K)[1])


def _pykdtree(rows: Array, labels: Array) -> Predict:
    from pykdtree.kdtree import KDTree

    tree = KDTree(rows)
    return lambda queries: _vote(labels, tree.query(queries, K)[1])


def _scipy(rows: Array, labels: Array) -> Predict:
    # The sliding-midpoint tree builds in half the time of the default one.
    tree = cKDTree(rows, balanced_tree=False)
    return lambda queries: _vote(labels, tree.query(queries, K, workers=-1)[1])


def load_peers() -> dict[str, Contender]:
    """Import the peers, each with its best BLAS. intelex is built for x86 alone."""
    # FAISS's own OpenBLAS takes CPUs newer than itself for very old ones.
    best = {"OPENBLAS_CORETYPE": "SkylakeX"} if cpu_has("avx512f") and not HELD_TO_AVX2 else {}
    with mock.patch.dict(os.environ, best):
        import faiss  # noqa: F401
    peers = {
        "scikit-learn": Contender(_scikit_learn),
        "FAISS": Contender(_faiss, np.float32),
        "pykdtree": Contender(_pykdtree, most_features=127),
        "cKDTree": Contender(_scipy),
    }
    if find_spec("sklearnex"):
        peers["intelex"] = Contender(_intelex, np.float32)
    return peers
