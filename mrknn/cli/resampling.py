"""Score every K with MRKNNClassifierCV: the part of `mrknn tune` that needs scikit-learn."""

import warnings
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold

from mrknn.backends import Backend
from mrknn.cli.settings import TuneSettings
from mrknn.cli.summary import say
from mrknn.estimators.tuning.bootstrap import Bootstrap
from mrknn.estimators.tuning.classifier_cv import MRKNNClassifierCV
from mrknn.tables.encode.frames import Table

# The ending that extends a scorer of two classes to more.
FOR_MANY_CLASSES = {"roc_auc": "ovr"} | dict.fromkeys(
    ["f1", "jaccard", "precision", "recall"], "macro"
)


def check_scoring(name: str) -> None:
    known = get_scorer_names()
    if name not in known:
        near = get_close_matches(name, known) or ["accuracy", "balanced_accuracy", "f1_macro"]
        raise ValueError(f"--scoring: scikit-learn has no scorer {name!r}. Try {', '.join(near)}.")


def _choose_splitter(settings: TuneSettings, codes: NDArray[np.int32]) -> BaseCrossValidator | None:
    if settings.bootstrap:
        return Bootstrap(settings.bootstrap, random_state=settings.seed)
    if not settings.cv:
        return None
    if settings.cv > (most := np.bincount(codes).max()):
        raise ValueError(f"--cv cannot be above {most}, the number of rows in the largest class.")
    return StratifiedKFold(settings.cv, shuffle=True, random_state=settings.seed)


def score_resampled(
    table: Table,
    codes: NDArray[np.int32],
    max_k: int,
    backend: Backend,
    settings: TuneSettings,
) -> list[NDArray[np.float64]]:
    """Return the means and the spreads, each of shape (n_ks, n_weightings)."""
    if codes.max() > 1 and settings.scoring in FOR_MANY_CLASSES:
        raise ValueError(
            f"--scoring {settings.scoring} is for two classes, and there are {codes.max() + 1}. "
            f"Try {settings.scoring}_{FOR_MANY_CLASSES[settings.scoring]}."
        )
    model = MRKNNClassifierCV(
        max_k,
        cv=_choose_splitter(settings, codes),
        scoring=settings.scoring,
        weights=settings.weights,
        scale=settings.scale,
        class_weight=settings.class_weight,
        metric=settings.metric or "minkowski",
        p=settings.p or 2,
        backend=backend,
        n_partitions=settings.partitions,
        n_jobs=settings.jobs,
        verbose=settings.shows_progress,
    )
    with warnings.catch_warnings(record=True) as caught:
        model.fit(table, codes)
    remarks = dict.fromkeys(str(warning.message) for warning in caught)
    say(settings, [("Warning", remark) for remark in remarks])
    return [
        model.cv_results_[f"{name}_test_score"].reshape(model.max_k_, -1)
        for name in ("mean", "std")
    ]
