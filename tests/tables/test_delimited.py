import numpy as np
import pytest

from mrknn.tables.errors import TableError
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import find_files
from mrknn.tables.read.formats import read_cells


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr("mrknn.tables.read.delimited.BLOCK_BYTES", 256)

    def read(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_cells(find_files([str(path)])[0], Dialect()))

    return read


def untidy_table(line_end):
    """Return a table in which each row holds its own line number, and the next line's number."""
    random, text, line = np.random.default_rng(0), "", 1
    for _ in range(400):
        row = random.choice(["{},a", "{},a", '{},"a,\nb\nc"', "", "  ", ","]).format(line) + "\n"
        text, line = text + row, line + row.count("\n")
    return text.replace("\n", line_end), line


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_rows_know_their_lines(read, line_end):
    batches = read(untidy_table(line_end)[0])
    assert len(batches) > 5
    for cells in batches:
        assert cells.lines.tolist() == list(map(int, cells.columns[0].to_pylist()))


def test_a_row_of_the_wrong_width_is_placed(read):
    text, line = untidy_table("\n")
    with pytest.raises(TableError, match=f"line {line}: '1,2,3' has 3 fields"):
        read(text + "1,2,3\n" + text)


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("1,5;2,5;a\n3,5;4,5;b\n", ";"),
        ("x,notes\n1,a;b;c\n2,d;e;f\n", ","),
        ('1,"a;b"\n2,"c;d"\n', ","),
        ("1,5\ta, b\n2,5\tc, d\n", "\t"),
        ("x\n1\n", ","),
    ],
)
def test_separator(read, text, separator):
    assert read(text)[0].separator == separator


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (b"2,caf\xe9\n", "--encoding"),
        (b"2,caf\xe9,3\n", "--encoding|3 fields"),
        (b'2,"b\n' + b"1,a\n" * 500, "quote"),
        (b'2,"b\n1,a\n', "quote"),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_fault_far_down_the_file(read, ending, cause):
    with pytest.raises(TableError, match=cause):
        read(b"1,a\n" * 500 + ending)
