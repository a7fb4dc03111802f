"""`mrknn tune`: score every K on the training files, and name the best.

Leave-one-out accuracy comes from the `Model`, without importing scikit-learn. The rest is in
`resampling`.
"""

import sys
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from mrknn.cli.output.scores import Scores, check_plot, plot_scores, print_scores
from mrknn.cli.saving import check_outputs
from mrknn.cli.settings import TuneSettings
from mrknn.cli.summary import describe_training, say
from mrknn.cli.training import Training, choose_max_k, fit_model, make_recipe, read_here
from mrknn.prediction.model import Runtime
from mrknn.prediction.ranking import rank_scores
from mrknn.prediction.targets import Question
from mrknn.tables.encode.encoder import Summary, number_values
from mrknn.tables.encode.frames import Table
from mrknn.tables.encode.source import read_terms
from mrknn.tables.errors import counted
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.layout import find_layout


def run(settings: TuneSettings) -> None:
    if settings.scoring not in (None, "accuracy") or settings.regresses:
        from mrknn.cli.resampling import check_scoring

        check_scoring(settings)
    check_plot(settings.plot)
    files = find_files(settings.train, settings.conf_path)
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
        means, spreads, *errors = _score(training, runtime, settings)
    if len(means) < (settings.max_k or 0):
        say(settings, [("", f"K stops at {len(means)}: there are no more rows to be neighbours")])
    name, ks = settings.scorer, range(1, len(means) + 1)
    scores = Scores(name, ks, settings.weights, means.T, spreads.T, *(own.T for own in errors))
    print_scores(scores, sys.stdout)
    rank, choice = divmod(int(rank_scores(means.ravel()).argmin()), len(settings.weights))
    weights = f" --weights {settings.weights[choice]}" * (settings.weights != ["uniform"])
    print(f"Best: -k {rank + 1}{weights}, with {name} {means[rank, choice]:.4f}")
    if settings.plot:
        plot_scores(scores, settings.plot)


def _method(settings: TuneSettings) -> str:
    if settings.bootstrap:
        resamples = counted(settings.bootstrap, "bootstrap resample")
        return f"{resamples}, each on the rows it lacks; the spread is their standard deviation"
    if settings.cv:
        kind = "shuffled" if settings.regresses else "shuffled, stratified"
        return f"{settings.cv} {kind} folds; the spread is their standard deviation"
    if settings.feature_weights:
        return "five parts, each with weights from the rest; the spread is their standard deviation"
    return "leave-one-out; the spread is the standard deviation over five parts of the rows"


def _score(
    training: Training, runtime: Runtime, settings: TuneSettings
) -> list[NDArray[np.float64]]:
    """Return the means, the spreads and any errors, each of shape (n_ks, n_weightings)."""
    survey, chunks = training.survey, training.chunks
    n_others = survey.n_rows - 1
    max_k = choose_max_k(settings, settings.max_k and min(settings.max_k, n_others), n_others)
    # Weights that were learned from a row must not help to score it.
    if (
        settings.cv
        or settings.bootstrap
        or settings.feature_weights
        or settings.scorer != "accuracy"
    ):
        from mrknn.cli.resampling import score_resampled

        table = Table.joined(Summary.of_files(survey, settings.scale).columns, chunks)
        terms = read_terms(chunks, number_values(survey.labels.counts))
        known = (terms.amounts if settings.regresses else terms.codes)[:, 0]
        chunks.clear()
        return score_resampled(table, known, max_k, runtime.backend, settings)
    model = fit_model(training, make_recipe(training, settings), runtime)
    question = Question(max_k, ties=settings.ties)
    scores = model.accuracies(None, None, question, settings.weights, runtime)
    return [scores[0], scores[1:].std(axis=0)]
