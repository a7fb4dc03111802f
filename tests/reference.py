"""Slow, obvious k-nearest-neighbour search and voting. Imports nothing from mrknn."""

import numpy as np


def distances(rows, query, metric="euclidean", p=2):
    """Return each row's distance to one query, summing from the first feature to the last."""
    rows, query = np.asarray(rows, np.float64), np.asarray(query, np.float64)
    if metric == "cosine":
        dot, row_square, query_square = (
            np.cumsum(left * right, axis=-1)[..., -1]
            for left, right in [(rows, query), (rows, rows), (query, query)]
        )
        with np.errstate(invalid="ignore"):
            found = np.clip(1 - dot / np.sqrt(row_square * query_square), 0, 2)
        return np.where((row_square == 0) | (query_square == 0), 1.0, found)
    gaps = np.abs(rows - query)
    if metric == "chebyshev":
        return gaps.max(axis=1)
    if metric == "manhattan":
        return np.cumsum(gaps, axis=1)[:, -1]
    if metric == "euclidean":
        return np.sqrt(np.cumsum(gaps * gaps, axis=1)[:, -1])
    assert metric == "minkowski"
    return np.cumsum(gaps**p, axis=1)[:, -1] ** (1 / p)


def neighbors(rows, queries, k, metric="euclidean", p=2):
    """Return (distances, indices), each of shape (n_queries, k). None means leave-one-out."""
    found = []
    for number, query in enumerate(rows if queries is None else queries):
        measured = distances(rows, query, metric, p)
        order = np.argsort(measured, kind="stable")
        if queries is None:
            order = order[order != number]
        found.append((measured[order[:k]], order[:k]))
    return tuple(map(np.array, zip(*found, strict=True)))


def shares(neighbor_distances, neighbor_labels, classes, weights="uniform"):
    """Return each class's share of each query's vote."""
    result = np.zeros((len(neighbor_labels), len(classes)))
    for query, (found, labels) in enumerate(zip(neighbor_distances, neighbor_labels, strict=True)):
        if weights == "uniform":
            votes = np.ones(len(found))
        else:
            votes = (found == 0) * 1.0 if (found == 0).any() else 1 / found
        for label, vote in zip(labels, votes, strict=True):
            result[query, list(classes).index(label)] += vote
        result[query] /= np.cumsum(votes)[-1]
    return result


def shared_weights(measured, k, weigh=np.ones_like):
    """Return each row's weight when rows at one distance share their places, NaN last."""
    ranked = np.sort(measured)[:k]
    weights = np.zeros(len(measured))
    for distance, weight in zip(ranked, weigh(ranked), strict=True):
        tied = np.isnan(measured) if np.isnan(distance) else measured == distance
        weights[tied] += weight / tied.sum()
    return weights


def within(all_distances, radii, leaves_out=False):
    """Return (distances, indices) as lists of lists, given each query's distance to every row."""
    found = []
    for number, (measured, radius) in enumerate(zip(all_distances, radii, strict=True)):
        order = np.argsort(measured, kind="stable")
        order = order[(measured[order] <= radius) & ((order != number) | (not leaves_out))]
        found.append((measured[order].tolist(), order.tolist()))
    return tuple(map(list, zip(*found, strict=True)))
