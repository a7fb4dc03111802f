"""Say how well the test rows were answered: as a table, as JSON and as a picture."""

import json
import sys
from typing import Any

import numpy as np

from mrknn.cli.output.scores import Scores, plot_confusion, plot_scores, print_scores
from mrknn.cli.output.tally import ClassTally, Tally
from mrknn.cli.saving import is_standard_output, saved
from mrknn.cli.settings import PredictSettings
from mrknn.prediction.ranking import rank_scores

# The most labels in a confusion matrix.
MOST_REPORTED = 5000
MOST_DRAWN = 200


def _draws_matrix(settings: PredictSettings) -> bool:
    return bool(settings.plot and settings.k and not (settings.max_k or settings.regresses))


def needs_matrix(settings: PredictSettings) -> bool:
    return bool(settings.report) or _draws_matrix(settings)


def check_scoring(settings: PredictSettings, n_labelled: int, n_labels: int) -> None:
    """Refuse a report or a plot that cannot be made, given the test rows and all the labels."""
    if settings.report and is_standard_output(settings.report):
        raise ValueError("--report needs a file: standard output has the scores or the results.")
    for option, is_asked, most in [
        ("--report", settings.report, MOST_REPORTED),
        ("--plot", settings.plot, MOST_DRAWN if _draws_matrix(settings) else n_labels),
    ]:
        if is_asked and not n_labelled:
            raise ValueError(f"{option} shows scores, but the test data has no labels to score.")
        if is_asked and n_labels > most:
            raise ValueError(
                f"{option} takes a confusion matrix of at most {most:,} labels, and there are "
                f"{n_labels:,}."
            )


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _report(tally: Tally, k: int) -> dict[str, Any]:
    scores = tally.scores()
    by_k = [
        {"k": each}
        | {name: own[at] if np.isfinite(own[at]) else None for name, own in scores.items()}
        for at, each in enumerate(tally.ks)
    ]
    report = {"n_rows": tally.n_rows, "scores": by_k, "k": k}
    if not isinstance(tally, ClassTally):
        return report
    labels, counts = tally.matrix(k)
    totals = np.array([counts.diagonal(), counts.sum(axis=0), counts.sum(axis=1)]).T.tolist()
    classes = {
        label: {"precision": _ratio(right, given), "recall": _ratio(right, own), "support": own}
        for label, (right, given, own) in zip(labels, totals, strict=True)
    }
    matrix = {"labels": labels, "counts": counts.tolist()}
    return report | {"classes": classes, "confusion_matrix": matrix}


def show_scores(tally: Tally, settings: PredictSettings, output: str) -> None:
    """Print the scores, if there are any, and write the report and the plot."""
    if not (found := tally.scores()):
        return
    name, errors = "r2" if "r2" in found else "accuracy", found.get("rmse")
    scores = Scores(name, tally.ks, [settings.weights], found[name][None])
    scores = scores if errors is None else scores._replace(errors=errors[None])
    print_scores(scores, sys.stderr if is_standard_output(output) else sys.stdout)
    k = settings.k or tally.ks[rank_scores(found[name] if errors is None else -errors).argmin()]
    if settings.report:
        with saved(settings.report, settings.conf_path) as stream:
            stream.write(json.dumps(_report(tally, k), ensure_ascii=False).encode() + b"\n")
    if settings.plot and isinstance(tally, ClassTally) and _draws_matrix(settings):
        plot_confusion(*tally.matrix(k), k, settings.plot)
    elif settings.plot:
        plot_scores(scores, settings.plot)
