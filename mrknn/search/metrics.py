"""Metrics by name, as users choose them and as they travel to workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mrknn.search import distances

ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
FORMULAS = {
    "euclidean": distances.Euclidean,
    "manhattan": distances.Manhattan,
    "chebyshev": distances.Chebyshev,
    "minkowski": distances.Minkowski,
    "cosine": distances.Cosine,
    "haversine": distances.Haversine,
    "nan_euclidean": distances.NanEuclidean,
}


@dataclass(frozen=True)
class Metric:
    """A metric under its one canonical name, with every parameter that it needs."""

    name: str = "euclidean"
    params: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str, p: float = 2, params: Mapping[str, Any] | None = None) -> "Metric":
        """Resolve scikit-learn's `metric`, `p` and `metric_params`."""
        name = ALIASES.get(name, name)
        if name not in FORMULAS:
            raise ValueError(f"Unknown metric {name!r}. Choose from {sorted(FORMULAS)}.")
        if name != "minkowski":
            return cls(name)
        p = (params or {}).get("p", p)
        if not p > 0:
            raise ValueError(f"p must be greater than 0 for the Minkowski metric. Got {p!r}.")
        return cls(MINKOWSKI_NAMES[p]) if p in MINKOWSKI_NAMES else cls(name, {"p": float(p)})

    @property
    def formula(self) -> Any:
        """The form in which kernels take this metric."""
        return FORMULAS[self.name](**self.params)

    @property
    def allows_nan(self) -> bool:
        """Whether NaN stands for a missing value."""
        return self.name == "nan_euclidean"
