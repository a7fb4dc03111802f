"""After `warm`, a process that loads a model and queries it compiles nothing."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mrknn
from mrknn import MRKNNClassifier, MRKNNRegressor, MRKNNTransformer
from mrknn.estimators import warming
from tests.conftest import ROOT

ROWS = np.random.default_rng(0).random((3000, 12))
LABELS = np.arange(len(ROWS)) % 3
# Kernels that `warm` loads from the disk count too, so the suite's own cache can be used.
SCRIPT = """
import pickle, sys
import mrknn
from mrknn.jit.cache import KernelCache

saved = pickle.load(sys.stdin.buffer)
for model, _ in saved:
    mrknn.warm(pickle.loads(model))

def fail(cache, signature, _):
    raise SystemExit(f"{cache._function.__qualname__}{signature} was not warmed")

KernelCache.load_overload = fail
for model, queries in saved:
    model = pickle.loads(model)
    for batch in queries[:1], queries, queries.astype("f4"):
        model.kneighbors_graph(batch, mode="distance")
        for name in "predict", "predict_proba", "predict_all_k", "transform":
            getattr(model, name, str)(batch)
"""


def test_nothing_is_left_to_compile():
    frame, bits, sparse = pd.DataFrame(ROWS).add_prefix("x"), ROWS.round(), csr_matrix(ROWS)
    jobs = [
        (MRKNNClassifier(weights="distance"), frame),
        (MRKNNClassifier(n_partitions=2), ROWS[:, :3].round(1)),
        (MRKNNClassifier(metric="jaccard"), bits),
        (MRKNNRegressor(metric="cosine"), sparse),
        (MRKNNTransformer(), ROWS[:100]),
    ]
    saved = [(pickle.dumps(model.fit(X, LABELS[: X.shape[0]])), X) for model, X in jobs]
    subprocess.run([sys.executable, "-c", SCRIPT], input=pickle.dumps(saved), cwd=ROOT, check=True)


def test_a_model_of_a_table_is_asked_about_such_a_table(monkeypatch):
    table = pd.DataFrame(
        {
            "size": [1.0, 2.0],
            "site": ["north", "south"],
            "day": pd.to_datetime(["2020-01-01", "2021-01-01"]),
            "embedding": [[1.0, 0.0], [0.0, 1.0]],
        }
    )
    monkeypatch.setattr(warming, "BATCH_SIZES", [3])
    answers, ask = [], lambda model, queries: answers.append(model.predict(queries).shape)
    monkeypatch.setattr(warming, "_ask", ask)
    mrknn.warm(MRKNNClassifier(1, scale="minmax").fit(table, ["oak", "elm"]))
    assert set(answers) == {(3,)}


def test_models_inside_others_are_found_and_left_as_they_were(monkeypatch):
    pipeline = make_pipeline(StandardScaler(), MRKNNClassifier(verbose=1))
    search = GridSearchCV(pipeline, {"mrknnclassifier__n_neighbors": [7]}, cv=2)
    before, asked = pickle.dumps(search.fit(ROWS[:100], LABELS[:100])), []
    monkeypatch.setattr(warming, "_ask", lambda model, _: asked.append(model.n_neighbors))
    assert os.path.isdir(mrknn.warm(search))
    assert set(asked) == {7}
    assert pickle.dumps(search) == before


@pytest.mark.parametrize("model", [MRKNNClassifier(), StandardScaler(), "model.joblib"])
def test_anything_but_a_fitted_model_is_refused(model):
    with pytest.raises(ValueError, match="is no fitted mrknn model"):
        mrknn.warm(model)
