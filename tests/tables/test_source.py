import pickle

import pytest

from mrknn.search import Method
from mrknn.sources import Block
from mrknn.tables.encode.encoder import Encoder, Summary
from mrknn.tables.encode.source import TableSource, row_bytes
from mrknn.tables.errors import TableError
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.choices import Choices
from mrknn.tables.schema.layout import find_layout
from mrknn.tables.schema.survey import survey_file


@pytest.fixture
def source(tmp_path):
    (tmp_path / "1.csv").write_text("x,y\n0.5,b\n1.5,a\n2.5,c\n")
    (tmp_path / "2.csv").write_text("x,y\n3.5,a\n4.5,b\n")
    files = find_files([str(tmp_path)])
    layout = find_layout(files, Dialect(), Choices())
    survey, other = (survey_file(layout, False, file) for file in files)
    survey.merge(other)
    encoder = Encoder.of(Summary.of_files(survey, "minmax"), Method().metric)
    return TableSource(files, survey, encoder, Method(), 2 * row_bytes(1))


def test_a_copy_loads_blocks_with_their_ids_and_labels(source):
    source = pickle.loads(pickle.dumps(source))
    blocks = [*source.blocks(0), *source.blocks(1)]
    assert [block.rows.ravel().tolist() for block in blocks] == [[0.5, 1.5], [2.5], [3.5, 4.5]]
    _, rows, terms = Block.joined(blocks)
    classes = terms.codes[:, 0]
    assert (rows.tolist(), classes.tolist()) == ([0, 1, 2, 3, 4], [1, 0, 2, 0, 1])


@pytest.mark.parametrize("rows", ["3.5,a\n", "3.5,a\n4.5,b\n5.5,b\n", "3.5,a\n4.5,z\n"])
def test_a_changed_file_is_an_error(source, tmp_path, rows):
    (tmp_path / "2.csv").write_text("x,y\n" + rows)
    with pytest.raises(TableError, match="changed"):
        list(source.blocks(1))
