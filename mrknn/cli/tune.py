"""`mrknn tune`: score every K on the training files, and name the best.

Leave-one-out accuracy comes from the `Model`, without importing scikit-learn. The rest is in
`resampling`.
"""

import sys
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from mrknn.cli.saving import check_outputs
from mrknn.cli.scores import Scores, check_plot, plot_scores, print_scores
from mrknn.cli.settings import TuneSettings
from mrknn.cli.summary import describe_training, say
from mrknn.cli.training import Training, choose_max_k, fit_encoder, fit_model, read_here
from mrknn.prediction.model import Runtime
from mrknn.prediction.ranking import rank_scores
from mrknn.prediction.targets import Question
from mrknn.tables.encode.encoder import Summary, number_values
from mrknn.tables.encode.frames import Table
from mrknn.tables.errors import counted
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.layout import find_layout
from mrknn.tables.schema.parsing import number_labels


def run(settings: TuneSettings) -> None:
    if settings.scoring != "accuracy":
        from mrknn.cli.resampling import check_scoring

        check_scoring(settings.scoring)
    check_plot(settings.plot)
    files = find_files(settings.train)
    check_outputs([settings.plot], files)
    runtime = settings.open_runtime()
    with closing(runtime.backend):
        layout = find_layout(files, settings.dialect, settings.choices)
        training = read_here(files, layout, settings)
        if not training.chunks:
            raise MemoryError(
                f"tune holds every row in memory, and these {training.survey.n_rows:,} would take "
                "more than --memory allows. Raise it, or tune on a sample. Or give mrknn predict a "
                "labelled test file: it streams the training rows, and also scores every K."
            )
        say(
            settings, [*describe_training(training, settings.scale), ("Scoring", _method(settings))]
        )
        means, spreads = _score(training, runtime, settings)
    if len(means) < (settings.max_k or 0):
        say(settings, [("", f"K stops at {len(means)}: there are no more rows to be neighbours")])
    scores = Scores(
        settings.scoring, range(1, len(means) + 1), settings.weights, means.T, spreads.T
    )
    print_scores(scores, sys.stdout)
    rank, choice = divmod(int(rank_scores(means.ravel()).argmin()), len(settings.weights))
    weights = f" --weights {settings.weights[choice]}" * (settings.weights != ["uniform"])
    print(f"Best: -k {rank + 1}{weights}, with {settings.scoring} {means[rank, choice]:.4f}")
    if settings.plot:
        plot_scores(scores, settings.plot)


def _method(settings: TuneSettings) -> str:
    if settings.bootstrap:
        resamples = counted(settings.bootstrap, "bootstrap resample")
        return f"{resamples}, each on the rows it lacks; the spread is their standard deviation"
    if settings.cv:
        return f"{settings.cv} shuffled, stratified folds; the spread is their standard deviation"
    return "leave-one-out; the spread is the standard deviation over five parts of the rows"


def _score(
    training: Training, runtime: Runtime, settings: TuneSettings
) -> list[NDArray[np.float64]]:
    """Return the means and the spreads, each of shape (n_ks, n_weightings)."""
    _, survey, chunks = training
    n_others = survey.n_rows - 1
    max_k = choose_max_k(settings, settings.max_k and min(settings.max_k, n_others), n_others)
    if settings.cv or settings.bootstrap or settings.scoring != "accuracy":
        from mrknn.cli.resampling import score_resampled

        table = Table.joined(Summary.of_files(survey, settings.scale).columns, chunks)
        codes = number_labels(chunks, number_values(survey.labels.counts))
        chunks.clear()
        return score_resampled(table, codes, max_k, runtime.backend, settings)
    model = fit_model(training, fit_encoder(training, settings), settings, runtime)
    scores = model.accuracies(None, None, Question(max_k), settings.weights, runtime)
    return [scores[0], scores[1:].std(axis=0)]
