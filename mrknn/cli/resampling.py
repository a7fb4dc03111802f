"""Score every K with a CV estimator: the part of `mrknn tune` that needs scikit-learn."""

import re
import warnings
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold

from mrknn.backends import Backend
from mrknn.cli.settings import TuneSettings
from mrknn.cli.summary import say
from mrknn.estimators.tuning.bootstrap import Bootstrap
from mrknn.estimators.tuning.classifier_cv import MRKNNClassifierCV
from mrknn.estimators.tuning.regressor_cv import MRKNNRegressorCV
from mrknn.prediction.leave_one_out import deal
from mrknn.tables.encode.frames import Table

# The ending that extends a scorer of two classes to more.
FOR_MANY_CLASSES = {"roc_auc": "ovr"} | dict.fromkeys(
    ["f1", "jaccard", "precision", "recall"], "macro"
)
FOR_NUMBERS = re.compile("^r2$|error|variance|deviance")


def check_scoring(settings: TuneSettings) -> None:
    name, known = settings.scorer, get_scorer_names()
    usual = ["accuracy", "balanced_accuracy", "f1_macro"]
    usual = ["r2", "neg_mean_absolute_error"] if settings.regresses else usual
    if name not in known:
        near = get_close_matches(name, known) or usual
        raise ValueError(f"--scoring: scikit-learn has no scorer {name!r}. Try {', '.join(near)}.")
    if settings.regresses and not FOR_NUMBERS.search(name):
        raise ValueError(f"--scoring {name} is for classes. Try {', '.join(usual)}.")


def _choose_splitter(settings: TuneSettings, known: NDArray[Any]) -> Any:
    if settings.bootstrap:
        return Bootstrap(settings.bootstrap, random_state=settings.seed)
    if not settings.cv:
        return None
    most = len(known) if settings.regresses else np.bincount(known).max()
    if settings.cv > most:
        where = "" if settings.regresses else " in the largest class"
        raise ValueError(f"--cv cannot be above {most}, the number of rows{where}.")
    kind = KFold if settings.regresses else StratifiedKFold
    return kind(settings.cv, shuffle=True, random_state=settings.seed)


def _errors(model: Any, known: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the root mean squared errors that the R squared scores stand for."""
    results = model.cv_results_
    if "split0_test_score" not in results:
        return np.sqrt((1 - results["mean_test_score"]) * known.var())
    errors = []
    splitter = PredefinedSplit(deal(known)) if model.cv is None else model.cv
    for split, (_, test) in enumerate(splitter.split(known)):
        # Where every label is the same, R squared says nothing of the error.
        variance = known[test].var() or np.nan
        errors.append(np.sqrt((1 - results[f"split{split}_test_score"]) * variance))
    return np.mean(errors, axis=0)


def score_resampled(
    table: Table, known: NDArray[Any], max_k: int, backend: Backend, settings: TuneSettings
) -> list[NDArray[np.float64]]:
    """Return the means, the spreads and any errors, each of shape (n_ks, n_weightings).

    `known` holds the rows' class numbers or values.
    """
    name = settings.scorer
    if name in FOR_MANY_CLASSES and (n_classes := int(known.max()) + 1) > 2:
        raise ValueError(
            f"--scoring {name} is for two classes, and there are {n_classes}. "
            f"Try {name}_{FOR_MANY_CLASSES[name]}."
        )
    model = (MRKNNRegressorCV if settings.regresses else MRKNNClassifierCV)(
        max_k,
        cv=_choose_splitter(settings, known),
        scoring=name,
        weights=settings.weights,
        backend=backend,
        n_jobs=settings.jobs,
        verbose=settings.shows_progress,
        **settings.parameters,
    )
    with warnings.catch_warnings(record=True) as caught:
        model.fit(table, known)
    remarks = dict.fromkeys(str(warning.message) for warning in caught)
    say(settings, [("Warning", remark) for remark in remarks])
    scores = [model.cv_results_[f"{kind}_test_score"] for kind in ("mean", "std")]
    scores += [_errors(model, known)] if settings.regresses and name == "r2" else []
    return [each.reshape(model.max_k_, -1) for each in scores]
