"""Parquet as data lakes hold it: partitions, indexes, embeddings, times and other types."""

import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mrknn import MRKNNClassifier
from tests.cli.formats import as_csv, as_json_lines
from tests.cli.tables import write

DETAIL = "-k", 3, "--proba", "--weights", "distance"


@pytest.fixture
def flights(mrknn):
    random = np.random.default_rng(0)
    origins = np.repeat(["EWR", "J/K"], 15)
    frame = pd.DataFrame({"origin": origins, "x": random.random(30), "y": list("aab") * 10})
    write("train.csv", as_csv(frame))
    write("test.csv", as_csv(frame.assign(x=random.random(30))))
    return frame


def test_folders_are_columns(mrknn, flights):
    flights.to_parquet("split=train/lake", partition_cols=["origin"], index=False)
    write("split=train/lake/_temporary/0/part.parquet", flights.to_parquet())
    lake, expected = "split=train/lake", mrknn.predict(*DETAIL)
    for pattern in (lake, f"{lake}/**/*.parquet", f"{lake}/origin=*"):
        assert mrknn.predict(*DETAIL, train=pattern) == expected
    write("origin=EWR/test.csv", as_csv(pd.read_csv("test.csv")[:15][["x"]]))
    found = mrknn.predict(*DETAIL, train=lake, test="origin=EWR")
    assert list(found.values()) == list(expected.values())[:15]


@pytest.mark.parametrize("pattern", ["lake", "lake/*/*.parquet"])
def test_a_delta_table_is_refused(mrknn, flights, pattern):
    flights.to_parquet("lake", partition_cols=["origin"])
    write("lake/_delta_log/0.json", "{}")
    assert "is a Delta Lake table" in mrknn.refusal(train=pattern)


def test_pandas_index_is_neither_label_nor_feature(mrknn, flights):
    flights.set_index("origin").to_parquet("train.parquet")
    assert mrknn.predict(train="train.parquet") == mrknn.predict("--drop", "origin")
    assert "'origin' left out" in mrknn.succeeds("tune", "train.parquet", "-q").err
    assert mrknn.predict("--features", "origin,x", train="train.parquet") == mrknn.predict()


@pytest.mark.parametrize("options", [["--drop", "text"], ["--features", "origin,x"]])
def test_unused_columns_are_not_read(mrknn, flights, options):
    flights.insert(1, "text", "long")
    flights.to_parquet("train.parquet")
    start = pq.read_metadata("train.parquet").row_group(0).column(1).dictionary_page_offset
    damaged = bytearray(Path("train.parquet").read_bytes())
    damaged[start : start + 16] = b"\xff" * 16
    write("train.parquet", bytes(damaged))
    assert "cannot be read" in mrknn.refusal(train="train.parquet")
    assert mrknn.predict(*options, train="train.parquet") == mrknn.predict()


@pytest.mark.parametrize("memory", ["1G", "4K"])
@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, as_json_lines, as_csv])
def test_a_list_is_an_embedding(mrknn, save, memory):
    random = np.random.default_rng(0)
    X, y = random.integers(-99, 99, (70, 4)) * [1, 8, 0.25, 64], random.choice(list("abc"), 70)
    frame = pd.DataFrame({"vector": list(X.astype(np.float32)), "y": y})
    write("train", save(frame[:50]))
    write("test", frame[50:].assign(vector=X[50:].tolist()).to_parquet())
    found = mrknn.predict(
        *DETAIL, "--metric", "cosine", "--memory", memory, train="train", test="test"
    )
    model = MRKNNClassifier(3, weights="distance", metric="cosine").fit(X[:50], y[:50])
    shares = [list(answer["proba"].values()) for answer in found.values()]
    assert shares == model.predict_proba(X[50:]).tolist()


@pytest.mark.parametrize("cell", [None, [1.0], [1.0, None], [1.0, np.inf]])
def test_an_embedding_has_one_length_and_no_gaps(mrknn, cell):
    pq.write_table(pa.table({"v": [[1.0, 2], [3.0, 4], cell], "y": list("aba")}), "train")
    assert "row 3, column 'v': the cell is not a list of 2" in mrknn("tune", "train").err


@pytest.mark.parametrize(
    "ids", [pa.array([2**60 + 1, 7]), pa.array([3, 7], "int16"), pa.array(["007", "7"])]
)
def test_ids_keep_their_type(mrknn, ids):
    write("train.csv", "x,y\n0.5,a\n9,b\n")
    pq.write_table(pa.table({"id": ids, "x": [1, 8]}), "test")
    mrknn.succeeds("predict", "train.csv", "--test", "test", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["id"].combine_chunks() == ids
    assert list(mrknn.predict(test="test")) == list(map(str, ids.to_pylist()))


def test_rarer_types(mrknn):
    ids = [uuid.UUID(int=number) for number in (2**127, 2**100)]
    frame = pd.DataFrame(
        {"month": pd.period_range("2020-01", periods=2, freq="M"), "y": ["a", "b"]}
    )
    table = pa.table(frame).add_column(0, "id", pa.array([id.bytes for id in ids], pa.uuid()))
    table = table.add_column(1, "tags", pa.array(["{}", "[]"], pa.json_()))
    table = table.add_column(1, "bytes", pa.array([b"\xff", b"\xfe"]))
    pq.write_table(table, "plain")
    assert mrknn.predict("-k", 1, train="plain", test="plain") == dict(
        zip(map(str, ids), "ab", strict=True)
    )
    pq.write_table(table.add_column(1, "place", pa.array([{"x": 1}, {"x": 2}])), "nested")
    assert mrknn.refusal(train="nested", test="plain").endswith("--drop place\n")


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times,
        lambda times: times.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        lambda times: times.date,
        lambda times: (times[0] + (times - times[0]) / 1000).time,
    ],
)
def test_times_are_numbers_whether_typed_or_iso_text(mrknn, spell):
    days = np.array([0, 10, 100, 4, 7, 56])
    times = spell(pd.Timestamp("1969-12-25") + pd.to_timedelta(days, "D"))
    frame = pd.DataFrame({"when": times, "y": list("abcabc")})
    for train, test in [(as_csv, pd.DataFrame.to_parquet), (pd.DataFrame.to_parquet, as_csv)]:
        write("train", train(frame[:3]))
        write("test", test(frame[3:]))
        assert list(mrknn.predict("-k", 1, train="train", test="test").values()) == list("abc")


def test_a_cell_that_is_no_time(mrknn):
    write("train.csv", "when,y\n2024-01-01,a\n,b\n2024-01-03T10:00,a\n2024-02-30,b\n")
    assert (
        "line 5, column 'when': '2024-02-30' cannot be read as a time"
        in mrknn("tune", "train.csv").err
    )
