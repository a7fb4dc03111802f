"""Models made without an estimator."""

import numpy as np

from mrknn.backends import ThreadingBackend
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.question import Question
from mrknn.prediction.targets import Labels
from mrknn.search import Method, Metric

HERE = Runtime(ThreadingBackend())


def labels_of(codes, sample_weight=None, class_weights=None):
    codes = np.asarray(codes)
    codes = codes.astype(np.uint8 if codes.max() < 256 else np.int32)
    return Labels([np.arange(int(codes.max()) + 1)], [codes], [class_weights], sample_weight)


def fit(rows, targets, metric="euclidean", algorithm="auto", **runtime):
    method = Method(Metric.named(metric, rows=rows), algorithm)
    return Model.fit(rows, targets, method, HERE._replace(**runtime))


def answer(model, queries, k, weights="uniform", first_k=1, shares=True, **runtime):
    question = Question(k, first_k, weights, shares, ties="share")
    return model.answer(queries, question, HERE._replace(**runtime))
