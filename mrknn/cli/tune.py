"""`mrknn tune`: MRKNNClassifierCV, over table files."""

import os
import sys
from argparse import Namespace
from contextlib import closing
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import StratifiedKFold

from mrknn import Bootstrap, MRKNNClassifierCV
from mrknn.cli.saving import check_outputs
from mrknn.cli.scores import Scores, check_plot, plot_scores, print_scores
from mrknn.cli.searching import HELD_COPIES
from mrknn.cli.settings import choose_backend, choose_power, gather, shows_progress
from mrknn.cli.summary import describe_training, say
from mrknn.cli.training import choose_max_k, read_here
from mrknn.sources.tables.delimited import Dialect
from mrknn.sources.tables.encoding import Encoder, number_values
from mrknn.sources.tables.files import find_files
from mrknn.sources.tables.layout import Choices, find_layout
from mrknn.sources.tables.parsing import Chunk, number_labels


class _FoldScaler:
    """A scikit-learn transformer from row numbers to rows, scaled by the rows it was fitted on."""

    def __init__(self, table: Chunk, encoder: Encoder, scale: str) -> None:
        self._table, self._encoder, self._scale = table, encoder, scale

    def __sklearn_clone__(self) -> "_FoldScaler":
        return _FoldScaler(self._table, self._encoder, self._scale)

    def fit(self, X: NDArray[np.intp], y: Any = None) -> Self:
        self._encoder = self._encoder.refitted(self._table.numbers[:, X[:, 0]], self._scale)
        return self

    def transform(self, X: NDArray[np.intp]) -> NDArray[np.float64]:
        return self._encoder.encode([self._table.take(X[:, 0])])


def run(options: Namespace) -> None:
    check_plot(options.plot)
    files = find_files(options.train)
    check_outputs([options.plot], files)
