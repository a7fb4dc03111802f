"""Show the score for each K, as a table and as a picture."""

from importlib.util import find_spec
from pathlib import PurePath
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from mrknn.cli.saving import saved
from mrknn.tables.errors import quoted

PICTURES = ("png", "svg", "pdf")
DOTS_PER_INCH = 150
INCHES_A_LABEL = 0.2
LEAST_INCHES = 6
MOST_NUMBERED_LABELS = 12


class Scores(NamedTuple):
    """One curve for each weighting.

    Attributes
    ----------
    means : ndarray of shape (n_weightings, n_ks)
    spreads : ndarray of the same shape, or None
    errors : ndarray of the same shape, or None
        The root mean squared errors, which go with R squared.
    """

    name: str
    ks: range
    weightings: list[str]
    means: NDArray[np.float64]
    spreads: NDArray[np.float64] | None = None
    errors: NDArray[np.float64] | None = None


def print_scores(scores: Scores, stream: TextIO) -> None:
    columns = [["K", *map(str, scores.ks)]]
    for curve, weighting in enumerate(scores.weightings):
        title = scores.name if len(scores.weightings) == 1 else weighting
        if scores.errors is not None:
            columns.append(["rmse", *(f"{error:#.6g}" for error in scores.errors[curve])])
        columns.append([title, *(f"{mean:.4f}" for mean in scores.means[curve])])
        if scores.spreads is not None:
            columns.append(["spread", *(f"{spread:.4f}" for spread in scores.spreads[curve])])
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        print("  ".join(map(str.rjust, row, widths)), file=stream)


def _picture_format(path: str) -> str:
    return PurePath(path).suffix.lower().removeprefix(".")


def check_plot(path: str | None) -> None:
    """Refuse a plot that cannot be drawn, before the search and not after it."""
    if path is None:
        return
    if _picture_format(path) not in PICTURES:
        raise ValueError(f"--plot: end {path} in .png, .svg or .pdf.")
    if find_spec("matplotlib") is None:
        raise ImportError("--plot needs Matplotlib. Install it with: pip install 'mrknn[plot]'")


def plot_scores(scores: Scores, path: str) -> None:
    from matplotlib.figure import Figure

    from mrknn.estimators.tuning.display import KCurveDisplay

    figure = Figure(layout="constrained", dpi=DOTS_PER_INCH)
    KCurveDisplay(
        ks=scores.ks,
        scores=scores.means,
        spreads=scores.spreads,
        names=scores.weightings if len(scores.weightings) > 1 else None,
        score_name=scores.name.replace("_", " ").capitalize(),
    ).plot(ax=figure.subplots())
    with saved(path) as stream:
        figure.savefig(stream, format=_picture_format(path))


def plot_confusion(labels: list[str], counts: NDArray[np.int64], k: int, path: str) -> None:
    """Draw how many rows of each label got each prediction."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from sklearn.metrics import ConfusionMatrixDisplay

    side = max(INCHES_A_LABEL * len(labels), LEAST_INCHES)
    shown = [quoted(label)[1:-1] for label in labels]
    # Matplotlib would read a label between dollar signs as a formula.
    with rc_context({"text.parse_math": False, "text.usetex": False}), saved(path) as stream:
        figure = Figure((side + 1, side), layout="constrained", dpi=DOTS_PER_INCH)
        ConfusionMatrixDisplay(counts, display_labels=shown).plot(
            ax=figure.subplots(),
            cmap="Blues",
            xticks_rotation="vertical",
            include_values=len(labels) <= MOST_NUMBERED_LABELS,
            values_format="d",
        ).ax_.set_title(f"K = {k}")
        figure.savefig(stream, format=_picture_format(path))
