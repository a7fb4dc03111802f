"""However files are cut into splits, the tasks read the rows that one reader would."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest

from mrknn.tables import splits
from mrknn.tables.errors import TableError
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.choices import Choices
from mrknn.tables.schema.layout import find_layout
from mrknn.tables.splits import UnsplittableError, cut_splits, read_split

WORDS = ["plain", "a, b", 'say "hi"', "é"]
ROWS = [[at + 0.5, WORDS[at * 7 % 4], "yes" if at % 3 else "no"] for at in range(400)]
NAMES = ["x", "word", "label"]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([NAMES, *rows])
    return text.getvalue().encode()


def as_parquet(rows):
    return pd.DataFrame(rows, columns=NAMES).to_parquet(row_group_size=30)


def read(folder, split_bytes):
    """Return each split's chunks."""
    files = find_files([str(folder)])
    layout = find_layout(files, Dialect(), Choices(no_id=True))
    return [list(read_split(split, layout)) for split in cut_splits(files, split_bytes)]


def rows_of(parts):
    return [
        [x, chunk.texts[0].values[word], chunk.labels.values[label]]
        for chunks in parts
        for chunk in chunks
        for x, word, label in zip(
            chunk.numbers[0], chunk.texts[0].codes, chunk.labels.codes, strict=True
        )
    ]


CONTENTS = {
    "windows.csv": b"\xef\xbb\xbf" + as_csv(ROWS, quoting=csv.QUOTE_NONNUMERIC),
    "unended.tsv": as_csv(ROWS, delimiter="\t", lineterminator="\n").rstrip(),
    "a.jsonl": "\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in ROWS).encode(),
    "a.parquet": as_parquet(ROWS),
    "000000_0": as_parquet(ROWS),
}


@pytest.mark.parametrize("name", CONTENTS)
def test_a_large_file_is_cut(name, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "FOOTER_BYTES", 100)
    (tmp_path / name).write_bytes(CONTENTS[name])
    for split_bytes in np.random.default_rng(0).integers(600, 3000, 3).tolist():
        parts = read(tmp_path, split_bytes)
        assert sum(map(bool, parts)) > 2
        assert rows_of(parts) == ROWS


def test_small_files_are_joined_and_compressed_ones_left_whole(tmp_path):
    for start in range(0, 100, 10):
        (tmp_path / f"a{start:02}.csv").write_bytes(as_csv(ROWS[start : start + 10]))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(as_csv(ROWS[100:])))
    parts = read(tmp_path, 700)
    assert len(parts) == 5
    assert rows_of(parts) == ROWS


def test_no_cut_falls_inside_quotes(tmp_path):
    """The second line of each long cell would pass for a row."""
    rows = [
        [x, 'two "lines"\n9,more' if at % 9 == 8 else word, label]
        for at, (x, word, label) in enumerate(ROWS[:150])
    ]
    (tmp_path / "a.csv").write_bytes(as_csv(rows))
    outcomes = set()
    for split_bytes in range(420, 1500, 40):
        try:
            outcomes.add(rows_of(read(tmp_path, split_bytes)) == rows)
        except UnsplittableError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_a_compressed_file_under_a_plain_name_is_not_cut(tmp_path):
    (tmp_path / "a.csv").write_bytes(gzip.compress(as_csv(ROWS)))
    with pytest.raises(UnsplittableError):
        read(tmp_path, 500)


def test_faults_and_rows_are_placed_in_the_file_itself(tmp_path):
    (tmp_path / "a.parquet").write_bytes(as_parquet(ROWS))
    last = [chunk for chunks in read(tmp_path, 1000) for chunk in chunks][-1]
    assert last.place(last.n_rows - 1).endswith("a.parquet, row 400")
    (tmp_path / "a.parquet").unlink()

    (tmp_path / "a.csv").write_bytes(text := as_csv([*ROWS[:390], ["tall", "é", "no"], *ROWS[:3]]))
    with pytest.raises(TableError, match=r"line \d+ after byte .*'tall'") as raised:
        read(tmp_path, 1000)
    line, _, _, byte = str(raised.value).partition("line ")[2].split()[:4]
    assert text[int(byte.replace(",", "")) :].splitlines()[int(line) - 1].startswith(b"tall")
