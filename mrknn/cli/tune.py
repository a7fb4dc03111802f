"""`mrknn tune`: score every K on the training files, and name the best.

Leave-one-out accuracy comes from the function that MRKNNClassifierCV itself calls, without
importing scikit-learn. The rest is in `resampling`.
"""

import sys
from argparse import Namespace
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mrknn.backends import Backend
from mrknn.backends.engine import Engine
from mrknn.cli.saving import check_outputs
from mrknn.cli.scores import Scores, check_plot, plot_scores, print_scores
from mrknn.cli.searching import HELD_COPIES, hold
from mrknn.cli.settings import choose_backend, choose_power, gather, shows_progress
from mrknn.cli.summary import describe_training, say
from mrknn.cli.training import Training, choose_max_k, read_here
from mrknn.prediction.leave_one_out import left_out_accuracies
from mrknn.prediction.ranking import rank_scores
from mrknn.prediction.votes import VoteCounter
from mrknn.tables.encode.encoder import Encoder, Scaling, number_values
from mrknn.tables.errors import counted
from mrknn.tables.read.delimited import Dialect
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.layout import Choices, find_layout
from mrknn.tables.schema.parsing import number_labels


def run(options: Namespace) -> None:
    if options.scoring != "accuracy":
        from mrknn.cli.resampling import check_scoring

        check_scoring(options.scoring)
    check_plot(options.plot)
    files = find_files(options.train)
    check_outputs([options.plot], files)
    with closing(choose_backend(options)) as backend:
        layout = find_layout(files, gather(Dialect, options), gather(Choices, options))
        training = read_here(files, layout, options, options.memory // HELD_COPIES)
        if not training.chunks:
            raise MemoryError(
                f"tune holds every row in memory, and these {training.survey.n_rows:,} would take "
                "more than --memory allows. Raise it, or tune on a sample. Or give mrknn predict a "
                "labelled test file: it streams the training rows, and also scores every K."
            )
        say(options, [*describe_training(training, options.scale), ("Scoring", _method(options))])
        means, spreads = _score(training, backend, options)
    if len(means) < (options.max_k or 0):
        say(options, [("", f"K stops at {len(means)}: there are no more rows to be neighbours")])
    scores = Scores(options.scoring, range(1, len(means) + 1), options.weights, means.T, spreads.T)
    print_scores(scores, sys.stdout)
    rank, choice = divmod(int(rank_scores(means.ravel()).argmin()), len(options.weights))
    weights = f" --weights {options.weights[choice]}" * (options.weights != ["uniform"])
    print(f"Best: -k {rank + 1}{weights}, with {options.scoring} {means[rank, choice]:.4f}")
    if options.plot:
        plot_scores(scores, options.plot)


def _method(options: Namespace) -> str:
    if options.bootstrap:
        resamples = counted(options.bootstrap, "bootstrap resample")
        return f"{resamples}, each on the rows it lacks; the spread is their standard deviation"
    if options.cv:
        return f"{options.cv} shuffled, stratified folds; the spread is their standard deviation"
    return "leave-one-out; the spread is the standard deviation over five parts of the rows"


def _score(training: Training, backend: Backend, options: Namespace) -> list[NDArray[np.float64]]:
    """Return the means and the spreads, each of shape (n_ks, n_weightings)."""
    _, survey, chunks = training
    n_others, n_numeric = survey.n_rows - 1, len(survey.numbers)
    max_k = choose_max_k(options, options.max_k and min(options.max_k, n_others), n_others)
    classes = number_values(survey.labels.counts)
    encoder = Encoder.of(survey, options.scale, choose_power(options))
    is_resampled = options.cv or options.bootstrap or options.scoring != "accuracy"
    if is_resampled:
        encoder = replace(encoder, scaling=Scaling.identity(n_numeric))
    rows, codes = encoder.encode(chunks), number_labels(chunks, classes)
    chunks.clear()
    if is_resampled:
        from mrknn.cli.resampling import score_resampled

        return score_resampled(rows, n_numeric, codes, max_k, backend, options)
    engine = Engine(hold(rows, backend, options), backend, options.jobs, shows_progress(options))
    counter = VoteCounter(codes, len(classes), options.class_weight)
    scores = left_out_accuracies(engine, [counter], max_k, options.weights)
    return [scores[0], scores[1:].std(axis=0)]
