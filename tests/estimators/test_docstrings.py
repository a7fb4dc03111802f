"""The examples in the public classes' docstrings."""

import doctest

import pytest

import mrknn


@pytest.mark.parametrize("name", mrknn.__all__)
def test_example(name):
    example = doctest.DocTestParser().get_doctest(getattr(mrknn, name).__doc__, {}, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted > 0
    assert result.failed == 0
