"""The workloads of the two speed suites, and generated ones that need no files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Draw = Callable[[np.random.Generator, int, int], Points]


class Workload(NamedTuple):
    """Training rows with their labels, and queries."""

    rows: Points
    labels: NDArray[Any]
    queries: Points

    @property
    def shape(self) -> str:
        """The size, as a table shows it."""
        return f"{len(self.rows):,} x {self.rows.shape[1]:,}, {len(self.queries):,}"


def standardise(rows: Points, queries: Points) -> tuple[Points, Points]:
    """Scale by the training mean and deviation. A constant feature becomes zero."""
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    deviation[deviation == 0] = np.inf
    return (rows - mean) / deviation, (queries - mean) / deviation


def normalise(*parts: Points) -> tuple[NDArray[np.float32], ...]:
    """Scale rows to length 1, in float32."""
    return tuple(np.float32(part / np.linalg.norm(part, axis=1, keepdims=True)) for part in parts)


def gaussian(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Standard normal: nothing to prune."""
    return rng.standard_normal((n_points, n_features))


def uniform(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """The unit cube."""
    return rng.random((n_points, n_features))


def clustered(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Sixty blobs of unequal size and spread."""
    blobs = rng.choice(60, n_points, p=rng.dirichlet(np.ones(60)))
    points = gaussian(rng, n_points, n_features) * rng.uniform(0.3, 1.5, (60, 1))[blobs]
    return points + 3 * gaussian(rng, 60, n_features)[blobs]


def low_rank(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Eight hidden factors, mixed into every feature, and a little noise."""
    points = gaussian(rng, n_points, 8) @ gaussian(rng, 8, n_features)
    return points + 0.05 * gaussian(rng, n_points, n_features)


def embeddings(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Unit float32 vectors around topics, with a common direction and a decaying spectrum."""
    spectrum = np.arange(1, n_features + 1) ** -0.5
    topics = gaussian(rng, 200, n_features)[rng.integers(200, size=n_points)]
    rotation = np.linalg.qr(gaussian(rng, n_features, n_features))[0]
    points = ((topics + gaussian(rng, n_points, n_features) + 1) * spectrum) @ rotation
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points.astype(np.float32).astype(np.float64)


def heavy_tailed(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Log-normal amounts."""
    return np.exp(1.5 * gaussian(rng, n_points, n_features))


def student(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Student's t with two degrees of freedom, whose variance is infinite."""
    return rng.standard_t(2, (n_points, n_features))


def overlapping(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Three hundred blobs, each as wide as their centres are scattered."""
    centres = gaussian(rng, 300, n_features)[rng.integers(300, size=n_points)]
    return centres + gaussian(rng, n_points, n_features)


def binary(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """Flags of unequal frequency, so distances tie."""
    return (uniform(rng, n_points, n_features) < rng.uniform(0.02, 0.5, n_features)) * 1.0


def walk(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """A noisy time series."""
    steps = 0.05 * gaussian(rng, n_points, n_features)
    return steps.cumsum(axis=0) + 0.3 * gaussian(rng, n_points, n_features)


def table(rng: np.random.Generator, n_points: int, n_features: int) -> Points:
    """A third each of correlated measurements, ratings and flags, standardised."""
    hidden = gaussian(rng, n_points, 6) @ gaussian(rng, 6, n_features)
    points = hidden / 2 + gaussian(rng, n_points, n_features)
    points[:, 1::3] = np.clip(np.rint(points[:, 1::3]), -2, 2)
    points[:, 2::3] = points[:, 2::3] > 1
    return (points - points.mean(axis=0)) / points.std(axis=0)


def generate(
    draw: Draw, n_rows: int, n_features: int, n_queries: int, twist: str = "", seed: int = 0
) -> Workload:
    """Draw a workload. It can be "sorted" by its first feature, or have "shifted" queries."""
    rng = np.random.default_rng(seed)
    points = draw(rng, n_rows + n_queries, n_features)
    is_query = rng.permutation(len(points)) < n_queries
    rows, queries = points[~is_query], points[is_query]
    if twist == "sorted":
        rows = rows[np.argsort(rows[:, 0])]
    if twist == "shifted":
        queries = 1.5 * queries + rows.std(axis=0) * gaussian(rng, 1, n_features)
    return Workload(rows, rng.integers(3, size=n_rows), queries)


# A workload is a file's name and what prepares its rows, or the arguments of `generate`.
# The first suite is rich in copies and tight clusters, where pruning wins most. The second is not.
FIRST: dict[str, tuple[Any, ...]] = {
    "sfcrime_xy": ("sfcrime_xy", None),
    "skin": ("skin", None),
    "sfcrime_xyt": ("sfcrime_xyt", standardise),
    "shuttle": ("shuttle", standardise),
    "airline": ("airline", standardise),
    "kddcup": ("kddcup", standardise),
    "covtype": ("covtype", None),
    "covtype_scaled": ("covtype", standardise),
    "gaussian_128": (gaussian, 100_000, 128, 10_000),
    "fashion_mnist": ("fashion_mnist", None),
}
SECOND: dict[str, tuple[Any, ...]] = {
    "pendigits": ("pendigits", None),
    "texture": ("texture", standardise),
    "spambase": ("spambase", standardise),
    "optdigits": ("optdigits", None),
    "glosses": ("glosses", normalise),
    "uniform_3": (uniform, 1_000_000, 3, 200_000),
    "heavy_tailed_40": (student, 100_000, 40, 10_000),
    "clusters_256": (overlapping, 80_000, 256, 5000),
}
# Nothing is tuned to these. Replace any that a constant is then fitted to.
GENERATED: dict[str, tuple[Any, ...]] = {
    "heavy_tailed_2": (heavy_tailed, 5_000_000, 2, 200_000, "", 21),
    "sorted_clusters_6": (clustered, 700_000, 6, 50_000, "sorted", 22),
    "walk_13": (walk, 350_000, 13, 35_000, "", 23),
    "heavy_tailed_22": (heavy_tailed, 130_000, 22, 12_000, "", 24),
    "small_table_52": (table, 5_000, 52, 5_000, "", 25),
    "shifted_clusters_80": (clustered, 110_000, 80, 7_000, "shifted", 26),
    "binary_140": (binary, 70_000, 140, 7_000, "", 27),
    "low_rank_420": (low_rank, 50_000, 420, 4_000, "", 28),
    "embeddings_1536": (embeddings, 22_000, 1536, 3_500, "", 29),
}


def load(name: str, data: Path | None) -> Workload:
    """Return a workload by name. Its file, if it has one, is in `data/arrays`."""
    recipe = (FIRST | SECOND | GENERATED)[name]
    if callable(recipe[0]):
        return generate(*recipe)
    if data is None:
        raise SystemExit(f"The workload {name} needs --data.")
    file, prepare = recipe
    with np.load(data / "arrays" / f"{file}.npz") as arrays:
        parts = [arrays[part].astype(np.float64) for part in ("X_train", "X_test")]
        rows, queries = prepare(*parts) if prepare else parts
        return Workload(rows, arrays["y_train"], queries)
