"""A stored model gives the same answers, whichever door wrote it and whichever opens it."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mrknn import MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor, MRKNNTransformer, load
from mrknn.cli import main
from tests.cli.tables import HEADER, write, write_customers

FEATURES = HEADER[1:5]


def ask(mrknn, *options, test="test.csv"):
    outcome = mrknn.succeeds("predict", "--model", "model", "--test", test, "-o", "-", *options)
    return json.loads(outcome.out)


def refusal(mrknn, *options):
    outcome = mrknn("predict", "--model", "model", "--test", "test.csv", *options)
    assert outcome.status == 1
    assert not Path("predictions.json").exists()
    return outcome.err


@pytest.mark.parametrize("memory", ["1G", "8K"])
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["-k", 4, "--weights", "tricube", "--scale", "standard", "--class-weight", "balanced"],
        ["--max-k", 3, "--metric", "cosine", "--ties", "first"],
        ["--task", "regress", "--label", "Visits", "--weights", "distance"],
        ["--feature-weights", "auto", "-k", 3],
    ],
)
def test_a_stored_model_answers_as_the_files_do(mrknn, options, memory):
    write_customers()
    detail = ["--neighbors", 2] + ["--proba"] * ("regress" not in options)
    expected = mrknn.predict(*options, *detail)
    assert mrknn.predict(*options, *detail, "--memory", memory) == expected
    mrknn.succeeds("fit", "train.csv", "-o", "model", "--memory", memory, *options)
    os.remove("train.csv")
    assert ask(mrknn, *detail) == ask(mrknn, *detail, *options) == expected


@pytest.mark.parametrize(("task", "label"), [("classify", "Plan"), ("regress", "Visits")])
def test_python_opens_it_and_takes_columns_by_name(mrknn, task, label):
    write_customers()
    options = "--task", task, "--label", label, "-k", 4, "--weights", "distance", "--memory", "8K"
    mrknn.succeeds("fit", "train.csv", "-o", "model", *options)
    train, test, model = pd.read_csv("train.csv"), pd.read_csv("test.csv"), load("model")
    kind = MRKNNClassifier if task == "classify" else MRKNNRegressor
    own = kind(4, weights="distance", scale="minmax")
    assert (type(model), model.get_params()) == (kind, own.get_params())
    own.fit(train.drop(columns=["id", label]), train[label])
    found = model.predict(test.iloc[:, ::-1]).tolist()
    assert found == own.predict(test).tolist() == list(ask(mrknn).values())


@pytest.mark.parametrize(
    ("model", "columns", "as_array"),
    [
        (MRKNNClassifier(3, scale="standard", weights="distance"), FEATURES[::-1], False),
        (MRKNNClassifierCV(5, scale="minmax", weights=["gaussian"]), FEATURES, True),
        (MRKNNClassifier(3), ["Visits", "Height"], False),
        (MRKNNClassifier(3, feature_weights=[9, 1], metric="cosine"), ["Height", "Visits"], True),
    ],
)
def test_the_command_opens_a_model_from_python(mrknn, model, columns, as_array):
    write_customers()
    train, test = (pd.read_csv(f"{name}.csv").fillna(170) for name in ("train", "test"))
    rows, queries = (t[columns].to_numpy() if as_array else t[columns] for t in (train, test))
    model.fit(rows, train["Plan"].map({"basic": 10, "family": 9, "premium": 8})).save("model")
    expected = model.predict_proba(queries).tolist()
    test["Plan"] = model.predict(queries)
    for used, has_header in [(["id", *columns, "Plan"], True), (columns, False)]:
        test[used].to_csv("test.csv", index=False, header=has_header)
        found = ask(mrknn, "--proba", *["--report", "report.json"] * has_header)
        assert [list(row["proba"].values()) for row in found.values()] == expected
        assert [int(row["prediction"]) for row in found.values()] == test["Plan"].tolist()
    assert json.loads(Path("report.json").read_text())["scores"][0]["accuracy"] == 1
    test[columns[:1]].to_csv("test.csv", index=False)
    assert ("columns in order" if as_array else "which the model needs") in refusal(mrknn)


def test_long_numbers_and_times_keep_their_digits(mrknn):
    steps = np.array([0, 3, 4, 9])
    table = pd.DataFrame({"n": 2**60 + steps, "t": pd.to_datetime(2**60 + steps[::-1])})
    model = MRKNNRegressor(2, scale="minmax", weights="distance").fit(table[:3], [1, 2, 4])
    model.save("model")
    table.to_csv("test.csv", index=False)
    assert list(ask(mrknn).values()) == model.predict(table).tolist()


def test_an_embedding_stands_for_an_arrays_columns(mrknn):
    rows = np.random.default_rng(0).random((20, 3))
    MRKNNClassifier(1).fit(rows, list("ab") * 10).save("model")
    pd.DataFrame({"vector": list(rows[:3])}).to_parquet("test.parquet")
    assert ask(mrknn, test="test.parquet") == {"0": "a", "1": "b", "2": "a"}


@pytest.mark.parametrize(
    "options",
    [
        ["--scale", "none"],
        ["--metric", "manhattan"],
        ["-p", 3],
        ["--task", "regress"],
        ["--class-weight", "balanced"],
        ["--feature-weights", "auto"],
        ["--partitions", 2],
        ["--label", "Member"],
        ["--features", "Height"],
        ["--drop", "Height"],
        ["--categorical", "Visits"],
        ["--id", "Visits"],
    ],
)
def test_an_option_that_contradicts_the_model(mrknn, options):
    write_customers()
    mrknn.succeeds("fit", "train.csv", "-o", "model")
    assert f"fitted otherwise than {options[0]} would" in refusal(mrknn, *options)


def test_the_schema_is_frozen(mrknn):
    _, test = write_customers()
    mrknn.succeeds("fit", "train.csv", "-o", "model")
    expected = ask(mrknn, "--max-k", 2)
    write("train.csv", [row[:5] for row in test])
    assert ask(mrknn, "--max-k", 2, test="train.csv") == expected
    write("test.csv", [row[:4] for row in [HEADER, *test]])
    assert refusal(mrknn).endswith("test.csv lacks column 'Member', which model needs.\n")
    test[0][3] = "OSLO"
    write("test.csv", [HEADER, test[0]])
    assert "'Oslo' (in the model)" in refusal(mrknn)
    assert ask(mrknn, "--categorical", "Home town")


def test_a_model_is_never_replaced_by_an_output(mrknn):
    write_customers()
    mrknn.succeeds("fit", "train.csv", "-o", "model")
    assert "one of the input files" in refusal(mrknn, "-o", "model/model.json")
    assert ask(mrknn)


def test_a_model_of_plain_numbers_fills_no_gap(mrknn):
    MRKNNClassifier(1).fit([[1, 2], [2, 3]], ["a", "b"]).save("model")
    write("test.csv", "x,y\n1.5,\n2,3\n")
    assert "1 gap left as NaN" in refusal(mrknn)


def test_a_model_without_labels(mrknn):
    write_customers()
    MRKNNTransformer(n_neighbors=1).fit([[1], [2]]).save("model")
    assert "has no labels to predict" in refusal(mrknn)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("train.csv", "not a stored model"),
        (".", "not a stored"),
        ("a/b", "no folder"),
        ("-", "folder"),
    ],
)
def test_a_bad_output_is_refused_before_any_reading(mrknn, output, cause):
    write("train.csv", "not a table")
    assert cause in mrknn("fit", "train.csv", "-o", output).err
    assert os.listdir() == ["train.csv"]


def test_the_summary_names_the_plan(mrknn):
    write_customers()
    fit = "fit", "train.csv", "-o", "model", "--features", "Height,Visits", "--partitions", 4
    assert "route: 4 partitions on disk" in mrknn.succeeds(*fit).err


def test_ids_are_read_only_when_asked_for(mrknn):
    write("train.csv", "id,x,y\nfirst row,0.5,a\nsecond row,1.5,b\n")
    write("test.csv", "x\n0\n")
    mrknn.succeeds("fit", "train.csv", "-o", "model")
    (data,) = Path("model").glob("data-*")
    data.write_bytes(data.read_bytes().replace(b"first row", b"worst row"))
    assert ask(mrknn, "-k", 1) == {"0": "a"}
    assert f"{data.name} has been altered" in refusal(mrknn, "--neighbors", 1)


def test_a_released_model_gives_its_old_answers(mrknn):
    """`saved/stored_1` came from `mrknn fit` in stored format 1, and is never written again."""
    saved = Path(__file__).parent / "saved"
    files = "--model", str(saved / "stored_1"), "--test", str(saved / "test.csv")
    assert main(["predict", *files, "--proba", "--neighbors", "2", "-o", "out.csv"]) == 0
    assert Path("out.csv").read_text() == (saved / "answers.csv").read_text()
