"""The stages of mrknn.spark, from Parquet to Parquet, on local[2] at Spark's default memory.

    python -m benchmarks.spark cost       # a query's CPU time and shuffle, on each plan
    python -m benchmarks.spark large      # 100 million rows; it needs 20 GB of temporary files
    python -m benchmarks.spark points [--sedona JAR...]   # against ST_KNN, or else a cross join

CPU time is that of this process and all its descendants: the JVM and its Python workers.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import mrknn
from benchmarks.timing import Report, describe_machine, figure
from mrknn.spark import SparkMRKNNClassifier

K = 10
N_CLASSES = 3
FILE_ROWS = 1_000_000
N_CHECKED = 20
# Rows, features, queries, and the limit on CPU time for each number of partitions.
COSTS = [
    (4_000_000, 3, 4_000_000, {1: 3, 16: 4, 64: 4}),
    (100_000, 128, 100_000, {1: 1.3}),
]
MOST_SHUFFLED_BYTES = 150
SEDONA = {
    "spark.sql.extensions": "org.apache.sedona.sql.SedonaSqlExtensions",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.kryo.registrator": "org.apache.sedona.core.serde.SedonaKryoRegistrator",
}
ST_KNN = f"""
    SELECT q.id, t.label
    FROM (SELECT id, ST_Point(x0, x1) AS at FROM queries) q
    JOIN (SELECT label, ST_Point(x0, x1) AS at FROM training) t ON ST_KNN(q.at, t.at, {K}, false)
"""
CROSS_JOIN = """
    SELECT q.id, t.label, row_number() OVER (
        PARTITION BY q.id ORDER BY (q.x0 - t.x0) * (q.x0 - t.x0) + (q.x1 - t.x1) * (q.x1 - t.x1)
    ) AS place FROM queries q CROSS JOIN training t
"""
VOTE = "SELECT id, mode(label, true) AS prediction FROM ({}) {} GROUP BY id"


class Usage(NamedTuple):
    """Seconds on the clock and of CPU, and bytes shuffled."""

    seconds: float
    cpu: float
    shuffled: int


class Points(NamedTuple):
    """Random rows: a few columns of uniform doubles, or one array column of Gaussian floats."""

    n_rows: int
    n_features: int
    seed: int

    @property
    def columns(self) -> str | list[str]:
        return "features" if self.n_features > 3 else [f"x{at}" for at in range(self.n_features)]

    def parts(self) -> Iterator[tuple[Any, Any]]:
        """Yield the rows and labels of each file. There are at least two, for the two cores."""
        rng, size = np.random.default_rng(self.seed), min(FILE_ROWS, self.n_rows // 2)
        for _ in range(self.n_rows // size):
            shape, is_wide = (size, self.n_features), self.columns == "features"
            rows = rng.standard_normal(shape, np.float32) if is_wide else rng.random(shape)
            yield rows, rng.integers(N_CLASSES, size=size)

    def write(self, folder: Path) -> str:
        """Write Parquet files to a new folder inside `folder`."""
        (folder := folder / "-".join(map(str, self))).mkdir()
        for number, (rows, labels) in enumerate(self.parts()):
            if self.columns == "features":
                columns = {"features": pa.FixedSizeListArray.from_arrays(rows.ravel(), len(rows.T))}
            else:
                columns = dict(zip(self.columns, rows.T, strict=True))
            columns |= {"id": np.arange(len(rows)) + number * len(rows), "label": labels}
            pq.write_table(pa.table(columns), folder / f"{number:03}.parquet", use_dictionary=False)
        return str(folder)


def cpu_seconds() -> float:
    """Return the CPU time so far of this process and its descendants, living or not."""
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def use(spark: SparkSession, run: Callable[[], Any]) -> Usage:
    """Measure one call."""

    def shuffled() -> int:
        context = spark.sparkContext._jsc.sc()
        context.listenerBus().waitUntilEmpty()
        return context.statusStore().executorList(True).head().totalShuffleWrite()

    before = shuffled(), cpu_seconds(), time.perf_counter()
    run()
    return Usage(time.perf_counter() - before[2], cpu_seconds() - before[1], shuffled() - before[0])


def warm(spark: SparkSession, run: Callable[[], Any], n_turns: int = 3) -> Usage:
    """Return the best of each figure over some calls, of which the first warms up."""
    return Usage(*map(min, zip(*(use(spark, run) for _ in range(n_turns)), strict=True)))


def fit(spark: SparkSession, path: str, points: Points, n_partitions: int | None = None) -> Any:
    stage = SparkMRKNNClassifier(n_neighbors=K, features_col=points.columns, probability_col="")
    return stage.setParams(n_partitions=n_partitions).fit(spark.read.parquet(path))


def predict(spark: SparkSession, model: Any, path: str, output: Path) -> None:
    found = model.transform(spark.read.parquet(path).drop("label"))
    found.select("id", "prediction").write.parquet(str(output), "overwrite")


def read_predictions(output: Path) -> Any:
    return pq.read_table(output).sort_by("id")["prediction"].to_numpy()


def cost(spark: SparkSession, folder: Path, report: Report) -> None:
    """Compare a query's CPU time with that of `predict` on an array, on one thread."""
    titles = "Local CPU (µs a query)", "Spark's CPU (µs)", "Ratio", "Shuffled (bytes a query)"
    report.table("Rows x features, queries", "Partitions", *titles)
    for n_rows, n_features, n_queries, limits in COSTS:
        training, queries = Points(n_rows, n_features, 0), Points(n_queries, n_features, 1)
        train, test, output = training.write(folder), queries.write(folder), folder / "output"
        rows, labels = map(np.concatenate, zip(*training.parts(), strict=True))
        local = mrknn.MRKNNClassifier(K, n_jobs=1).fit(rows, labels)
        asked, times = np.concatenate([part for part, _ in queries.parts()]), []
        for _ in range(2):
            start = time.process_time()
            expected = local.predict(asked)
            times.append(time.process_time() - start)
        for n_partitions, limit in limits.items():
            model = fit(spark, train, training, n_partitions)
            used = warm(spark, partial(predict, spark, model, test, output))
            np.testing.assert_array_equal(read_predictions(output), expected)
            model.close()
            name, ratio = f"{n_rows:,} x {n_features}, {n_queries:,}", used.cpu / min(times)
            each = (1e6 * seconds / n_queries for seconds in (min(times), used.cpu))
            shuffled = used.shuffled / n_queries
            report.row([name, n_partitions, *map(figure, [*each, ratio]), round(shuffled)])
            report.at_most(f"The ratio on {name} in {n_partitions}", ratio, limit)
            report.at_most(f"Bytes shuffled in {n_partitions}", shuffled, MOST_SHUFFLED_BYTES)


def by_brute_force(training: Points, queries: Any) -> Any:
    """Return the queries' classes. Random points do not tie."""
    nearest = [np.empty((0, 2))] * len(queries)
    for rows, labels in training.parts():
        columns = np.ascontiguousarray(rows.T)
        for number, query in enumerate(queries):
            squares = sum((cells - at) ** 2 for cells, at in zip(columns, query, strict=True))
            best = squares.argpartition(K)[:K]
            found = np.vstack([nearest[number], np.c_[squares[best], labels[best]]])
            nearest[number] = found[found[:, 0].argsort()[:K]]
    return [np.bincount(found[:, 1].astype(int)).argmax() for found in nearest]


def large(spark: SparkSession, folder: Path, report: Report, n_rows: int) -> None:
    """Fit and predict once, watching the driver's memory."""
    training, queries = Points(n_rows, 3, 0), Points(n_rows // 10, 3, 1)
    train, test, output = training.write(folder), queries.write(folder), folder / "output"
    models = []
    steps = {
        f"Fit {n_rows:,} rows": lambda: models.append(fit(spark, train, training)),
        f"Predict {queries.n_rows:,}": lambda: predict(spark, models[0], test, output),
    }
    report.table("Step", "Seconds", "CPU seconds", "Shuffled (MB)", "Driver's Python, peak (MB)")
    for name, run in steps.items():
        used, peak = use(spark, run), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-6
        report.row([name, *map(figure, used[:2]), round(used.shuffled / 1e6), round(peak)])
        report.at_most("The driver's Python, in MB", peak, 500)
    found, sample = read_predictions(output), next(queries.parts())[0][:N_CHECKED]
    assert len(found) == queries.n_rows
    np.testing.assert_array_equal(found[:N_CHECKED], by_brute_force(training, sample))
    n_partitions = models[0]._model.source.n_partitions
    print(f"\n{n_partitions} partitions. {N_CHECKED} answers equal those of brute force.")


def points(
    spark: SparkSession, folder: Path, report: Report, n_rows: int, has_sedona: bool
) -> None:
    """Time a fit and prediction against the same in SQL."""
    name, sql, shape = "Cross join", VOTE.format(CROSS_JOIN, f"WHERE place <= {K}"), (20_000, 1000)
    if has_sedona:
        name, sql, shape = "Sedona's ST_KNN", VOTE.format(ST_KNN, ""), (n_rows, n_rows // 2)
    training, queries = Points(shape[0], 2, 0), Points(shape[1], 2, 1)
    train, test = training.write(folder), queries.write(folder)
    spark.read.parquet(train).createOrReplaceTempView("training")
    spark.read.parquet(test).createOrReplaceTempView("queries")
    ours = warm(spark, lambda: predict(spark, fit(spark, train, training), test, folder / "ours"))
    theirs = warm(spark, lambda: spark.sql(sql).write.parquet(str(folder / "sql"), "overwrite"))
    np.testing.assert_array_equal(*(read_predictions(folder / own) for own in ("ours", "sql")))
    report.table(f"{shape[0]:,} points, {shape[1]:,} queries", "Seconds", "CPU seconds")
    report.row(["mrknn, with its fit", *map(figure, ours[:2])])
    report.row([name, *map(figure, theirs[:2])])
    report.at_least(f"The speed over {name}", theirs.seconds / ours.seconds, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cost", "large", "points"])
    parser.add_argument("--rows", type=int, help="for large, and for Sedona")
    parser.add_argument("--sedona", nargs="+", metavar="JAR", help="built for this Spark")
    options, report = parser.parse_args(), Report()
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.master": "local[2]",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    if options.sedona:
        settings |= SEDONA | {"spark.jars": ",".join(options.sedona)}
    parts: dict[str, Callable[..., None]] = {
        "cost": cost,
        "large": partial(large, n_rows=options.rows or 100_000_000),
        "points": partial(points, n_rows=options.rows or 500_000, has_sedona=bool(options.sedona)),
    }
    print(f"k={K}. {describe_machine('pyspark')}")
    builder = SparkSession.builder.config(map=settings)
    with tempfile.TemporaryDirectory() as folder, builder.getOrCreate() as spark:
        parts[options.part](spark, Path(folder), report)
    report.finish()


if __name__ == "__main__":
    main()
