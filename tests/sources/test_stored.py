"""A stored model gives its estimator's answers, or an error that names a damaged file."""

import json
import os
import pickle
import shutil
import signal
import stat
import time
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

import mrknn
from mrknn import MRKNNClassifier, MRKNNClassifierCV
from mrknn.backends import JoblibBackend, MRJobBackend
from mrknn.prediction.storing import fit_on_disk, open_model, save_model
from mrknn.prediction.targets import Values
from mrknn.search import Method
from mrknn.sources import Block
from mrknn.sources.stored import folder, plain, source
from tests.backends.checks import assert_same_bits
from tests.estimators import saved_models
from tests.prediction.models import HERE, answer, fit, labels_of
from tests.search.data import draw

ROWS, QUERIES = draw("grid", 0, 900, 3, n_queries=100)
LABELS = np.arange(900) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mrknn"


def classifier(labels=LABELS, **parameters):
    return MRKNNClassifier(**parameters).fit(ROWS, labels)


def test_every_kind_of_model_gives_its_answers(path):
    models = saved_models.fitted_models() | saved_models.models_since_format_2()
    for name, model in models.items():
        if name not in ("scaler", "unfitted"):
            model.save(path)
            loaded, expected = mrknn.load(path), saved_models.answers(name, model)
            assert type(loaded) is type(model)
            assert saved_models.answers(name, loaded) == expected, name
            assert saved_models.answers(name, pickle.loads(pickle.dumps(loaded))) == expected, name


@pytest.mark.parametrize(
    ("kind", "shape", "parameters"),
    [
        ("gaussian", (3000, 2), {"n_partitions": 4}),
        ("gaussian", (3000, 20), {}),
        ("gaussian", (3000, 20), {"metric": "manhattan"}),
        ("duplicates", (3000, 7), {"metric": "cosine"}),
        ("binary", (300, 40), {"metric": "jaccard"}),
        ("gaussian", (1500, 5), {"metric": "mahalanobis"}),
        ("gaussian", (1500, 5), {"metric": "correlation"}),
    ],
)
def test_indexes_are_mapped_and_not_built_again(path, kind, shape, parameters, monkeypatch):
    rows, queries = draw(kind, 0, *shape)
    model = MRKNNClassifier(**parameters).fit(rows, np.arange(len(rows)) % 3)
    model.predict(queries)
    model.save(path)
    monkeypatch.delattr(Method, "build")
    assert_same_bits(mrknn.load(path).kneighbors(queries), model.kneighbors(queries))


@pytest.mark.parametrize("most_held", [0, 2**28])
def test_another_versions_indexes_are_built_again(path, most_held, monkeypatch):
    (model := classifier(n_partitions=3)).save(path)
    monkeypatch.setattr(source, "_index_version", lambda: "later")
    monkeypatch.setattr(source, "MOST_HELD_BYTES", most_held)
    monkeypatch.setattr(plain, "_record", plain._record if not most_held else None)
    assert_same_bits(mrknn.load(path).kneighbors(QUERIES), model.kneighbors(QUERIES))


def test_parameters_are_kept_but_not_where_to_run(path):
    splitter = KFold(3, shuffle=True, random_state=1)
    model = MRKNNClassifierCV(4, cv=splitter, class_weight={0: 2}, n_jobs=1).fit(ROWS, LABELS)
    model.set_params(backend=MRJobBackend(python_bin="anything")).save(path)
    loaded = mrknn.load(path)
    assert (loaded.backend, loaded.n_jobs, loaded.class_weight) == ("threading", None, {0: 2})
    assert_array_equal(loaded.cv_results_["std_test_score"], model.cv_results_["std_test_score"])
    assert clone(loaded).fit(ROWS, LABELS).best_score_ == model.best_score_


@pytest.mark.parametrize("parameters", [{"weights": np.exp}, {"metric": lambda a, b: 0}])
def test_a_model_with_a_function_is_refused(path, parameters):
    with pytest.raises(ValueError, match=r"holds no code.*pickle"):
        classifier(**parameters).save(path)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize(
    "named", [["os", "system"], ["subprocess", "Popen"], ["mrknn.search.index", "Workers"]]
)
def test_only_the_parts_of_an_index_can_be_named(named):
    with pytest.raises(ValueError, match="no part of an index"):
        plain.from_json({"record": [*named, []]}, b"")


def test_it_is_private(path):
    for _ in range(2):
        classifier().save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
        assert [stat.S_IMODE(file.stat().st_mode) for file in path.iterdir()] == [0o600] * 2
        path.chmod(0o755)


@pytest.mark.parametrize("name", ["", "notes.txt", "model.json"])
def test_what_is_not_a_model_is_neither_replaced_nor_opened(path, name):
    (file := path / name).parent.mkdir(exist_ok=True)
    file.write_text("{}")
    with pytest.raises(ValueError, match="will not be replaced"):
        classifier().save(path)
    with pytest.raises(ValueError, match=path.name):
        mrknn.load(path)
    assert file.read_text() == "{}"


@pytest.mark.parametrize("backend", ["threading", JoblibBackend(inline=False)], ids=str)
def test_an_open_model_outlives_its_folder(path, backend, monkeypatch):
    monkeypatch.setattr("mrknn.prediction.storing.MOST_VERIFIED_BYTES", 0)
    (old := classifier(n_partitions=4)).save(path)
    (path / "notes.txt").touch()
    loaded = mrknn.load(path).set_params(backend=backend, n_jobs=2)
    (new := classifier(2 - LABELS)).save(path)
    assert_array_equal(loaded.predict(QUERIES), old.predict(QUERIES))
    assert_array_equal(mrknn.load(path).predict(QUERIES), new.predict(QUERIES))
    loaded.save(path)
    assert_array_equal(mrknn.load(path).predict(QUERIES), old.predict(QUERIES))
    assert len(os.listdir(path)) == 3


def test_worker_processes_are_sent_no_copy(path, tmp_path, monkeypatch):
    monkeypatch.setenv("JOBLIB_TEMP_FOLDER", str(tmp_path))
    (
        model := MRKNNClassifier().fit(
            *(rows := draw("gaussian", 0, 9000, 3)[0], np.arange(9000) % 2)
        )
    ).save(path)
    loaded = mrknn.load(path).set_params(backend=JoblibBackend(inline=False), n_jobs=2)
    assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES))
    [shared] = tmp_path.glob("mrknn-*/source")
    assert shared.stat().st_size < rows.nbytes / 100


def test_a_cluster_is_sent_the_indexes(path):
    for n_partitions in 1, 3:
        (model := classifier(n_partitions=n_partitions)).save(path)
        loaded = mrknn.load(path).set_params(backend=MRJobBackend("inline"))
        assert_array_equal(loaded.predict_proba(QUERIES), model.predict_proba(QUERIES))


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(folder, "FORMAT", folder.FORMAT + 1)
        classifier().save(path)
    assert json.loads((path / "model.json").read_text())["format"] == folder.FORMAT + 1
    with pytest.raises(ValueError, match="Upgrade mrknn"):
        mrknn.load(path)


def damage(file, rng):
    contents, at = bytearray(file.read_bytes()), rng.integers(file.stat().st_size)
    kind = rng.integers(5)
    if kind == 0:
        return file.unlink()
    if kind == 1:
        return os.truncate(file, at)
    if kind == 2:
        contents += b"x"
    elif kind == 3:
        contents[at] ^= 1 << rng.integers(8)
    else:
        contents[at : at + 64] = rng.bytes(len(contents[at : at + 64]))
    with file.open("r+b") as stream:
        stream.write(contents)


@pytest.mark.parametrize("when", ["small", "large", "open"])
def test_damage_is_named_and_never_changes_an_answer(path, tmp_path, when, monkeypatch):
    if when != "small":
        monkeypatch.setattr("mrknn.prediction.storing.MOST_VERIFIED_BYTES", 0)
    (model := classifier(n_partitions=3)).save(tmp_path / "whole")
    expected, rng, n_named = model.predict_proba(QUERIES), np.random.default_rng(0), 0
    for _ in range(150):
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(tmp_path / "whole", path)
        file, loaded = sorted(path.iterdir())[rng.integers(2)], None
        if when == "open":
            os.utime(file, (0, 0))
            (loaded := mrknn.load(path)).predict(QUERIES)
        damage(file, rng)
        try:
            assert_array_equal((loaded or mrknn.load(path)).predict_proba(QUERIES), expected)
        except ValueError as error:
            assert str(file) in str(error)
            n_named += 1
    assert n_named >= (150 if when == "small" else 40)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_save_that_is_killed_leaves_the_old_model_or_the_new(path):
    models = [classifier(LABELS + 10 * number, n_partitions=3) for number in range(2)]
    answers, seen = [model.predict(QUERIES).tolist() for model in models], set()
    models[0].save(path)
    for delay in np.random.default_rng(0).uniform(0, 0.04, 40):
        if not (child := os.fork()):
            with suppress(BaseException):
                for turn in range(10_000):
                    models[turn % 2].save(path)
            os._exit(1)
        time.sleep(delay)
        during = mrknn.load(path)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        for loaded in during, mrknn.load(path):
            seen.add(answers.index(loaded.predict(QUERIES).tolist()))
    assert seen == {0, 1}
    models[0].save(path)
    assert len(os.listdir(path)) == 2
    assert not any(path.parent.glob(".*/*"))


@pytest.mark.parametrize("kind", ["gaussian", "sorted", "duplicates"])
@pytest.mark.parametrize("n_features", [2, 40])
def test_blocks_become_partitions_that_fit_memory(kind, n_features):
    rows, queries = draw(kind, 0, 3000, n_features, n_queries=100)
    values = np.random.default_rng(0).normal(size=3000) * 10.0 ** (np.arange(3000) // 300)
    blocks = (
        Block(rows[start : start + 170], start, Values(values[start : start + 170]).terms())
        for start in range(0, 3000, 170)
    )
    memory = 8 * 400 * (8 * n_features + 32)
    model, whole = (
        fit_on_disk(blocks, Values(values[:0]), None, Method(), memory, HERE),
        fit(rows, Values(values)),
    )
    assert max(model.source.sizes) <= 1.4 * 400
    for asked in queries, None:
        assert_same_bits(answer(model, asked, 6), answer(whole, asked, 6))


def test_rows_of_weight_zero_are_kept(path):
    model = fit(ROWS, labels_of(LABELS, np.arange(900) % 4 / 3, "balanced"), n_partitions=2)
    save_model(model, {}, path)
    loaded = open_model(path)[0]
    assert_same_bits(answer(loaded, None, 5), answer(model, None, 5))
    assert_array_equal(loaded.whole_targets().sample_weight, model.targets.sample_weight)
