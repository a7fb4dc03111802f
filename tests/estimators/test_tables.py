"""With `scale`, X is a table, read as the command reads files."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV

from mrknn import MRKNNClassifier, MRKNNClassifierCV, MRKNNRegressor
from mrknn.cli import main
from mrknn.search import Metric
from mrknn.tables.encode.encoder import Encoder, Summary
from mrknn.tables.encode.frames import read_table


def trees(n_rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "soil": rng.choice(np.array(["clay", "loam", "sand", None]), n_rows),
            "height": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(20, 5, n_rows)),
            "rings": rng.integers(0, 90, n_rows),
            "site": rng.choice([f"site {at}" for at in range(6 + seed)], n_rows),
            "is_pruned": rng.random(n_rows) < 0.3,
            "girth": rng.random(n_rows),
        }
    )
    return frame, np.where((frame.rings > 40) ^ (frame.soil == "clay"), "oak", "elm")


TRAIN, LABELS = trees(200, 0)
QUERIES, _ = trees(40, 2)
WEIGHTS = {"rings": 3, "soil": 0.5, "girth": 0}


def naive_distances(scale, p, weights):
    gaps = []
    for name, column in TRAIN.items():
        if name in ("soil", "site", "is_pruned"):
            rows, queries = (np.array(t[name].fillna("gap"), object) for t in (TRAIN, QUERIES))
            gap = queries[:, None] != rows
        else:
            rows, queries = (t[name].fillna(column.median()).to_numpy() for t in (TRAIN, QUERIES))
            span = {"minmax": np.ptp(rows), "standard": rows.std(), "none": 1}[scale]
            gap = (queries[:, None] - rows) / span
        gaps.append(gap * weights.get(name, 1))
    return np.sort(np.linalg.norm(np.array(gaps, float), p, axis=0))[:, :5]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("scale, p", [("minmax", 2), ("standard", 1), ("none", 2), ("standard", 2)])
def test_distances(scale, p, weights):
    model = MRKNNClassifier(scale=scale, p=p, feature_weights=weights).fit(TRAIN, LABELS)
    expected = naive_distances(scale, p, weights or {})
    assert_allclose(model.kneighbors(QUERIES)[0], expected)
    assert_allclose(pickle.loads(pickle.dumps(model)).kneighbors(QUERIES)[0], expected)
    assert model.feature_names_in_.tolist() == list(TRAIN)


def test_other_metrics_get_scaled_numbers_and_a_feature_for_each_category():
    frame = TRAIN[["rings", "site", "girth"]]
    numbers = frame[["rings", "girth"]]
    rows = np.c_[(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(frame.site)]
    rows = rows.astype(float) * [2, 1, *[0.5**0.5] * 6]
    ours = MRKNNClassifier(scale="standard", metric="cosine", feature_weights={"rings": 2})
    theirs = MRKNNClassifier(metric="cosine").fit(rows, LABELS).kneighbors()[0]
    assert_allclose(ours.fit(frame, LABELS).kneighbors()[0], theirs, atol=1e-12)


def as_polars(frame):
    polars = pytest.importorskip("polars")
    return polars.from_pandas(frame).with_columns(polars.col("site").cast(polars.Categorical))


FORMS = {
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "polars": as_polars,
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda frame: frame.astype({"soil": "category", "site": "category"}),
    "objects": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
    "strings": lambda frame: frame.to_numpy(object).astype(str),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_a_table_gives_the_same_bits(form):
    model = MRKNNClassifier(scale="standard")
    expected = model.fit(TRAIN, LABELS).kneighbors(QUERIES)
    assert_array_equal(model.fit(form(TRAIN), LABELS).kneighbors(form(QUERIES)), expected)


@pytest.mark.parametrize("scale", ["minmax", "standard"])
def test_a_frame_gives_the_commands_predictions(scale, tmp_path):
    train, test, output = (str(tmp_path / f"{name}.csv") for name in ("train", "test", "out"))
    TRAIN.assign(label=LABELS).to_csv(train, index=False)
    QUERIES.to_csv(test, index=False)
    options = ["-k", "4", "--weights", "distance", "--proba", "--scale", scale, "-q"]
    assert main(["predict", train, "--test", test, "-o", output, *options]) == 0
    model = MRKNNClassifier(4, weights="distance", scale=scale).fit(TRAIN, LABELS)
    assert_allclose(pd.read_csv(output).iloc[:, -2:], model.predict_proba(QUERIES), atol=1e-6)


def test_columns_are_matched_by_name():
    model = MRKNNClassifier(scale="minmax").fit(TRAIN, LABELS)
    shuffled = QUERIES[QUERIES.columns[::-1]].assign(note=[[1]] * len(QUERIES))
    assert_array_equal(model.kneighbors(shuffled), model.kneighbors(QUERIES))


def test_a_column_of_gaps_has_any_kind():
    model = MRKNNClassifier(scale="minmax").fit(TRAIN, LABELS)
    expected = model.kneighbors(QUERIES.assign(soil="", height=TRAIN.height.median()))
    for gap in None, np.nan:
        assert_array_equal(model.kneighbors(QUERIES.assign(soil=gap, height=gap)), expected)


@pytest.mark.parametrize("codes", [pd.Categorical([1, 2, 9]), pd.cut([1, 2, 9], [0, 1, 2, 9])])
def test_categories_may_be_numbers_or_intervals(codes):
    frame = pd.DataFrame({"code": codes})
    model = MRKNNClassifier(3, scale="minmax").fit(frame, [0, 1, 2])
    assert_allclose(model.kneighbors(frame[:1])[0], [[0, 1, 1]])


def test_categories_that_are_numbers_may_come_back_as_plain_numbers():
    model = MRKNNClassifier(1, scale="minmax")
    model.fit(pd.DataFrame({"code": pd.Categorical([1, 2, 9])}), list("abc"))
    assert model.predict(pd.DataFrame({"code": [9.0, 2.0]})).tolist() == ["c", "b"]


START = 1_700_000_000_000_000_001
TICKS = np.array([0, 100, 200, 300, 1000])


@pytest.mark.parametrize(
    "times",
    [
        START + TICKS,
        np.uint64(2**64 - 1001) + TICKS.astype(np.uint64),
        pd.to_datetime(START + TICKS),
        pd.to_datetime(START + TICKS, utc=True).tz_convert("Asia/Tokyo"),
        pd.to_timedelta(TICKS, "s"),
        pd.to_datetime(TICKS, unit="D").date,
        pd.to_datetime(TICKS, unit="s").time,
    ],
    ids=["int64", "uint64", "nanoseconds", "zoned", "durations", "dates", "times"],
)
def test_times_are_numbers_that_keep_their_last_digits(times):
    frame = pd.DataFrame({"at": times})
    model = MRKNNRegressor(scale="minmax").fit(frame, TICKS)
    distances, ids = model.kneighbors(frame[3:4])
    assert ids.tolist() == [[3, 2, 1, 0, 4]]
    assert_allclose(distances, [[0, 0.1, 0.2, 0.3, 0.7]])


def test_dates_in_text_are_times():
    frame = pd.DataFrame({"day": ["2020-01-01", "2020-01-02", "2020-01-05"]})
    model = MRKNNRegressor(3, scale="minmax").fit(frame, range(3))
    for queries in frame, frame.astype("M8[s]"):
        assert_allclose(model.kneighbors(queries)[0][0], [0, 0.25, 1])


@pytest.mark.parametrize("columns", [["vector"], ["soil", "vector", "size"]])
def test_an_embedding_is_one_column_that_is_not_scaled(columns):
    frame = pd.DataFrame({"soil": "clay", "vector": [[0.0, 0], [3, 4], [30, 40]], "size": 1})
    for weight in 1, 2:
        model = MRKNNRegressor(3, scale="minmax", feature_weights={"vector": weight})
        distances = model.fit(frame[columns], range(3)).kneighbors(frame[:1])[0]
        assert_allclose(distances / weight, [[0, 5, 50]])
    with pytest.raises(ValueError, match="Column 'vector', row 1"):
        model.predict(frame[:2].assign(vector=[[1, 2], [3]]))


def test_dates_may_change_their_unit_and_have_gaps():
    days = pd.Series(pd.to_datetime(["2020-01-01", "2020-01-03", "2020-01-09", None]))
    model = MRKNNRegressor(4, scale="minmax").fit(days.astype("M8[ns]").to_frame(), range(4))
    for queries in days.astype("M8[s]"), days.dt.date:
        assert_allclose(model.kneighbors(queries.to_frame())[0][3], [0, 0, 0.25, 0.75])


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, np.ndarray.tolist])
def test_without_a_scale_whole_numbers_that_would_blur_are_refused(form):
    with pytest.raises(ValueError, match=r"Column '?0'? .* nanoseconds.* scale='minmax'"):
        MRKNNRegressor().fit(form(START + TICKS[:, None]), TICKS)
    apart = form(START + 10**6 * TICKS[:, None])
    assert_array_equal(MRKNNRegressor(1).fit(apart, TICKS).predict(apart), TICKS)


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_each_fold_has_its_own_scaling(scoring):
    frame = TRAIN.assign(girth=np.exp(20 * TRAIN.girth))
    options = {"scale": "standard", "feature_weights": {"girth": 9}}
    ours = MRKNNClassifierCV(6, cv=4, scoring=scoring, **options).fit(frame, LABELS)
    grid = {"n_neighbors": range(1, 7)}
    theirs = GridSearchCV(MRKNNClassifier(**options), grid, cv=4, scoring=scoring)
    theirs.fit(frame, LABELS)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))


def test_summaries_merge_and_the_encoder_is_plain_data():
    table = read_table(TRAIN)
    summary = Summary.of(table[:3], "standard")
    summary.merge(Summary.of(table[3:], "standard"))
    states = [
        json.dumps(Encoder.of(each, Metric()).state(), default=np.ndarray.tolist)
        for each in (summary, Summary.of(table, "standard"))
    ]
    assert states[0] == states[1]


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_feature_weights_without_a_scale_multiply_the_columns(metric, form):
    rows, weights = np.random.default_rng(0).random((200, 3)), np.array([2, 0, 0.3])
    ours = MRKNNClassifier(metric=metric, feature_weights=weights).fit(form(rows), LABELS)
    expected = MRKNNClassifier(metric=metric).fit(rows * weights, LABELS).kneighbors(rows * weights)
    for model in ours, pickle.loads(pickle.dumps(ours)):
        assert_allclose(model.kneighbors(form(rows))[0], expected[0], atol=1e-12)
        assert_array_equal(model.feature_weights_, weights)


@pytest.mark.parametrize("scale", [None, "minmax"])
@pytest.mark.parametrize("kind, options", [(MRKNNClassifier, {}), (MRKNNClassifierCV, {"cv": 2})])
def test_a_series_of_weights_is_matched_by_name(kind, options, scale):
    weights = pd.Series({"girth": 5, "rings": 2})
    model = kind(scale=scale, feature_weights=weights, **options)
    assert model.fit(TRAIN[["rings", "girth"]], LABELS).feature_weights_.tolist() == [2, 5]


@pytest.mark.parametrize(
    "parameters, frame, message",
    [
        ({"scale": None}, TRAIN, "Column 'soil' holds text.* scale='minmax'"),
        ({"scale": None}, pa.table(TRAIN[["girth", "site"]]), "'site' holds text.* scale='minmax'"),
        ({"scale": None}, pd.to_datetime(START + TRAIN.rings).to_frame(), "scale='minmax'"),
        ({"scale": "robust"}, TRAIN, "'scale' parameter"),
        ({}, TRAIN.assign(girth=np.inf), "Column 'girth', row 0, holds .*infinity"),
        ({}, TRAIN.assign(girth=[1, "a"] * 100), "Column 'girth' cannot be read"),
        ({}, TRAIN.assign(girth=[{"a": 1}] * 200), "Column 'girth' cannot be read"),
        ({}, TRAIN.rename(columns={"girth": "soil"}), "2 columns called 'soil'"),
        ({}, TRAIN[:9], "inconsistent numbers of samples"),
        ({}, TRAIN.girth, "Reshape your data"),
        ({"metric": "precomputed"}, TRAIN, "takes neither scale"),
        ({"feature_weights": {"width": 1}}, TRAIN, "names 'width', but X's columns are 'soil'"),
        ({"feature_weights": {"soil": -1}}, TRAIN, "Negative values in feature_weights"),
        ({"feature_weights": {"soil": np.nan}}, TRAIN, "feature_weights must hold a finite"),
        ({"feature_weights": [0] * 6}, TRAIN, "feature_weights .* all are zero"),
        ({"feature_weights": [1, 2]}, TRAIN, r"feature_weights must have shape \(6,\)"),
        ({"feature_weights": "best"}, TRAIN, "feature_weights.*'best'"),
        ({"feature_weights": [1] * 6, "metric": "hamming"}, TRAIN, "would have no effect"),
    ],
)
def test_bad_training_tables_are_named(parameters, frame, message):
    with pytest.raises(ValueError, match=message):
        MRKNNClassifier(**{"scale": "minmax"} | parameters).fit(frame, LABELS)


@pytest.mark.parametrize(
    "queries, message",
    [
        (QUERIES.rename(columns={"site": "place"}), "lacks column 'site'.* no column 'place'"),
        (QUERIES.assign(rings="many"), "'rings'.* held numbers .* now text"),
        (QUERIES.assign(soil=1.5), "'soil'.* held text .* now numbers"),
        (QUERIES.assign(rings=pd.Timestamp(0)), "'rings'.* now dates"),
        (QUERIES.to_numpy()[:, 1:], "X has 5 features.* expecting 6"),
    ],
)
def test_bad_queries_are_named(queries, message):
    with pytest.raises(ValueError, match=message):
        MRKNNClassifier(scale="minmax").fit(TRAIN, LABELS).predict(queries)


def test_metrics_that_spread_categories_out_limit_them():
    frame = pd.DataFrame({"postcode": np.arange(2001).astype(str)})
    with pytest.raises(ValueError, match="'postcode' has 2,001 categories"):
        MRKNNClassifier(scale="minmax", metric="cosine").fit(frame, np.arange(2001) % 2)
