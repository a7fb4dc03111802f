"""How much each neighbour counts."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Weights = str | Callable[[NDArray[np.float64]], Any] | None

ZERO_WEIGHTS = (
    "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
    "case if you are using a user-defined function."
)


class Span(NamedTuple):
    """Weights that hold for every K from `first_k` to `last_k`; None if all are equal."""

    first_k: int
    last_k: int
    weights: NDArray[np.float64] | None


def _inverse(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weigh by 1/distance. Exact matches, which come first, take the whole vote between them."""
    with np.errstate(divide="ignore", over="ignore"):
        weights = 1 / distances
    matched = np.isinf(weights[:, 0])
    weights[matched] = np.isinf(weights[matched])
    weights[np.isnan(weights)] = 0
    return weights


def _called(weights: Callable[..., Any], distances: NDArray[np.float64]) -> NDArray[np.float64]:
    values = np.asarray(weights(distances.copy()), np.float64)
    if values.shape != distances.shape:
        raise ValueError(
            f"The weights function must return an array of the distances' shape {distances.shape}, "
            f"but returned shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The weights function returned NaN or infinity.")
    return values


def weigh(weights: Weights, distances: NDArray[np.float64], first_k: int) -> Iterator[Span]:
    """Yield the neighbours' weights for each K from `first_k` to the width of `distances`."""
    last_k = distances.shape[1]
    if callable(weights):
        for k in range(first_k, last_k + 1):
            yield Span(k, k, _called(weights, distances[:, :k]))
    else:
        yield Span(first_k, last_k, _inverse(distances) if weights == "distance" else None)
