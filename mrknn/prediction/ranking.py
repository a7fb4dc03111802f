"""Rank scores, so that the model and its plot choose the same K."""

import numpy as np
from numpy.typing import NDArray

# Means of the same scores in another order can differ by this share, and are still a tie.
TIE = 1e-13


def rank_scores(scores: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return each score's rank: 1 for the highest, the same for ties, and NaN last."""
    losses = np.where(np.isnan(scores), np.inf, -scores)
    margins = TIE * np.abs(np.nan_to_num(losses, posinf=0, neginf=0))
    return np.sort(losses).searchsorted(losses - margins) + 1
