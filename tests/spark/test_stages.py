"""The stages give the local estimators' bits, on every plan."""

import os
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from pyspark.errors import PythonException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions

import mrknn
from mrknn import MRKNNClassifier, MRKNNRegressor, MRKNNRegressorCV
from mrknn.backends import BackendError
from mrknn.spark import (
    SparkMRKNNClassifier,
    SparkMRKNNClassifierModel,
    SparkMRKNNRegressor,
    SparkMRKNNRegressorModel,
)
from tests import clusters, reference
from tests.backends.checks import assert_same_bits, wait_until
from tests.clusters import faults
from tests.conftest import ROOT
from tests.spark.frames import MIXED, POINT, TEST, TRAIN, assert_same_answers, column, points

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def train(spark):
    return spark.createDataFrame(TRAIN).coalesce(3)


@pytest.fixture(scope="module")
def test(spark):
    return spark.createDataFrame(TEST)


def count_shuffles(frame):
    return frame._jdf.queryExecution().sparkPlan().toString().count("Exchange")


@pytest.mark.parametrize(
    ("n_partitions", "metric", "n_shuffles"),
    [(None, "euclidean", 0), (9, "manhattan", 3), (3, "cosine", 3)],
    ids=["replicate", "route", "grid"],
)
def test_shuffled_rows_with_ties_get_the_local_answers(
    train, test, shared, n_partitions, metric, n_shuffles
):
    asked = {"n_neighbors": 4, "max_k": 9, "metric": metric}
    stage = SparkMRKNNClassifier(features_col=POINT, n_partitions=n_partitions, **asked, **shared)
    model = stage.fit(train.repartition(3, "value"))
    assert count_shuffles(model.transform(test)) == n_shuffles
    found = model.transform(test.repartition(2, "value"))
    local = MRKNNClassifier(**asked).fit(points(TRAIN), TRAIN["label"].to_numpy())
    rows = assert_same_answers(found, local, points(TEST))
    assert found.columns == [*test.columns, "prediction", "probability", "predictions"]
    assert sorted(row[:-3] for row in rows) == sorted(map(tuple, test.collect()))


def test_a_table_is_encoded_as_it_is_locally_and_opens_in_python(train, test, shared, shared_path):
    asked = {"n_neighbors": 7, "max_k": 3, "scale": "standard", "class_weight": "balanced"}
    stage = SparkMRKNNClassifier(features_col=MIXED, label_col="name", n_partitions=2, **shared)
    model = stage.setParams(**asked).fit(train.repartition(3, "value"))
    local = MRKNNClassifier(**asked).fit(TRAIN.select(MIXED), TRAIN["name"].to_pylist())
    assert_same_answers(model.transform(test), local, TEST.select(MIXED))
    assert model.classes_.tolist() == ["A", "b", "é"]

    model.save(path := shared_path / "saved")
    assert_array_equal(mrknn.load(path).predict_proba(TEST), local.predict_proba(TEST))
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in shared_path.iterdir()} == {0o700}
    with pytest.raises(FileExistsError, match="overwrite"):
        model.save(path)
    model.close()
    assert list(shared_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="closed"):
        model.transform(test)


def test_rows_keep_their_order_as_ids(train, shared, shared_path):
    stage = SparkMRKNNRegressor(features_col=POINT, label_col="value", n_partitions=5, **shared)
    stage.fit(train).save(shared_path / "saved")
    found = mrknn.load(shared_path / "saved").kneighbors(TEST.select(POINT).to_pandas())
    assert_same_bits(found, reference.neighbors(points(TRAIN), points(TEST), 5, "euclidean"))


def test_weighted_regression_of_an_array_column(train, test, shared):
    asked = {"max_k": 6, "weights": "distance", "scale": "minmax"}
    stage = SparkMRKNNRegressor(label_col="value", weight_col="weight", n_partitions=4, **shared)
    array = functions.array("x", "`y.z`")
    model = stage.setParams(**asked).fit(train.withColumn("features", array))
    targets, weights = TRAIN["value"].to_numpy(), TRAIN["weight"].to_numpy()
    local = MRKNNRegressor(**asked).fit(points(TRAIN), targets, sample_weight=weights)
    assert_same_answers(model.transform(test.withColumn("features", array)), local, points(TEST))


def test_a_pipeline_is_tuned_saved_and_loaded(train, test, shared, shared_path):
    # The assembler makes sparse vectors of rows that are mostly zeros, and dense ones of the rest.
    names = ["x", "twice", "thrice", "flag"]
    more = {"twice": functions.col("`y.z`") * 2, "thrice": functions.col("x") * 3}
    train, test = (frame.withColumns(more).drop("y.z") for frame in (train, test))
    stage = SparkMRKNNClassifier(**shared)
    stage.save(str(shared_path / "unfitted"))
    stage = SparkMRKNNClassifier.load(str(shared_path / "unfitted"))
    pipeline = Pipeline(stages=[VectorAssembler(inputCols=names, outputCol="features"), stage])
    pipeline.fit(train).save(path := str(shared_path / "pipeline"))
    X, queries = (np.array(frame.select(names).collect(), float) for frame in (train, test))
    local = MRKNNClassifier().fit(X, y := TRAIN["label"].to_numpy())
    assert_same_answers(PipelineModel.load(path).transform(test), local, queries)

    before, folds = len(list(shared_path.iterdir())), np.arange(len(y)) % 2
    tuned = CrossValidator(
        estimator=stage.setParams(features_col=names),
        estimatorParamMaps=ParamGridBuilder().addGrid(stage.n_neighbors, [1, 30]).build(),
        evaluator=MulticlassClassificationEvaluator(metricName="accuracy"),
        numFolds=2,
        foldCol="fold",
        parallelism=2,
    ).fit(train.withColumn("fold", (functions.col("id") % 2).cast("int")))
    scores = [
        [MRKNNClassifier(k).fit(X[own], y[own]).score(X[~own], y[~own]) for k in (1, 30)]
        for own in (folds == 0, folds == 1)
    ]
    assert tuned.avgMetrics == pytest.approx(np.mean(scores, axis=0))
    assert len(list(shared_path.iterdir())) == before + 3, "A fit for each fold, and the last."


def test_a_model_made_in_python_transforms(test, shared, shared_path, tmp_path):
    X, queries = (table.select(POINT).to_pandas() for table in (TRAIN, TEST))
    local = MRKNNClassifier(3, feature_weights=[1, 4], n_partitions=3).fit(X, TRAIN["flag"])
    model = SparkMRKNNClassifierModel.from_estimator(local, features_col=POINT[::-1], **shared)
    assert_same_answers(model.transform(test), local, queries)

    tuned = MRKNNRegressorCV(max_k=4).fit(X, TRAIN["x"].to_numpy() ** 2)
    tuned.save(tmp_path / "tuned")
    model = SparkMRKNNRegressorModel.load(tmp_path / "tuned").setParams(**shared)
    rows = model.transform(test).collect()
    assert_array_equal(column(rows, "prediction"), tuned.predict(queries))
    with pytest.raises(ValueError, match="needs a MRKNNClassifier, not a MRKNNRegressorCV"):
        SparkMRKNNClassifierModel.load(tmp_path / "tuned")

    local.save(shared_path / "live")
    lazy = SparkMRKNNClassifierModel.load(shared_path / "live").transform(test)
    local.fit(X[:9], TRAIN["flag"][:9]).save(shared_path / "live")
    with pytest.raises(PythonException, match="has been replaced"):
        lazy.collect()


def test_a_model_of_the_command_transforms(test, shared_path):
    names, path = ["x", "gappy", "town", "embedding"], shared_path / "model"
    parquet.write_table(TRAIN.select([*names, "name"]), rows := shared_path / "train.parquet")
    command = "fit", rows, "--label", "name", "-k", "3", "-o", path
    subprocess.run([sys.executable, "-m", "mrknn", *command], cwd=ROOT, check=True)
    found = SparkMRKNNClassifierModel.load(path).transform(test)
    assert_same_answers(found, mrknn.load(path), TEST)


@pytest.mark.skipif(bool(clusters.KIND), reason="names no shared folder")
def test_the_manual_runs(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "spark.md").read_text()
    exec("\n".join(re.findall(r"```python cluster\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["ann"].predictions == ["yes", "yes", "yes", "no"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"features_col": ["x", "nope"]}, "features_col names 'nope'"),
        ({"features_col": ["x", "town"]}, "'town' holds string.*scale="),
        ({"features_col": ["serial"]}, "'serial' holds whole numbers too large"),
        ({"features_col": ["gappy"]}, "NaN"),
        ({"label_col": "value"}, "'value' holds fractions"),
        ({"label_col": "town"}, "'town' has a null"),
        ({"label_col": "when"}, "Labels must be .* not timestamp"),
        ({"weight_col": "value"}, "negative weight"),
        ({"n_neighbors": 0}, "'n_neighbors' .* above 0"),
        ({"weights": len}, "'weights' .* one of"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(train, shared, shared_path, params, message):
    with pytest.raises(ValueError, match=message):
        SparkMRKNNClassifier(**{"features_col": POINT} | shared | params).fit(train.coalesce(1))
    assert not any(shared_path.iterdir())


def test_too_few_rows_and_a_taken_name_are_refused(train, shared):
    stage = SparkMRKNNClassifier(features_col=POINT, **shared)
    with pytest.raises(ValueError, match="has no rows"):
        stage.fit(train.limit(0))
    model = stage.setParams(n_partitions=8).fit(train.filter("id < 3"))
    with pytest.raises(ValueError, match="n_neighbors is 5, but there are 3"):
        model.transform(train)
    model.setParams(n_neighbors=3)
    assert model.transform(train.filter("id < 0")).collect() == []
    with pytest.raises(ValueError, match="Set another prediction_col"):
        model.transform(model.transform(train))


@pytest.mark.skipif(not clusters.KIND, reason="needs tests/clusters/run")
def test_a_cluster_needs_a_shared_folder(train, tmp_path):
    stage = SparkMRKNNClassifier(features_col=POINT)
    with pytest.raises(BackendError, match=r"other machines.*shared_folder.*private"):
        stage.fit(train)
    with pytest.raises(BackendError, match=r"executor cannot open.*shared_folder"):
        stage.setParams(shared_folder=tmp_path).fit(train)


def test_a_routed_answer_outlives_a_worker_host(train, test, shared, shared_path, kill_host):
    marker = shared_path / "stalled"

    def stalling(batches):
        faults.stall_once(marker)
        yield from batches

    def kill_the_stalled_host():
        wait_until(marker.is_symlink, seconds=120)
        kill_host(os.readlink(marker))

    model = SparkMRKNNClassifier(features_col=POINT, n_partitions=6, **shared).fit(train)
    # By the last stage, the host holds some of what each shuffle wrote.
    found = model.transform(test.repartition(4, "value")).select("id", "prediction", "probability")
    local = MRKNNClassifier().fit(points(TRAIN), TRAIN["label"].to_numpy())
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_the_stalled_host)
        assert_same_answers(found.mapInArrow(stalling, found.schema), local, points(TEST))
        killing.result()


OVER_CONNECT = """
import socket, sys
from pyspark.sql import SparkSession
from mrknn.spark import SparkMRKNNClassifier, SparkMRKNNClassifierModel

with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
settings = {
    "spark.master": "local[2]",
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.connect.grpc.binding.port": port,
    "spark.ui.enabled": "false",
}
server = SparkSession.builder.config(map=settings).getOrCreate()
spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
rows = spark.range(100).selectExpr("id", "if(id < 50, 'low', 'high') AS label", "'a' AS same")
stage = SparkMRKNNClassifier(features_col=["id", "same"], scale="minmax", n_partitions=3)
stage.fit(rows).write().session(spark).save(sys.argv[1])
found = SparkMRKNNClassifierModel.load(sys.argv[1]).transform(rows)
print(type(found).__module__, sum(row.label == row.prediction for row in found.collect()))
"""


@pytest.mark.skipif(bool(clusters.KIND), reason="starts a local session")
def test_local_mode_needs_no_folder_even_over_spark_connect(tmp_path):
    pytest.importorskip("grpc_status")
    (scratch := tmp_path / "scratch").mkdir()
    variables = {"PYSPARK_PYTHON": sys.executable, "TMPDIR": str(scratch)}
    command = [sys.executable, "-c", OVER_CONNECT, tmp_path / "model"]
    ran = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert ran.stdout.split() == ["pyspark.sql.connect.dataframe", "100"], ran.stderr
    assert not list(scratch.glob("mrknn-*"))
