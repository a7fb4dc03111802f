"""Metrics by name, as users choose them and as they travel to workers."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mrknn.jit.workers import Workers
from mrknn.search.metrics.definitions import ALIASES, DEFINITIONS, Definition
from mrknn.search.rows.dense import check_values

MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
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
        if (formula := self.definition.formula) is None or "w" in self.params:
            return None
        fields = getattr(formula, "_fields", ())
        return formula(**{key: value for key, value in self.params.items() if key in fields})

    @property
    def is_prepared(self) -> bool:
        """Whether rows must be changed before the formula sees them. NaN needs no marking."""
        is_marked = self.allows_nan and np.isnan(self.params.get("missing_values", np.nan))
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
        """Whether NaN stands for a missing value."""
        return self.definition.allows_nan

    @property
    def is_precomputed(self) -> bool:
        """Whether a query is its distances to the training rows."""
        return bool(self.name == "precomputed")
