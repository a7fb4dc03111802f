"""The plot of score against K."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mrknn.prediction.ranking import rank_scores

# Above this many values of K, markers would run into each other.
MOST_MARKED_KS = 60


class KCurveDisplay:
    """Score against K, with a band for its spread and a ring around the best point.

    Parameters
    ----------
    ks : array-like of shape (n_ks,)
    scores : array-like of shape (n_ks,) or (n_curves, n_ks)
    spreads : array-like of the shape of `scores`, default=None
        Half the height of each band.
    names : list of str, default=None
        The curves' names in the legend.
    score_name : str, default="Accuracy"

    Attributes
    ----------
    ax_, figure_ : the Matplotlib axes and figure
    lines_, fill_between_ : list
        The artists of each curve, and of each band.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mrknn import KCurveDisplay
    >>> display = KCurveDisplay(ks=[1, 2, 3], scores=[0.8, 0.9, 0.85]).plot(Figure().subplots())
    >>> display.ax_.get_ylabel()
    'Accuracy'
    """

    def __init__(
        self,
        *,
        ks: ArrayLike,
        scores: ArrayLike,
        spreads: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        score_name: str = "Accuracy",
    ) -> None:
        self.ks = ks
        self.scores = scores
        self.spreads = spreads
        self.names = names
        self.score_name = score_name

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, ax: Any = None, score_name: str | None = None
    ) -> Self:
        """Plot the results of a fitted CV estimator, with a curve for each weighting."""
        from sklearn.base import is_classifier
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(estimator)
        if not hasattr(estimator, "max_k_"):
            raise TypeError(
                f"Expected a MRKNNClassifierCV or MRKNNRegressorCV. Got {type(estimator).__name__}."
            )
        results, n_ks = estimator.cv_results_, estimator.max_k_
        weightings = results["param_weights"].reshape(n_ks, -1)[0]
        names = [getattr(weights, "__name__", str(weights)) for weights in weightings]
        if score_name is None:
            scoring = estimator.scoring or ("accuracy" if is_classifier(estimator) else "r2")
            score_name = scoring if isinstance(scoring, str) else "score"
            score_name = score_name.replace("neg_", "negative ").replace("_", " ").capitalize()
        return cls(
            ks=np.arange(1, n_ks + 1),
            scores=results["mean_test_score"].reshape(n_ks, -1).T,
            spreads=results["std_test_score"].reshape(n_ks, -1).T,
            names=names if len(names) > 1 else None,
            score_name=score_name,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on some Matplotlib axes, or on a new figure."""
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError("Plots need Matplotlib: pip install 'mrknn[plot]'") from error
            ax = pyplot.subplots(layout="constrained")[1]
        ks, scores = np.asarray(self.ks), np.atleast_2d(np.asarray(self.scores, np.float64))
        names = self.names or [""] * len(scores)
        marker = "." if len(ks) <= MOST_MARKED_KS else None
        self.lines_ = [
            ax.plot(ks, curve, marker=marker, label=name)[0]
            for curve, name in zip(scores, names, strict=True)
        ]
        self.fill_between_ = []
        if self.spreads is not None:
            bands = zip(self.lines_, scores, np.atleast_2d(self.spreads), strict=True)
            self.fill_between_ = [
                ax.fill_between(
                    ks, curve - half, curve + half, color=line.get_color(), alpha=0.15, lw=0
                )
                for line, curve, half in bands
            ]
        rank, curve = divmod(int(rank_scores(scores.T.ravel()).argmin()), len(scores))
        k, score = ks[rank], scores[curve, rank]
        label = f"best: K = {k} ({score:.4g})"
        ax.scatter(k, score, s=90, facecolors="none", edgecolors="black", zorder=3, label=label)
        ax.set(xlabel="K (number of neighbours)", ylabel=self.score_name)
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.grid(alpha=0.3)
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
