"""Estimate in how many directions rows really vary, which says how well boxes will prune."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search.rows.sampling import draw_rows

SAMPLE_ROWS = 1024
SAMPLE_FEATURES = 128
PROBES = 24
NEIGHBORS = 8
TIE_SAMPLE_ROWS = 64
MANY_TIES = 0.3


def estimate_dimension(rows: NDArray[Any]) -> float:
    """Return the local dimension of at least a few hundred unchecked rows; NaN if they are bad.

    In d dimensions the number of rows within a radius grows as its d-th power, so d is one over
    the mean log ratio of a point's distance to its last neighbour and to each nearer one.
    """
    drawn = draw_rows(len(rows), min(SAMPLE_ROWS, len(rows) // 8))
    sample = rows[drawn][:, :: -(-rows.shape[1] // SAMPLE_FEATURES)].T.astype(np.float64, order="C")
    with np.errstate(all="ignore"):
        sample -= sample[:, :1].copy()
        lengths = np.einsum("fr,fr->r", sample, sample)
        # Not BLAS: its threads would spin on while ours need the cores.
        squares = lengths - 2 * np.einsum("fp,fr->pr", sample[:, :PROBES], sample)
        squares += lengths[:PROBES, None]
        squares[squares <= 1e-12 * lengths] = np.inf
        nearest = np.partition(squares, NEIGHBORS - 1)[:, :NEIGHBORS]
        return float(2 / np.log(nearest[:, -1:] / nearest[:, :-1]).mean())


def has_many_ties(rows: NDArray[Any]) -> bool:
    """Whether features tend to take few values, as counts, codes and flags do."""
    sample = np.sort(rows[:: max(len(rows) // TIE_SAMPLE_ROWS, 1)], axis=0)
    return bool((sample[1:] == sample[:-1]).mean() > MANY_TIES)
