"""Each example runs, and solves its problem."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib.image import imread

from mrknn import MRKNNClassifier

EXAMPLES = Path(__file__).parents[1] / "examples"
matplotlib.use("agg")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def ran(name):
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return variables, capsys.readouterr().out

    return ran


def accuracy_in(output):
    return float(re.search(r"Test accuracy: (\S+)", output)[1])


def test_all_k(run):
    rows = [line.split() for line in run("all_k")[1].splitlines()[1:]]
    assert [int(k) for k, _ in rows] == list(range(1, 11))
    assert all(float(accuracy) > 0.96 for _, accuracy in rows)


def test_grid_search(run):
    output = run("grid_search")[1]
    assert "Scaler" in output
    assert accuracy_in(output) > 0.9


def test_choose_k(run):
    assert accuracy_in(run("choose_k")[1]) > 0.9
    assert imread("choose_k.png").std() > 0


def test_text(run):
    output = run("text")[1]
    assert accuracy_in(output) > 0.85
    assert "filter: scipy.signal" in output


def test_tsne_graph(run):
    variables, _ = run("tsne_graph")
    points, digits = variables["points"], variables["y"]
    assert MRKNNClassifier().fit(points, digits).score(None, digits) > 0.98
    assert imread("tsne_graph.png").std() > 0
