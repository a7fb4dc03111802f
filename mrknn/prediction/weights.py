"""How much each neighbour counts, in a vote or an average."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.search import Workers

Weights = str | Callable[[NDArray[np.float64]], Any] | None

# Below this distance, a sum of inverses could overflow.
NEAREST_INVERTIBLE = 1e-290
_EQUAL = frozen(np.empty((0, 0)))
# Kernels, as functions of a neighbour's distance over the K-th's. Each leaves the K-th some weight.
KERNELS: dict[str, Callable[[NDArray[np.float64], int], NDArray[np.float64]]] = {
    "tricube": lambda ratios, k: _cubed(1 - _cubed(ratios * (k / (k + 1)))),
    "gaussian": lambda ratios, k: np.exp(-2 * ratios * ratios),
}
WEIGHT_NAMES = ("uniform", "distance", *KERNELS)


class Span(NamedTuple):
    """A range of K over which the neighbours' weights stay the same.

    `weigh` returns the frozen weights for a block of queries: an empty array if all are 1.
    """

    first_k: int
    last_k: int
    weigh: Callable[[slice], NDArray[np.float64]]


def check_weights(weights: Any) -> None:
    """Raise ValueError unless `weights` is a weighting."""
    is_named = isinstance(weights, str) and weights in WEIGHT_NAMES
    if not (is_named or weights is None or callable(weights)):
        raise ValueError(
            f"The 'weights' parameter must be one of {WEIGHT_NAMES}, a callable or None. "
            f"Got {weights!r} instead."
        )


def _inverse(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weigh by 1/distance. Exact matches, which come first, take the whole vote between them."""
    with np.errstate(all="ignore"):
        weights = 1 / distances
        matched = np.abs(distances[:, 0]) < NEAREST_INVERTIBLE
        close = distances[matched]
        weights[matched] = np.where(close == close[:, :1], 1, close[:, :1] / close)
    return _usable(weights, distances)


def _usable(weights: NDArray[np.float64], distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give no weight to a NaN distance, unless a query has no finite one: then all weigh alike."""
    weights[np.isnan(weights)] = 0
    weights[~np.isfinite(distances[:, 0])] = 1
    return frozen(weights)


def _cubed(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values * values * values


def _by_kernel(name: str, distances: NDArray[np.float64], block: slice) -> NDArray[np.float64]:
    finite = np.where(np.isfinite(distances[block]), distances[block], np.nan)
    farthest = np.fmax.reduce(finite, axis=1, keepdims=True)
    ratios = finite / np.where(farthest > 0, farthest, 1)
    return _usable(KERNELS[name](ratios, finite.shape[1]), finite)


def _called(weights: Callable[..., Any], distances: NDArray[np.float64]) -> NDArray[np.float64]:
    values = np.asarray(weights(distances.copy()), np.float64)
    if values.shape != distances.shape:
        raise ValueError(
            f"The weights function must return an array of the distances' shape {distances.shape}, "
            f"but returned shape {values.shape}."
        )
    if not (values > -np.inf).all():
        raise ValueError("The weights function returned NaN or minus infinity.")
    # As with 1/distance at an exact match, infinite weights take the whole vote between them.
    infinite = np.isinf(values)
    if infinite.any():
        values = np.where(infinite.any(axis=1, keepdims=True), infinite, values)
    return frozen(values)


def _spans(weights: Weights, distances: NDArray[np.float64], first_k: int) -> Iterator[Span]:
    check_weights(weights)
    last_k = distances.shape[1]
    if callable(weights):
        for k in range(first_k, last_k + 1):
            yield Span(k, k, _called(weights, distances[:, :k]).__getitem__)
    elif weights in KERNELS:
        for k in range(first_k, last_k + 1):
            yield Span(k, k, partial(_by_kernel, str(weights), distances[:, :k]))
    elif weights == "distance":
        yield Span(first_k, last_k, lambda block: _inverse(distances[block]))
    else:
        yield Span(first_k, last_k, lambda block: _EQUAL)


def for_each_span(
    count: Callable[[Span, slice], bool],
    weights: Weights,
    distances: NDArray[np.float64],
    first_k: int,
    neighbor_ns: float,
    n_jobs: int | None,
) -> None:
    """Run `count(span, queries)` on threads, for each K from `first_k` to the lists' length.

    It must return False if some query's weights sum to zero.
    """
    with Workers(n_jobs) as workers:
        for span in _spans(weights, distances, first_k):
            blocks = workers.split(len(distances), span.last_k * neighbor_ns)
            if not all(workers.map(partial(count, span), blocks)):
                raise ValueError(
                    "All neighbors of some sample is getting zero weights. Please modify 'weights' "
                    "to avoid this case if you are using a user-defined function, or "
                    "'class_weight' if it holds zeros."
                )
