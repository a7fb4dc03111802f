"""Compile kernels ahead of their use, by rehearsing the calls that will need them.

A kernel is compiled for the types of its arrays, and which kernels run depends on the number of
queries and of threads. So a rehearsal varies all three.
"""

import time
import warnings
from collections.abc import Iterator
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator

from mrknn.estimators.base import NeighborsEstimator
from mrknn.estimators.classifier import MRKNNClassifier
from mrknn.estimators.regressor import MRKNNRegressor
from mrknn.estimators.tuning.classifier_cv import MRKNNClassifierCV
from mrknn.jit.folders import writable_folder
from mrknn.sources.stored.source import StoredSource
from mrknn.tables.encode.encoder import Encoder
from mrknn.tables.read.raw import Kind

METHODS = (
    "kneighbors",
    "predict",
    "predict_all_k",
    "predict_proba",
    "predict_proba_all_k",
    "transform",
)
# The machine that serves may have more cores than this one, or fewer.
THREAD_COUNTS = 1, 16
BATCH_SIZES = 1, 16, 256, 4096
# Batches stop growing once a search takes this long, or they hold this many values.
SLOW_SECONDS = 0.25
MANY_VALUES = 2**18


def _estimators_in(thing: Any, seen: set[int]) -> Iterator[NeighborsEstimator]:
    """Yield the fitted estimators of mrknn's that a pipeline, a search or a list holds."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    if isinstance(thing, NeighborsEstimator):
        if thing.__sklearn_is_fitted__():
            yield thing
    elif isinstance(thing, BaseEstimator | dict | list | tuple):
        holder = vars(thing) if isinstance(thing, BaseEstimator) else thing
        for part in holder.values() if isinstance(holder, dict) else holder:
            yield from _estimators_in(part, seen)


def _table(encoder: Encoder, n_queries: int) -> pa.Table:
    """Return made-up queries. Most have known categories, without which little can be pruned."""
    rng, categories, cells = np.random.default_rng(0), iter(encoder.categories), {}
    for place, column in enumerate(encoder.columns):
        values = rng.random(n_queries * column.width)
        if column.kind == Kind.VECTOR:
            values = pa.FixedSizeListArray.from_arrays(values, column.width)
        elif column.kind == Kind.CATEGORY:
            known = list(islice(next(categories), n_queries)) or [""]
            values = pa.array([None, *rng.choice(known, n_queries - 1).tolist()], pa.string())
        elif column.kind == Kind.TIME:
            values = pa.nulls(n_queries)
        cells[column.name or str(place)] = values
    return pa.table(cells)


def _batches(model: Any, n_queries: int) -> list[Any]:
    """Return queries in each form that may take a path of its own."""
    if getattr(model, "scale", None):
        return [_table(model._model.encoder, n_queries)]
    values = np.random.default_rng(0).random((n_queries, model.n_features_in_))
    dense = [form.astype(dtype) for form in (values, values.round()) for dtype in ("f8", "f4")]
    return [*dense, *map(csr_matrix, dense[:2])]


def _ask(model: Any, queries: Any) -> None:
    answers = {name: getattr(model, name)(queries) for name in METHODS if hasattr(model, name)}
    if "predict" in answers:
        model.score_all_k(queries, answers["predict"])


def _rehearse_queries(model: Any) -> None:
    for n_queries in BATCH_SIZES:
        taken, refusals = [], []
        for queries in _batches(model, n_queries):
            # Not every metric takes every form.
            try:
                _ask(model, queries)
                taken.append(queries)
            except (ValueError, TypeError) as refusal:
                refusals.append(refusal)
        if not taken:
            raise refusals[0]
        start = time.perf_counter()
        model.kneighbors(taken[0])
        is_slow = time.perf_counter() - start > SLOW_SECONDS
        if is_slow or n_queries * model.n_features_in_ > MANY_VALUES:
            return


def _rehearse(model: Any) -> None:
    def twin_of(model: Any) -> Any:
        # A copy indexes its rows again, as an unpickled model does. A stored one is used as it is.
        is_stored = isinstance(model._model.source, StoredSource)
        return model._twin(vars(model).copy()) if is_stored else copy(model)

    twin = twin_of(model).set_params(backend="threading", verbose=0)
    for n_jobs in THREAD_COUNTS if model.n_jobs is None or model.n_jobs < 0 else [model.n_jobs]:
        twin = twin_of(twin.set_params(n_jobs=n_jobs))
        _rehearse_queries(twin)


def _common_models() -> Iterator[Any]:
    """Yield fitted models that between them use each index, with rows of each type."""
    rng = np.random.default_rng(0)
    labels, wide = np.arange(20_000) % 3, rng.random((20_000, 30))
    small, narrow, copies = wide[:150, :4], wide[:, :3], wide[:2000].repeat(10, axis=0)
    correlated = wide[:, :5] @ rng.random((5, 100))
    for dtype in "f8", "f4":
        for rows in small, narrow, wide, copies, correlated:
            yield MRKNNClassifier().fit(rows.astype(dtype), labels[: len(rows)])
        for metric, rows in ("cosine", wide), ("manhattan", wide), ("manhattan", narrow):
            yield MRKNNClassifier(metric=metric).fit(rows[:5000].astype(dtype), labels[:5000])
    labels = labels[: len(small)]
    yield MRKNNClassifier(n_partitions=2).fit(small, labels)
    for metric in "euclidean", "cosine":
        yield MRKNNClassifier(metric=metric).fit(csr_matrix(small), labels)
    for weights in "uniform", "distance":
        yield MRKNNRegressor(weights=weights).fit(small, small[:, 0])
        for dtype in "i8", "U1":
            yield MRKNNClassifierCV(weights=weights).fit(small, labels.astype(dtype))


def warm(model: Any = None) -> Path | None:
    """Compile and cache kernels now, so that no later call or process waits for them.

    Parameters
    ----------
    model : fitted estimator, default=None
        Compile what loading it and answering queries need. It may be a pipeline or a search that
        holds mrknn's estimators, and is not changed. None compiles the common kernels.

    Returns
    -------
    folder : Path or None
        Where new kernels are kept, or None if no folder can be written to.

    Examples
    --------
    >>> import mrknn
    >>> folder = mrknn.warm(mrknn.MRKNNClassifier(1).fit([[1], [2]], ["a", "b"]))
    """
    models: Any = _common_models() if model is None else list(_estimators_in(model, set()))
    if not models:
        raise ValueError(f"This {type(model).__name__} is no fitted mrknn model, and holds none.")
    # They would be about the made-up queries, which have no column names, for one.
    with warnings.catch_warnings(action="ignore"):
        for each in models:
            _rehearse(each)
    return writable_folder()
