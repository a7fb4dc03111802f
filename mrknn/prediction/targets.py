"""What the training rows are known to be, and so what their neighbours answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.backends.engine import Batch
from mrknn.prediction.labels import Codes
from mrknn.prediction.means import average
from mrknn.prediction.votes import VoteCounter
from mrknn.prediction.weights import Weights


class Question(NamedTuple):
    """Asks for an answer at each K from `first_k` to `k`. Errors call `k` by `name`."""

    k: int
    first_k: int = 1
    weights: Weights = "uniform"
    shares: bool = False
    name: str = "n_neighbors"


@dataclass(frozen=True)
class Labels:
    """For each output: its classes, and the `codes` and `class_weights` of a `VoteCounter`."""

    classes: list[NDArray[Any]]
    codes: list[Codes] | list[None]
    class_weights: list[Any]

    @cached_property
    def counters(self) -> list[VoteCounter]:
        return list(map(VoteCounter, self.codes, map(len, self.classes), self.class_weights))

    def answer(self, batch: Batch, question: Question, is_own: bool, n_jobs: Any) -> list[Any]:
        """Return the winners and the shares of each output in turn."""
        _, first_k, weights, shares, _ = question
        arguments = batch.lists, weights, first_k, shares, n_jobs, batch.queries if is_own else None
        return [part for counter in self.counters for part in counter.vote(*arguments)]


@dataclass(frozen=True)
class Values:
    """Numbers to average, of shape (n_rows,) or (n_rows, n_outputs)."""

    values: NDArray[np.float64]

    def answer(self, batch: Batch, question: Question, is_own: bool, n_jobs: Any) -> list[Any]:
        """Return the means."""
        columns = self.values.reshape(len(self.values), -1)
        means = average(columns, batch.lists, question.weights, question.first_k, n_jobs)
        return [means if self.values.ndim == 2 else means[..., 0]]
