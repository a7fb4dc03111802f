"""What the training rows are known to be: classes to vote for, or numbers to average."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mrknn.prediction.labels import Codes
from mrknn.prediction.question import Question
from mrknn.prediction.voting.means import Averager
from mrknn.prediction.voting.votes import VoteCounter
from mrknn.search.topk.totals import Terms

__all__ = ["Labels", "Question", "Values"]


@dataclass(frozen=True)
class Labels:
    """Each row's class in one or more outputs. Lists have an entry for each output.

    Attributes
    ----------
    classes : list of ndarray
    codes : list of ndarray of shape (n_rows,)
        Empty if the rows' labels are left in their source.
    class_weights : list of ndarray of shape (n_classes,), "balanced" or None
        A factor on each class's votes.
    sample_weight : ndarray of shape (n_rows,) or None
        A factor on each row's.
    counts : list of ndarray of shape (n_classes,)
        How many rows of each class can vote. It is needed only without `codes`.
    rule : VoteCounter
        What turns neighbours into an answer. It is small enough to send to every task.
    """

    classes: list[NDArray[Any]]
    codes: list[Codes]
    class_weights: list[Any]
    sample_weight: NDArray[np.float64] | None = None
    counts: list[NDArray[np.int64]] | None = None
    rule: VoteCounter = field(init=False)

    @property
    def is_held(self) -> bool:
        """Whether the rows' labels are here."""
        return bool(self.codes)

    def terms(self) -> Terms:
        """Return what each row adds to a vote."""
        codes = self.codes[0][:, None] if len(self.codes) == 1 else np.column_stack(self.codes)
        weights = self.sample_weight
        amounts = np.empty((len(codes), 0)) if weights is None else weights[:, None]
        return Terms.of(codes, amounts, max(map(len, self.classes)))

    def holding(self, terms: Terms) -> Self:
        """Return the labels whose `terms` these are."""
        weights = terms.amounts[:, 0] if terms.amounts.shape[1] else None
        return replace(self, codes=list(terms.codes.T), sample_weight=weights)

    def count(self, output: int) -> NDArray[np.int64]:
        """Return how many rows of each class can vote."""
        if self.counts is not None:
            return self.counts[output]
        voters = slice(None) if self.sample_weight is None else self.sample_weight > 0
        return np.bincount(self.codes[output][voters], minlength=len(self.classes[output]))

    def _factors(self, output: int) -> NDArray[np.float64]:
        given, factors = self.class_weights[output], np.empty((2, 2, len(self.classes[output])))
        if isinstance(given, str):
            sizes = self.count(output)
            for n_left_out in 0, 1:
                remaining = np.maximum([sizes, sizes - n_left_out], 1)
                factors[n_left_out] = (sizes.sum() - n_left_out) / (len(sizes) * remaining)
        else:
            factors[:] = 1 if given is None else given
        return factors

    def __post_init__(self) -> None:
        factors = list(map(self._factors, range(len(self.classes))))
        rule = VoteCounter(factors, [given is None for given in self.class_weights])
        object.__setattr__(self, "rule", rule)


@dataclass(frozen=True)
class Values:
    """Numbers to average, of shape (n_rows,) or (n_rows, n_outputs), and their weights.

    There are no rows if the values are left in their source.
    """

    values: NDArray[np.float64]
    sample_weight: NDArray[np.float64] | None = None

    @property
    def is_held(self) -> bool:
        """Whether the rows' values are here."""
        return len(self.values) > 0

    def terms(self) -> Terms:
        """Return what each row adds to a mean. With weights, the plain values follow."""
        amounts = self.values.reshape(len(self.values), self.rule.n_outputs)
        if self.sample_weight is not None:
            amounts = np.c_[amounts * self.sample_weight[:, None], self.sample_weight, amounts]
        return Terms.of(np.empty((len(amounts), 0), np.uint8), amounts, 0)

    def holding(self, terms: Terms) -> Self:
        """Return the values whose `terms` these are."""
        amounts, n_outputs = terms.amounts, self.rule.n_outputs
        weights = amounts[:, n_outputs] if amounts.shape[1] > n_outputs else None
        return type(self)(amounts[:, -n_outputs:].reshape(-1, *self.values.shape[1:]), weights)

    @property
    def rule(self) -> Averager:
        """What turns neighbours into an answer."""
        return Averager(
            self.values.shape[-1] if self.values.ndim == 2 else 1, self.values.ndim == 1
        )
