"""The recipes do what they say. Those fenced as `py` need a package that may not be installed."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.cluster import DBSCAN
from sklearn.manifold import trustworthiness
from sklearn.neighbors import LocalOutlierFactor

from tests.conftest import ROOT
from tests.test_docs import code_of

PAGE = ROOT / "docs" / "recipes.md"


@pytest.fixture(scope="module")
def made():
    names = {}
    exec("\n".join(code_of(PAGE)), names)
    return names


def run_with(package, names):
    pytest.importorskip(package)
    blocks = re.findall(r"^```py\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    exec(next(block for block in blocks if package in block), names)


def test_dbscan(made):
    assert_array_equal(made["clusters"], DBSCAN(22, algorithm="kd_tree").fit_predict(made["X"]))


def test_near_duplicates(made):
    rows, kept = made["X"], made["kept"]
    assert made["near"].nnz == 2 * (pdist(rows, "cosine") <= 0.01).sum() > 0
    assert pdist(rows[kept], "cosine").min() > 0.01


def test_outliers(made):
    expected = LocalOutlierFactor(20).fit(made["X"]).negative_outlier_factor_
    # Tied neighbours may differ.
    assert_allclose(made["factor"].negative_outlier_factor_, expected, rtol=0.02)
    assert_array_equal(made["is_outlier"], expected < -1.5)


def test_label_errors(made):
    assert np.isin(np.flatnonzero(made["noisy"] != made["y"]), made["suspects"]).mean() > 0.9


@pytest.mark.filterwarnings("ignore")
def test_umap(made):
    run_with("umap", made)
    assert trustworthiness(made["X"], made["embedding"]) > 0.95


@pytest.mark.filterwarnings("ignore")
def test_scanpy(made):
    run_with("scanpy", made)
    graph = made["cells"].obsp["distances"]
    assert_allclose(
        graph[[0]].data.max(), np.sort(pdist(made["X"])[: len(made["X"]) - 1])[14], 0.02
    )
