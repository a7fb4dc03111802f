"""Seeded kinds of data that break inexact searches."""

import numpy as np


def _gaussian(rng, shape):
    return rng.normal(size=shape)


def _grid(rng, shape):
    return rng.integers(0, 3, shape) * 0.1


def _duplicates(rng, shape):
    distinct = rng.normal(size=(40, shape[1]))
    return distinct[np.minimum(rng.geometric(0.5, shape[0]), 39)]


def _clusters(rng, shape):
    centres = rng.normal(size=(12, shape[1])) * 1000
    sizes = 10.0 ** rng.uniform(-6, 1, (12, 1))
    members = rng.integers(12, size=shape[0])
    return centres[members] + sizes[members] * rng.normal(size=shape)


def _shell(rng, shape):
    """Rows at nearly one distance from the origin, where the last rows, the queries, lie."""
    points = rng.normal(size=shape)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points[-20:] *= 1e-3
    return points


def _far_queries(rng, shape):
    points = rng.normal(size=shape)
    points[-30:] *= 10.0 ** rng.uniform(0, 40, (30, 1))
    return points


def _outliers(rng, shape):
    """Too few for a sample to see, and too large for float32 to square."""
    points = rng.normal(size=shape)
    points[rng.integers(shape[0], size=3)] *= 1e30
    return points


def _mostly_zero(rng, shape):
    return rng.normal(size=shape) * (rng.random(shape) < 1 / shape[1])


def _scaled_copies(rng, shape):
    return _duplicates(rng, shape) * rng.integers(1, 9, (shape[0], 1))


KINDS = {
    "gaussian": _gaussian,
    "float32": lambda rng, shape: _gaussian(rng, shape).astype(np.float32),
    "binary": lambda rng, shape: rng.integers(0, 2, shape).astype(np.uint8),
    "grid": _grid,
    "duplicates": _duplicates,
    "clusters": _clusters,
    "offset": lambda rng, shape: 1.7e9 + _gaussian(rng, shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "all sizes": lambda rng, s: _gaussian(rng, s) * 10.0 ** rng.uniform(-50, 50, (s[0], 1)),
    "sorted": lambda rng, shape: np.sort(_gaussian(rng, shape), axis=0),
    "shell": _shell,
    "far queries": _far_queries,
    "outliers": _outliers,
    "mostly zero": _mostly_zero,
    "scaled copies": _scaled_copies,
}


def draw(kind, seed, n_rows, n_features, n_queries=40):
    """Return training rows and queries, a quarter of which are training rows too."""
    rng = np.random.default_rng(seed)
    points = KINDS[kind](rng, (n_rows + n_queries, n_features))
    rows, queries = points[:n_rows], points[n_rows:]
    queries[: n_queries // 4] = rows[rng.integers(n_rows, size=n_queries // 4)]
    return rows, queries
