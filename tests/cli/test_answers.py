"""Regression, neighbours, kept columns and reports, against scikit-learn and pandas."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import KFold, cross_validate
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors

from tests.cli.tables import HEADER, PLANS, write, write_customers

PREDICT = "predict", "train.csv", "--test", "test.csv"
REGRESS = "--task", "regress", "--scale", "none"


@pytest.fixture
def numbers(mrknn):
    """Save two tables whose label is a number, and return each one's rows and labels."""
    random, tables = np.random.default_rng(0), []
    for name, n_rows in ("train", 90), ("test", 20):
        rows = random.random((n_rows, 2))
        values = 1e3 + rows.sum(axis=1) + random.normal(0, 0.1, n_rows)
        write(f"{name}.csv", [["a", "b", "y"], *np.c_[rows, values].tolist()])
        tables += [rows, values]
    return tables


def table_of(text):
    return np.array(
        [line.split() for line in text.splitlines() if line.split()[0].isdigit()], float
    )


def read_json(path):
    return json.loads(Path(path).read_bytes(), parse_constant=pytest.fail)


@pytest.mark.parametrize("memory", ["1G", "4K"])
def test_regression(mrknn, numbers, memory):
    rows, values, queries, truths = numbers
    options = "--max-k", 4, "--memory", memory, "--report", "report.json", "--plot", "k.svg"
    table = table_of(mrknn.succeeds(*PREDICT, *REGRESS, *options).out)
    found, report = np.array(list(read_json("predictions.json").values())), read_json("report.json")
    for k, scores in enumerate(report["scores"], 1):
        expected = KNeighborsRegressor(k).fit(rows, values).predict(queries)
        np.testing.assert_allclose(found[:, k - 1], expected, rtol=1e-14)
        rmse, r2 = (
            metrics.root_mean_squared_error(truths, expected),
            metrics.r2_score(truths, expected),
        )
        assert scores == pytest.approx({"k": k, "rmse": rmse, "r2": r2})
        assert table[k - 1] == pytest.approx([k, rmse, r2], abs=1e-4)
    assert (k, report["k"]) == (4, table[:, 1].argmin() + 1)


def test_r2_of_equal_labels_is_not_a_figure(mrknn, numbers):
    write("test.csv", "a,b,y\n0,0,7\n1,1,7\n1,0,\n")
    mrknn.succeeds(*PREDICT, *REGRESS, "-k", 1, "--report", "report.json")
    report = read_json("report.json")
    assert (report["n_rows"], report["scores"][0]["r2"]) == (2, None)


@pytest.mark.parametrize("options", [[], ["--cv", 3]])
def test_tuning_a_regressor(mrknn, numbers, options):
    rows, values = numbers[:2]
    outcome = mrknn.succeeds("tune", "train.csv", *REGRESS, "--max-k", 3, *options)
    table = table_of(outcome.out)
    for k, found in enumerate(table, 1):
        model = KNeighborsRegressor(k).fit(rows, values)
        left_out = model.predict(None)
        scores = (
            metrics.root_mean_squared_error(values, left_out),
            metrics.r2_score(values, left_out),
        )
        if options:
            folds, names = (
                KFold(3, shuffle=True, random_state=0),
                ["neg_root_mean_squared_error", "r2"],
            )
            results = cross_validate(model, rows, values, cv=folds, scoring=names)
            scores = [abs(results[f"test_{name}"].mean()) for name in names]
        assert found[:3] == pytest.approx([k, *scores], abs=1e-4)
    assert f"Best: -k {table[:, 2].argmax() + 1}, with r2" in outcome.out
    assert "is for classes" in mrknn("tune", "train.csv", *REGRESS, "--scoring", "f1").err


@pytest.mark.parametrize("memory", ["1G", "4K"])
@pytest.mark.parametrize("ids", [None, np.arange(90) * 7 + 100, [f"0{n}é" for n in range(90)]])
def test_neighbors(mrknn, numbers, memory, ids):
    rows, values, queries, _ = numbers
    table = pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1], "y": values})
    (table if ids is None else table.assign(id=ids)).to_parquet("train.parquet")
    options = *REGRESS, "--label", "y", "-k", 2, "--neighbors", 4, "--memory", memory
    found = mrknn.predict(*options, train="train.parquet").values()
    distances, nearest = NearestNeighbors(n_neighbors=4).fit(rows).kneighbors(queries)
    listed = {
        field: [[neighbor[field] for neighbor in row["neighbors"]] for row in found]
        for field in ("id", "label", "distance")
    }
    assert listed["id"] == (nearest if ids is None else np.array(ids)[nearest]).tolist()
    assert listed["label"] == values[nearest].tolist()
    np.testing.assert_allclose(listed["distance"], distances)
    means = values[nearest[:, :2]].mean(axis=1)
    np.testing.assert_allclose([row["prediction"] for row in found], means)


def test_text_stays_text_in_every_output(mrknn):
    texts, name = ["007", "=1+1", 'a "b", c\\', "100%s", "x\r=y", "猫, 1"], "=%s"
    rows = [[text, 10 * at, text] for at, text in enumerate(texts)]
    for file, table in [
        ("train.csv", [["id", "x", "y"], *rows]),
        ("test.csv", [["id", "x", name], *rows]),
    ]:
        with open(file, "w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows(table)
    for suffix in "json", "jsonl", "csv", "parquet":
        mrknn.succeeds(*PREDICT, "-k", 1, "--neighbors", 1, "--keep", name, "--format", suffix)
    nested = [
        {"prediction": text, "neighbors": [{"id": text, "label": text, "distance": 0}], name: text}
        for text in texts
    ]
    assert read_json("predictions.json") == dict(zip(texts, nested, strict=True))
    lines = map(json.loads, Path("predictions.jsonl").read_bytes().splitlines())
    assert list(lines) == [{"id": row[name]} | row for row in nested]
    names = ["id", "prediction", "neighbor1_id", "neighbor1_label", "neighbor1_distance"]
    table = pd.read_parquet("predictions.parquet")
    assert list(table) == [*names, name]
    assert table.to_numpy().tolist() == [[*[text] * 4, 0, text] for text in texts]
    safe = [f"'{text}" if text[0] == "=" else text for text in texts]
    with open("predictions.csv", newline="", encoding="utf-8") as stream:
        assert list(csv.reader(stream)) == [[*names, f"'{name}"]] + [
            [*[t] * 4, "0", t] for t in safe
        ]


def test_kept_columns_keep_their_types(mrknn):
    write("train.csv", "x,y\n0.5,a\n1.5,b\n")
    kept = {"n": [3, 4], "f": [0.1, np.inf], "b": [True, False], "t": ["07", None]}
    pd.DataFrame({"id": [8, 5], "x": [0, 2], **kept}).to_parquet("test.parquet")
    predict = "predict", "train.csv", "--test", "test.parquet", "-k", 1, "--keep", "n,f,b,t"
    mrknn.succeeds(*predict, "-o", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[list(kept)], pd.DataFrame(kept))
    assert mrknn.succeeds(*predict, "-o", "-", "--format", "jsonl").out.splitlines() == [
        '{"id": 8, "prediction": "a", "n": 3, "f": 0.1, "b": true, "t": "07"}',
        '{"id": 5, "prediction": "b", "n": 4, "f": null, "b": false, "t": null}',
    ]


@pytest.mark.parametrize("options", [["--max-k", 6], ["--max-k", 6, "-k", 2, "--memory", "8K"]])
def test_the_report(mrknn, options):
    _, test = write_customers(n_test=60)
    test[0][5], test[1][5] = "", "gold"
    write("test.csv", [HEADER, *test])
    by_k = np.array(list(mrknn.predict("--max-k", 6).values()))[1:].T
    mrknn.predict(*options, "--report", "report.json")
    report, truths, labels = read_json("report.json"), [r[5] for r in test[1:]], [*PLANS, "gold"]
    accuracies = [metrics.accuracy_score(truths, found) for found in by_k]
    assert report["scores"] == [{"k": k, "accuracy": own} for k, own in enumerate(accuracies, 1)]
    assert report["k"] == (2 if "-k" in options else np.argmax(accuracies) + 1)
    found = by_k[report["k"] - 1]
    counts = metrics.confusion_matrix(truths, found, labels=labels).tolist()
    assert report["confusion_matrix"] == {"labels": labels, "counts": counts}
    expected = metrics.precision_recall_fscore_support(truths, found, labels=PLANS)
    for plan, precision, recall, _, support in zip(PLANS, *expected, strict=True):
        assert report["classes"][plan] == {
            "precision": precision,
            "recall": recall,
            "support": support,
        }
    assert report["classes"]["gold"] == {"precision": None, "recall": 0, "support": 1}


def test_one_k_draws_the_confusion_matrix(mrknn):
    write("train.csv", "x,y\n0.5,$\\frac$\n1.5,<b>\n")
    mrknn.predict("-k", 1, "--plot", "matrix.svg", test="train.csv")
    picture = Path("matrix.svg").read_text()
    assert "Predicted label" in picture
    assert "frac$" in picture
    assert "<b>" not in picture


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--keep", "id"], "already has a column 'id'"),
        (["--keep", "Weight"], "no column 'Weight'"),
        (["--neighbors", 121], "only 120 training rows"),
        (["--report", "test.csv"], "one of the input files"),
        (["--report", "-"], "needs a file"),
        (["--report", "r.json", "--test", "bare.csv"], "has ids, but bare.csv has none"),
        (["--task", "regress", "--label", "Visits", "--proba"], "--proba is for classes"),
        (["--task", "regress", "--class-weight", "balanced"], "--class-weight is for classes"),
    ],
)
def test_bad_options(mrknn, options, cause):
    _, test = write_customers()
    write("bare.csv", [row[1:5] for row in [HEADER, *test]])
    assert cause in mrknn.refusal(*options)
