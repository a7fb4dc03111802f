import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mrknn.tables.errors import TableError
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.choices import Choices
from mrknn.tables.schema.layout import Layout, find_layout
from mrknn.tables.schema.parsing import open_chunks
from mrknn.tables.schema.queries import Queries
from mrknn.tables.schema.survey import survey_file


@pytest.fixture
def save(tmp_path):
    def save(content, name="train"):
        if isinstance(content, str):
            (tmp_path / name).write_text(content)
        else:
            pq.write_table(pa.table(content), tmp_path / name)
        return find_files([str(tmp_path / name)])[0]

    return save


def test_a_layout_survives_json(save):
    file = save('id,when,v,town,none,y\n5,2024-01-01,"[1, 2]",a,,1\n9,2024-01-02,"[3, 4]",b,,2\n')
    other = file._replace(name="other")
    layout = find_layout([file, other], Dialect(), Choices(categorical=["town"]))
    assert all([layout.ids, layout.times, layout.vectors, layout.unseen, layout.spellings])
    saved = json.loads(json.dumps(layout.to_json()))
    assert Layout.from_json(saved) == layout
    for damaged in (saved | {"label": 9}, saved | {"heading": {}}, saved | {"more": 1}):
        with pytest.raises(ValueError, match="malformed"):
            Layout.from_json(damaged)


def test_regression_targets(save):
    file = save("x;y\n5;0,5\n7;-2\n")
    layout = find_layout([file], Dialect(), Choices(task="regress"))
    survey_file(layout, False, file).check()
    (chunk,) = open_chunks(file, layout)[1]
    assert (chunk.targets.tolist(), chunk.labels) == ([0.5, -2], None)
    queries = Queries([save("x,y\n1,?\n2,3.5\n", "test")], layout)
    assert queries.n_labelled == 1
    np.testing.assert_equal(next(queries.chunks()).targets, [np.nan, 3.5])


@pytest.mark.parametrize(("cell", "cause"), [("", "is empty"), ("tall", "is 'tall', but")])
def test_a_target_must_be_a_number(save, cell, cause):
    file = save(f"x,y\n5,0.5\n7,{cell}\n")
    layout = find_layout([file], Dialect(), Choices(task="regress"))
    with pytest.raises(TableError, match=f"line 3: the label, in column 'y', {cause}"):
        survey_file(layout, False, file)


def test_kept_columns_and_training_ids_keep_their_types(save):
    file = save({"id": [8, 5], "x": [0.5, 2], "y": ["a", "b"]})
    layout = find_layout([file], Dialect(), Choices(keep=["note,x"], training_ids=True))
    assert next(open_chunks(file, layout)[1]).keys == pa.array([8, 5])
    queries = Queries([save({"x": [1, 3], "note": [" 007", None]}, "test")], layout)
    assert queries.kept_names == ["note", "x"]
    assert next(queries.chunks()).cut(0, 1).kept == (pa.array([" 007"]), pa.array([1]))


def test_many_categories(save, monkeypatch):
    towns = [f"town {number}" for number in range(40_000)]
    file = save({"town": [*towns, *towns, " town 7 ", "N/A"], "y": ["a", "b"] * 40_001})
    layout = find_layout([file], Dialect(), Choices())
    survey = survey_file(layout, False, file)
    survey.check()
    assert survey.texts[0].counts == dict.fromkeys(towns, 2) | {"town 7": 3, "": 1}
    monkeypatch.setattr("mrknn.tables.schema.survey.MOST_CATEGORIES", 39_000)
    with pytest.raises(TableError, match="over 39,000 different values"):
        survey_file(layout, False, file)
