"""A fitted model is one snapshot: no file and no other thread can change it."""

import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mrknn import MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor
from mrknn.search import Method
from mrknn.sources import mapped
from tests.conftest import ROOT

ROWS = np.random.default_rng(0).random((3000, 4))
LABELS = (ROWS[:, 0] * 4).astype(int)


@pytest.mark.parametrize("kind", [MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor])
def test_a_mapped_pickle_may_be_replaced_by_another_model(kind, tmp_path):
    joblib.dump(model := kind().fit(ROWS, LABELS), tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    joblib.dump(kind().fit(ROWS, 7 - LABELS), tmp_path / "model")
    assert_array_equal(loaded.predict(ROWS), model.predict(ROWS))


SAVE_OVER_ITSELF = """
import sys, joblib, numpy as np
from mrknn import MRKNNClassifier
from mrknn.sources import mapped

mapped.MOST_COPIED_VALUES = int(sys.argv[2])
rows = np.arange(9000.0)[:, None]
joblib.dump(MRKNNClassifier(1).fit(rows, np.arange(9000) % 3), sys.argv[1])
joblib.dump(joblib.load(sys.argv[1], mmap_mode="r"), sys.argv[1])
assert joblib.load(sys.argv[1]).predict([[8999]]) == 2
"""


@pytest.mark.parametrize("most_copied", ["10", "99999"])
def test_a_mapped_pickle_may_be_saved_over_itself(most_copied, tmp_path):
    command = [sys.executable, "-c", SAVE_OVER_ITSELF, tmp_path / "model", most_copied]
    subprocess.run(command, cwd=ROOT, check=True)


def test_a_large_mapped_pickle_is_indexed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "MOST_COPIED_VALUES", 1000)
    joblib.dump(model := MRKNNClassifier().fit(ROWS, LABELS), tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    monkeypatch.delattr(Method, "build")
    assert_array_equal(loaded.predict(ROWS[:1]), model.predict(ROWS[:1]))


@pytest.mark.parametrize("kind", [MRKNNClassifier, MRKNNRegressor])
def test_a_refit_during_a_search_leaves_it_the_old_model(kind):
    is_searching, is_refitted = threading.Event(), threading.Event()

    def gap(left, right):
        is_searching.set()
        is_refitted.wait(60)
        return abs(left - right).sum()

    model = kind(1, metric=gap).fit(ROWS[:200], LABELS[:200])

    def refit():
        is_searching.wait(60)
        model.fit(ROWS[:5], 9 - LABELS[:5])
        is_refitted.set()

    (thread := threading.Thread(target=refit)).start()
    assert_array_equal(model.predict(ROWS[190:200]), LABELS[190:200])
    thread.join()
    assert_array_equal(model.predict(ROWS[:5]), 9 - LABELS[:5])


def test_a_search_during_a_refit_has_the_old_model():
    model, answers = MRKNNClassifier(1).fit(ROWS, LABELS), []

    class Asking:
        def __array__(self, *_, **__):
            answers.append(model.predict(ROWS[-9:]))
            return ROWS[:5]

    model.fit(Asking(), 9 - LABELS[:5])
    assert_array_equal(answers[0], LABELS[-9:])
