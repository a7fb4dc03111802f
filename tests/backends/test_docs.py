"""The blocks of docs/clusters.md that need a cluster."""

import re

import numpy as np
import pytest

from tests.conftest import ROOT

PAGE = (ROOT / "docs" / "clusters.md").read_text()


@pytest.mark.parametrize(
    "word",
    [
        "dask",
        *(pytest.param(word, marks=getattr(pytest.mark, word)) for word in ("spark", "hadoop")),
    ],
)
def test_the_cluster_agrees_with_the_laptop(word, request):
    opening = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    [block] = [b for b in re.findall(r"```python cluster\n(.*?)```", PAGE, re.DOTALL) if word in b]
    if word == "spark":
        request.getfixturevalue("spark")
    elif word == "dask":
        address = request.getfixturevalue("dask_client").scheduler.address
        block = block.replace("tcp://scheduler:8786", address)
    names = {}
    exec(opening + block, names)
    names["model"].close()
    assert np.array_equal(names["on_cluster"], names["on_laptop"])
