"""Metrics by name, as users choose them and as they travel to workers."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mrknn.jit.arrays import frozen
from mrknn.jit.workers import Workers
from mrknn.search.metrics.definitions import ALIASES, DEFINITIONS, Definition, check_square
from mrknn.search.metrics.scaled import Scaled
from mrknn.search.rows.dense import check_values

MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
# The parameters that hold a number for each feature.
FACTORS = {"w", "scales"}
METRIC_NAMES = sorted([*DEFINITIONS, *ALIASES])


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
    check_square(covariance if rows is None else rows, params)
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
        if unknown := sorted(params.keys() - DEFINITIONS[name].parameters):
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
    def definition(self) -> Definition:
        """What is known of the metric: nothing, if it is the user's own."""
        return DEFINITIONS[self.name] if isinstance(self.name, str) else Definition()

    @property
    def formula(self) -> Any:
        """The form in which kernels take this metric, or None if they cannot compute it."""
        formula, params = self.definition.formula, dict(self.params)
        fields = getattr(formula, "_fields", ())
        if formula is None or ("w" in params and "w" not in fields):
            return None
        for key in params.keys() & FACTORS:
            caps = np.where(params.get("categorical", False), 1, np.inf)
            params[key] = frozen(np.stack(np.broadcast_arrays(params[key], caps), -1, dtype=float))
        return formula(**{key: params[key] for key in fields if key in params})

    @property
    def takes_scales(self) -> bool:
        """Whether `scaled` can be called."""
        return hasattr(self.formula, "scales") and "scales" not in self.params

    def scaled(self, scales: Any, categorical: Any) -> "Metric":
        """Return this metric over raw rows, with each feature's difference times its scale.

        A categorical feature holds whole numbers, and any two that differ are one apart.
        """
        if not self.takes_scales:
            raise ValueError(f"The {self.name} metric cannot take a scale for each feature.")
        given = {"scales": np.array(scales, float), "categorical": np.array(categorical, bool)}
        return Metric(self.name, {**self.params, **given})

    def embedding(self, rows: Any, workers: Workers) -> Any:
        """Return what places some frozen rows, and their queries, for a filter."""
        if "scales" not in self.params:
            return self.definition.embedding
        norm = self.definition.norm or np.inf
        return Scaled.of(rows, self.formula.scales, norm, workers)

    def check(self, rows: Any) -> None:
        """Raise ValueError if rows or queries do not suit the metric and its parameters."""
        self.definition.check(rows, self.params)
        for key in self.params.keys() & FACTORS if isinstance(self.name, str) else ():
            factors = np.asarray(self.params[key], float)
            if factors.shape != rows.shape[1:]:
                raise ValueError(
                    f"The metric's {key} must have the same size as a row, {rows.shape[1]}. "
                    f"Got shape {factors.shape}."
                )
            if not 0 <= factors.min() <= factors.max() < np.inf:
                raise ValueError(f"The metric's {key} must be finite and non-negative.")

    @property
    def is_prepared(self) -> bool:
        """Whether rows must be changed before the formula sees them. NaN needs no marking."""
        is_marked = self.definition.allows_nan and np.isnan(
            self.params.get("missing_values", np.nan)
        )
        return self.definition.prepare is not None and not is_marked

    @property
    def prunes_boxes(self) -> bool:
        """Whether no row in a box is nearer than the box's nearest point."""
        return self.definition.prunes_boxes and self.formula is not None

    @property
    def reads_flags(self) -> bool:
        """Whether any value but zero stands for true."""
        return self.definition.ratio is not None and self.definition.formula is None

    @property
    def allows_nan(self) -> bool:
        """Whether NaN stands for a missing value, as it may for a function that is told of them."""
        return self.definition.allows_nan or "missing_values" in self.params

    @property
    def is_precomputed(self) -> bool:
        """Whether a query is its distances to the training rows."""
        return bool(self.name == "precomputed")
