"""`mrknn tune`: MRKNNClassifierCV, over table files."""

import sys
import warnings
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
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
from mrknn.sources.tables.encoding import Encoder, Scaling, number_values
from mrknn.sources.tables.errors import counted
from mrknn.sources.tables.files import find_files
from mrknn.sources.tables.layout import Choices, find_layout
from mrknn.sources.tables.parsing import number_labels
from mrknn.sources.tables.survey import Survey


class _FoldScaler(BaseEstimator):
    """Fills and scales the first `n_numeric` columns, as `mrknn predict` would for these rows."""

    def __init__(self, n_numeric: int, scale: str) -> None:
        self.n_numeric = n_numeric
        self.scale = scale

    def fit(self, X: NDArray[np.float64], y: None = None) -> Self:
        self.scaling_ = Scaling.fitted(X[:, : self.n_numeric].T, self.scale)
        return self

    def transform(self, X: NDArray[np.float64]) -> NDArray[np.float64]:
        rows = X.copy()
        self.scaling_.apply(X[:, : self.n_numeric].T, rows)
        return rows


def run(options: Namespace) -> None:
    _check_scoring(options.scoring)
    check_plot(options.plot)
    files = find_files(options.train)
    check_outputs([options.plot], files)
    with closing(choose_backend(options)) as backend:
        layout = find_layout(files, gather(Dialect, options), gather(Choices, options))
        training = read_here(files, layout, options, options.memory // HELD_COPIES)
        survey, chunks = training.survey, training.chunks
        if not chunks:
            raise MemoryError(
                f"tune holds every row in memory, and these {survey.n_rows:,} would take more than "
                "--memory allows. Raise it, or tune on a sample. Or give mrknn predict a labelled "
                "test file: it streams the training rows, and also scores every K."
            )
        say(options, describe_training(training, options.scale))
        cv, how = _choose_splitter(options, survey)
        encoder = Encoder.of(survey, options.scale, choose_power(options))
        if cv is not None:
            encoder = replace(encoder, scaling=Scaling.identity(len(layout.numeric)))
        rows = encoder.encode(chunks)
        codes = number_labels(chunks, number_values(survey.labels.counts))
        chunks.clear()
        max_k = choose_max_k(
            options, options.max_k and min(options.max_k, len(rows) - 1), len(rows) - 1
        )
        model = MRKNNClassifierCV(
            max_k,
            cv=cv,
            scoring=options.scoring,
            weights=options.weights,
            scaler=None if cv is None else _FoldScaler(len(layout.numeric), options.scale),
            class_weight=options.class_weight,
            metric=options.metric or "minkowski",
            p=options.p or 2,
            backend=backend,
            n_partitions=options.partitions,
            n_jobs=options.jobs,
            verbose=shows_progress(options),
        )
        say(options, [("Scoring", how)])
        with warnings.catch_warnings(record=True) as caught:
            model.fit(rows, codes)
    remarks = dict.fromkeys(str(warning.message) for warning in caught)
    say(options, [("Warning", remark) for remark in remarks])
    if model.max_k_ < (options.max_k or 0):
        say(options, [("", f"K stops at {model.max_k_}: there are no more rows to be neighbours")])
    _report(model, options)


def _check_scoring(name: str) -> None:
    known = get_scorer_names()
    if name not in known:
        near = get_close_matches(name, known) or ["accuracy", "balanced_accuracy", "f1_macro"]
        raise ValueError(f"--scoring: scikit-learn has no scorer {name!r}. Try {', '.join(near)}.")


def _choose_splitter(options: Namespace, survey: Survey) -> tuple[Any, str]:
    """Return the splitter, and what to tell the user of it."""
    if options.bootstrap:
        resamples = counted(options.bootstrap, "bootstrap resample")
        how = f"{resamples}, each on the rows it lacks; the spread is their standard deviation"
        return Bootstrap(options.bootstrap, random_state=options.seed), how
    if not options.cv:
        return (
            None,
            "leave-one-out; the spread is the standard deviation over five parts of the rows",
        )
    if options.cv > (most := max(survey.labels.counts.values())):
        raise ValueError(f"--cv cannot be above {most}, the number of rows in the largest class.")
    how = f"{options.cv} shuffled, stratified folds; the spread is their standard deviation"
    return StratifiedKFold(options.cv, shuffle=True, random_state=options.seed), how


def _report(model: MRKNNClassifierCV, options: Namespace) -> None:
    means, spreads = (
        model.cv_results_[f"{name}_test_score"].reshape(model.max_k_, -1).T
        for name in ("mean", "std")
    )
    scores = Scores(options.scoring, range(1, model.max_k_ + 1), options.weights, means, spreads)
    print_scores(scores, sys.stdout)
    weights = f" --weights {model.weights_}" * (options.weights != ["uniform"])
    print(f"Best: -k {model.n_neighbors_}{weights}, with {options.scoring} {model.best_score_:.4f}")
    if options.plot:
        plot_scores(scores, options.plot)
