"""An estimator as a stored model: `estimator.save(path)` and `mrknn.load(path)`."""

from typing import Any

from sklearn import model_selection

import mrknn
from mrknn.prediction.storing import Place, open_model, save_model

ESTIMATORS = (
    "MRKNNClassifier",
    "MRKNNClassifierCV",
    "MRKNNImputer",
    "MRKNNRegressor",
    "MRKNNRegressorCV",
    "MRKNNTransformer",
)
# These say where one process works. A backend could also name a program to run.
UNSTORED = "backend", "n_jobs", "verbose"


def _splitter_class(name: str) -> type | None:
    kind = mrknn.Bootstrap if name == "Bootstrap" else vars(model_selection).get(name)
    return kind if isinstance(kind, type) and hasattr(kind, "get_n_splits") else None


def save(estimator: Any, path: Place) -> None:
    """Write a fitted estimator's folder."""
    names = [kind.__name__ for kind in type(estimator).__mro__ if kind.__name__ in ESTIMATORS]
    known = getattr(mrknn, names[0])().get_params(deep=False).keys() - UNSTORED
    attributes = sorted(vars(estimator).items())
    parameters = {name: value for name, value in attributes if name in known}
    if hasattr(weights := parameters.get("feature_weights", ()), "items"):
        parameters["feature_weights"] = {str(name): float(value) for name, value in weights.items()}
    settings = {
        "estimator": names[0],
        "parameters": parameters,
        "fitted": {name: value for name, value in attributes if name[-1] == "_" != name[0]},
    }
    if _splitter_class((kind := type(parameters.get("cv"))).__name__) is kind:
        settings["splitter"] = [kind.__name__, vars(parameters.pop("cv"))]
    save_model(estimator._model, settings, path)


def load(path: Place) -> Any:
    """Open a model that `save` or `mrknn fit` wrote. No code is read from it.

    Its rows and indexes are mapped, not read, so opening takes the same few milliseconds at any
    size, and processes share one copy. `backend`, `n_jobs` and `verbose` have their defaults.

    Examples
    --------
    >>> import tempfile, mrknn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mrknn.MRKNNClassifier(1).fit([[1], [2]], ["a", "b"]).save(f"{folder}/model.mrknn")
    ...     mrknn.load(f"{folder}/model.mrknn").predict([[0]]).tolist()
    ['a']
    """
    model, settings = open_model(path)
    if settings["estimator"] not in ESTIMATORS:
        raise ValueError(f"{path} holds a {settings['estimator']}, which this mrknn does not have.")
    estimator = getattr(mrknn, settings["estimator"])(**settings["parameters"])
    if "splitter" in settings and (kind := _splitter_class(settings["splitter"][0])):
        estimator.cv = object.__new__(kind)
        vars(estimator.cv).update(settings["splitter"][1])
    vars(estimator).update(settings.get("fitted", {}))
    estimator._adopt(model)
    return estimator
