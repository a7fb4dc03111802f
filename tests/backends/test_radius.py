"""Search by radius, and the imputer, on every backend. Each pass is a job, so passes are few."""

import numpy as np
import pytest

from mrknn import MRKNNImputer, MRKNNTransformer
from tests import reference
from tests.backends import test_contract
from tests.backends.checks import assert_same_bits, tied_data

name, backend = test_contract.name, test_contract.backend


@pytest.mark.parametrize(
    ("metric", "n_partitions"), [("euclidean", 1), ("euclidean", 3), ("cosine", 2)]
)
def test_rows_on_the_radius_in_two_passes_on_each_plan(backend, metric, n_partitions, monkeypatch):
    monkeypatch.setattr("mrknn.prediction.radius.MOST_SLOTS", 8)
    rows, _, queries = tied_data(n_features=3)
    noise = np.random.default_rng(0).integers(0, 4, rows.shape) / 64
    rows, queries = rows + noise + 1e3, queries + 1e3 + 1 / 128
    distances = np.array([reference.distances(rows, query, metric) for query in queries])
    radii = np.sort(distances)[:, 10] * (np.arange(len(queries)) % 5 > 0)
    model = MRKNNTransformer(metric=metric, backend=backend, n_partitions=n_partitions).fit(rows)
    found = [[part.tolist() for part in each] for each in model.radius_neighbors(queries, radii)]
    assert tuple(found) == reference.within(distances, radii)


def test_imputer(backend):
    rows, _, _ = tied_data(n_rows=200)
    rows[np.random.default_rng(0).random(rows.shape) < 0.03] = np.nan
    found = MRKNNImputer(backend=backend, n_partitions=2).fit_transform(rows)
    assert_same_bits([found], [MRKNNImputer().fit_transform(rows)])
