"""What a model is asked."""

from typing import NamedTuple

from mrknn.prediction.weights import Weights

TIES = ("share", "first")


class Question(NamedTuple):
    """Asks for an answer at each K from `first_k` to `k`. Errors call `k` by `name`.

    Rows that tie for the last places "share" them, or the "first" rows take them.
    """

    k: int
    first_k: int = 1
    weights: Weights = "uniform"
    shares: bool = False
    name: str = "n_neighbors"
    ties: str = "first"

    @property
    def n_ks(self) -> int:
        return self.k - self.first_k + 1
