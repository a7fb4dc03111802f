"""Read LIBSVM and SVMlight files, as a column for each feature and then the label."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrknn.tables.errors import TableError
from mrknn.tables.read.files import File
from mrknn.tables.read.lines import faulty_line, in_runs, read_lines
from mrknn.tables.read.raw import Declared, Kind, RawBatch, contains_any

# Rows are made dense.
MOST_FEATURES = 20_000
NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
ROW = rf"^[^\s:,]+([ \t]+[0-9]{{1,9}}:({NUMBER}|nan|NaN))*$"


def find_indexes(file: File, encoding: str, at_least: range = range(1, 1)) -> range:
    """Return the indexes of a file's features. They start at 1, unless the file has a 0."""
    start, stop = at_least.start, at_least.stop
    for lines in read_lines(file, encoding, comment="#"):
        _, rows, indexes, _ = _parse(lines)
        if indexes.max(initial=0) > MOST_FEATURES:
            raise TableError(
                f"{lines.place(int(rows[indexes.argmax()]))} has feature {indexes.max():,}, but "
                f"the command takes at most {MOST_FEATURES:,}. In Python, MRKNNClassifier takes "
                "the sparse rows that sklearn.datasets.load_svmlight_file returns."
            )
        start, stop = int(indexes.min(initial=start)), int(indexes.max(initial=stop - 1)) + 1
    return range(start, stop)


def read_libsvm(file: File, encoding: str, at_least: range) -> Iterator[RawBatch]:
    """Yield a file's rows, with columns for these indexes and for any others that it has."""
    features = find_indexes(file, encoding, at_least)
    width = len(features)
    kinds = (Kind.NUMBER,) * width + (Kind.UNKNOWN,)
    declared = Declared(("",) * (width + 1), kinds, width, first_index=features.start)
    for batch in read_lines(file, encoding, comment="#"):
        for lines in in_runs(batch, width + 1):
            labels, rows, indexes, values = _parse(lines)
            numbers = np.zeros((width, len(labels)))
            numbers[indexes - features.start, rows] = pc.cast(values, pa.float64()).to_numpy()
            columns = [*map(pa.array, numbers), labels]
            yield RawBatch(file.name, columns, lines.lines, "libsvm", declared=declared)


def _parse(lines: RawBatch) -> tuple[pa.Array, NDArray[np.int64], NDArray[np.int64], pa.Array]:
    """Return the labels, and each entry's row, index and text."""
    text = lines.columns[0]
    if contains_any(text, "#q"):
        text = pc.replace_substring_regex(text, r"\s*#.*|\s+qid:[0-9]+", "")
    if (row := pc.match_substring_regex(text, ROW).index(False).as_py()) >= 0:
        raise faulty_line(lines, row, "is not one label and then features, such as 1 3:0.5 7:2")
    fields = pc.ascii_split_whitespace(text)
    entries = pc.list_slice(fields, 1)
    halves = pc.split_pattern(entries.flatten(), ":")
    indexes = pc.cast(pc.list_element(halves, 0), pa.int64()).to_numpy()
    rows = pc.list_parent_indices(entries).to_numpy()
    return pc.list_element(fields, 0), rows, indexes, pc.list_element(halves, 1)
