import json
from pathlib import Path
from typing import NamedTuple

import pytest

from mrknn.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs `mrknn` in this process, in a folder of its own."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self._capture.readouterr())

    def succeeds(self, *arguments):
        outcome = self(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def predict(self, *options, train="train.csv", test="test.csv"):
        """Return the predictions."""
        self.succeeds("predict", train, "--test", test, *options)
        return json.loads(Path("predictions.json").read_bytes())

    def refusal(self, *options, train="train.csv", test="test.csv"):
        """Return the message of a prediction that must fail and leave no file behind."""
        before = set(Path().iterdir())
        outcome = self("predict", train, "--test", test, *options)
        assert outcome.status in (1, 2), outcome
        assert set(Path().iterdir()) == before
        return outcome.err


@pytest.fixture
def mrknn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
