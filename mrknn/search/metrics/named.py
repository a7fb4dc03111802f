"""Metrics by name, as users choose them and as they travel to workers."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mrknn.jit.workers import Workers
from mrknn.search.metrics import formulas
from mrknn.search.metrics.powers import LARGEST_ROUGH_POWER, RoughMinkowski
from mrknn.search.rows.dense import check_values

ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "sokalmichener": "rogerstanimoto",
}
MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
FORMULAS = {
    "euclidean": formulas.Euclidean,
    "manhattan": formulas.Manhattan,
    "chebyshev": formulas.Chebyshev,
    "minkowski": formulas.Minkowski,
    "hamming": formulas.Hamming,
    "cosine": formulas.Cosine,
    "haversine": formulas.Haversine,
    "nan_euclidean": formulas.NanEuclidean,
}
BOOLEAN_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
# Every named metric, with the parameters that it takes.
PARAMETERS = {
    **dict.fromkeys(("euclidean", "manhattan", "chebyshev", "cosine", "sqeuclidean"), ("w",)),
    **dict.fromkeys(("braycurtis", "canberra", "correlation", "hamming", *BOOLEAN_METRICS), ("w",)),
    "minkowski": ("w",),
    "haversine": (),
    "nan_euclidean": ("missing_values", "squared", "copy"),
    "seuclidean": ("V",),
    "mahalanobis": ("V", "VI"),
    "precomputed": (),
    "pyfunc": ("func",),
}
METRIC_NAMES = sorted([*PARAMETERS, *ALIASES])


def _variances(name: str, params: dict[str, Any], rows: Any) -> dict[str, Any]:
    """Return the V of seuclidean or the VI of mahalanobis, from all the rows if not given."""
    wanted = "V" if name == "seuclidean" else "VI"
    if wanted in params:
        return {wanted: np.array(params[wanted], np.float64)}
    if "V" not in params:
        if not isinstance(rows, np.ndarray) or len(rows) < 2:
            raise ValueError(
                f"The {name} metric needs metric_params={{{wanted!r}: ...}} here: it is estimated "
                "only from two or more dense training rows held in memory."
            )
        rows = np.ascontiguousarray(rows, np.float64)
        with Workers() as workers:
            check_values(rows, workers)
        if name == "seuclidean":
            return {"V": rows.var(axis=0, ddof=1)}
        params = {"V": np.cov(rows, rowvar=False)}
    covariance = np.atleast_2d(params["V"])
    sizes = np.sqrt(np.diag(covariance))
    if not sizes.min() > 0 or np.linalg.cond(covariance / np.outer(sizes, sizes)) > 1e14:
        raise ValueError(
            "The mahalanobis metric needs a covariance that can be inverted. Drop constant "
            "or repeated features, or pass metric_params={'VI': ...}."
        )
    return {"VI": np.linalg.inv(covariance)}


@dataclass(frozen=True)
class Metric:
    """A metric with every parameter that it needs.

    `name` is its one canonical name, a function of two rows, or an object with a `pairwise` method.
    """

    name: Any = "euclidean"
    params: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def named(
        cls, name: Any, p: float = 2, params: Mapping[str, Any] | None = None, rows: Any = None
    ) -> "Metric":
        """Resolve scikit-learn's `metric`, `p` and `metric_params`.

        `rows` is the whole training set, from which missing variances are estimated.
        """
        params = {
            key: copy(value) if isinstance(value, np.ndarray | list) else value
            for key, value in (params or {}).items()
        }
        if name == "pyfunc" and callable(params.get("func")):
            name = params.pop("func")
        if callable(name) or hasattr(name, "pairwise"):
            return cls(name, params)
        if name not in METRIC_NAMES:
            raise ValueError(
                f"Unknown metric {name!r}. Choose from {METRIC_NAMES}, or pass a function."
            )
        if name == "pyfunc":
            raise ValueError("The pyfunc metric needs metric_params={'func': ...}.")
        name, p = ALIASES.get(name, name), params.pop("p", p)
        params = {key: value for key, value in params.items() if value is not None}
        if unknown := sorted(params.keys() - PARAMETERS[name]):
            raise ValueError(f"The {name} metric has no parameter {unknown[0]!r}.")
        if name in ("seuclidean", "mahalanobis"):
            return cls(name, _variances(name, params, rows))
        if name != "minkowski":
            return cls(name, params)
        if p is None or not p > 0:
            raise ValueError(f"p must be greater than 0 for the Minkowski metric. Got {p!r}.")
        if p in MINKOWSKI_NAMES and not params:
            return cls(MINKOWSKI_NAMES[p])
        return cls(name, {"p": float(p), **params})

    @property
    def has_formula(self) -> bool:
        """Whether kernels can compute this metric."""
        is_known = isinstance(self.name, str) and self.name in FORMULAS
        return is_known and self.params.keys() <= {"p"}

    @property
    def formula(self) -> Any:
        """The form in which kernels take this metric."""
        return FORMULAS[self.name](**self.params)

    @property
    def filter_formula(self) -> Any:
        """What filters vectors of rows: `formula`, unless that calls `pow` for every value."""
        p = self.params.get("p", 1.0)
        is_slow = p != int(p) or p > formulas.LARGEST_WHOLE_POWER
        return RoughMinkowski(p) if is_slow and p <= LARGEST_ROUGH_POWER else self.formula

    @property
    def allows_nan(self) -> bool:
        """Whether NaN stands for a missing value."""
        return bool(self.name == "nan_euclidean")

    @property
    def is_precomputed(self) -> bool:
        """Whether a query is its distances to the training rows."""
        return bool(self.name == "precomputed")
