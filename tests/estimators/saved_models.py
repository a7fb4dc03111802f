"""Small models of every kind, and the questions whose answers are saved beside them.

Each `saved/kinds_N.pickle` holds `{name: (model, answers)}`, as the first release with format N
wrote it. `saved/stored_N` holds folders in stored format N, of some of those models. None is ever
written again.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.preprocessing import MinMaxScaler

from mrknn import (
    Bootstrap,
    MRKNNClassifier,
    MRKNNClassifierCV,
    MRKNNImputer,
    MRKNNRegressor,
    MRKNNRegressorCV,
    MRKNNTransformer,
)
from mrknn.backends import JoblibBackend, MRJobBackend, SparkBackend, ThreadingBackend

ROWS = np.arange(120).reshape(40, 3) ** 2 % 23 // 4 / 2
NUMBERS = np.arange(40) * 7 % 11 % 3
LABELS = np.array(["ash", "elm", "oak"])[NUMBERS]
OUTPUTS = np.c_[NUMBERS, np.arange(40) % 2]
QUERIES = np.vstack([ROWS[:6], ROWS[:6] + 0.25])
METHODS = "kneighbors", "predict", "predict_all_k", "predict_proba_all_k"


def as_frame(rows):
    return pd.DataFrame(rows, columns=["height", "girth", "age"])


def to_all(rows):
    return np.abs(rows[:, None] - ROWS).sum(axis=2)


def with_gaps(rows):
    return np.where(np.arange(rows.size).reshape(rows.shape) % 7 == 3, np.nan, rows)


def as_table(rows):
    """Return numbers with gaps, words and dates."""
    words = np.array(["clay", "loam", "sand", None])[(rows[:, 1] * 4).astype(int) % 4]
    dates = np.datetime64("2020-01-01", "s") + (rows[:, 2] * 4).astype("timedelta64[D]")
    return pd.DataFrame({"height": with_gaps(rows)[:, 0], "soil": words, "planted": dates})


FORMS = {
    "table": as_table,
    "weighted table": as_table,
    "imputer": with_gaps,
    "sparse": csr_array,
    "sparse transformer": csr_array,
    "frame": as_frame,
    "scaler": as_frame,
    "precomputed": to_all,
}


def fitted_models():
    weighted = {"weights": "distance", "class_weight": [{0: 2, 1: 1, 2: 0.5}, {0: 1, 1: 3}]}
    plans = {
        "sparse": (MRKNNClassifier(3, max_k=6, metric="cosine"), LABELS),
        "outputs": (MRKNNClassifier(4, **weighted), OUTPUTS),
        "frame": (MRKNNClassifier(class_weight="balanced"), pd.Series(LABELS, dtype=object)),
        "flags": (MRKNNClassifier(metric="jaccard"), NUMBERS > 0),
        "precomputed": (MRKNNClassifier(metric="precomputed"), LABELS),
        "mahalanobis": (MRKNNClassifier(metric="mahalanobis", algorithm="brute"), NUMBERS),
        "scaler": (MRKNNClassifierCV(6, cv=2, scaler=MinMaxScaler()), LABELS),
        "left out": (MRKNNClassifierCV(6, weights=["uniform", "distance"]), OUTPUTS),
        "bootstrap": (MRKNNClassifierCV(4, cv=Bootstrap(3, random_state=0)), LABELS),
        "regressor": (MRKNNRegressor(3, max_k=7, weights="distance", p=1), NUMBERS / 3),
        "regressor's outputs": (MRKNNRegressor(p=3, n_partitions=3), OUTPUTS / 7),
        "transformer": (MRKNNTransformer(mode="connectivity", metric="chebyshev"), None),
        "sparse transformer": (MRKNNTransformer(metric="manhattan"), None),
        "threads": (MRKNNClassifier(backend=ThreadingBackend(), n_partitions=2), LABELS),
        "processes": (MRKNNClassifier(backend=JoblibBackend(), n_jobs=2), LABELS),
        "mrjob": (MRKNNClassifier(backend=MRJobBackend("inline", jobconf={"a": "b"})), LABELS),
    }
    models = {
        name: model.fit(FORMS.get(name, np.array)(ROWS), y) for name, (model, y) in plans.items()
    }
    return models | {"unfitted": MRKNNClassifier(9, backend=SparkBackend())}


def models_since_format_2():
    counts = {"sample_weight": np.arange(40) % 4 / 2}
    plans = {
        "table": (MRKNNClassifier(max_k=8, scale="minmax", n_partitions=3), LABELS, {}),
        "weighted table": (
            MRKNNClassifierCV(6, scale="standard", feature_weights="auto"),
            LABELS,
            {},
        ),
        "feature weights": (MRKNNRegressor(feature_weights=[2, 0, 0.5]), NUMBERS / 3, {}),
        "sample weights": (MRKNNClassifier(max_k=7, n_partitions=2), LABELS, counts),
        "tuned regressor": (MRKNNRegressorCV(6), OUTPUTS / 7, counts),
        "first ties": (MRKNNClassifier(ties="first"), LABELS, {}),
        "imputer": (MRKNNImputer(n_neighbors=3, add_indicator=True), None, {}),
    }
    return {
        name: model.fit(FORMS.get(name, np.array)(ROWS), y, **more)
        for name, (model, y, more) in plans.items()
    }


def answers(name, model):
    """Return what a model says of some queries and of its own rows, in plain Python values."""
    if name == "unfitted":
        return [model.n_neighbors, repr(model.backend)]
    if name == "imputer":
        return _plain(model.transform(with_gaps(QUERIES)))
    said = [
        getattr(model, method)(queries)
        for method in METHODS
        for queries in (FORMS.get(name, np.array)(QUERIES), None)
        if hasattr(model, method)
    ]
    names = "classes_", "feature_names_in_", "n_features_in_", "n_samples_fit_", "outputs_2d_"
    names += "effective_metric_", "n_neighbors_", "weights_", "best_score_", "max_k_", "n_splits_"
    return _plain([*said, *(getattr(model, name, None) for name in names)])


def _plain(value):
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return np.asarray(value).tolist()
