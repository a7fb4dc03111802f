"""Bootstrap resampling as a scikit-learn splitter."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state, check_scalar


class Bootstrap(BaseCrossValidator):
    """Train on as many rows as there are, drawn with replacement, and test on those not drawn.

    So a held-out row never meets its own copy, which would make K=1 look perfect.

    Parameters
    ----------
    n_splits : int, default=25
    random_state : int, RandomState or None, default=None

    Examples
    --------
    >>> from mrknn import Bootstrap
    >>> train, test = next(Bootstrap(random_state=0).split(range(6)))
    >>> train.tolist(), test.tolist()
    ([0, 3, 3, 3, 4, 5], [1, 2])
    """

    # Pickles name the class by its public path.
    __module__ = "mrknn"

    def __init__(self, n_splits: int = 25, *, random_state: Any = None) -> None:
        self.n_splits = check_scalar(n_splits, "n_splits", Integral, min_val=1)
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of resamples."""
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Yield the row numbers of each resample, in rising order, and of the rows it lacks."""
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if n_rows < 2:
            raise ValueError(f"The bootstrap needs two rows or more, but n_samples = {n_rows}.")
        if groups is not None:
            raise ValueError("The bootstrap draws single rows, so it would ignore groups.")
        random = check_random_state(self.random_state)
        for _ in range(self.n_splits):
            draws = np.ones(n_rows, np.int64)
            while draws.all():
                draws = np.bincount(random.randint(n_rows, size=n_rows), minlength=n_rows)
            yield np.repeat(np.arange(n_rows), draws), np.flatnonzero(draws == 0)
