"""Turn labels into class numbers. Sorting a million labels would take longer than the search."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import kernel

# Whole-number labels within this range are numbered through a lookup table.
WIDEST_TABLE = 2**16


@kernel
def _renumber(codes: NDArray[np.int32], lowest: int, table: NDArray[np.int32]) -> None:
    """Replace labels by their ranks, leaving in the zeroed `table` each one's rank plus one."""
    for code in codes:
        table[code - lowest] = 1
    n_classes = 0
    for at in range(len(table)):
        if table[at]:
            n_classes += 1
            table[at] = n_classes
    if lowest != 0 or n_classes != len(table):
        for row in range(len(codes)):
            codes[row] = table[codes[row] - lowest] - 1


def encode_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return the sorted classes of a 1-D array, and each label's place among them."""
    if labels.dtype.kind in "OUS":
        values = labels.tolist()
        places = {label: place for place, label in enumerate(sorted(set(values)))}
        codes = np.fromiter(map(places.__getitem__, values), np.int32, len(values))
        return np.fromiter(places, labels.dtype, len(places)), codes
    if labels.dtype.kind in "biuf":
        lowest, highest = int(labels.min()), int(labels.max())
        if highest - lowest < WIDEST_TABLE and abs(lowest) < 2**30:
            codes = labels.astype(np.int32)
            if labels.dtype.kind != "f" or (codes == labels).all():
                table = np.zeros(highest - lowest + 1, np.int32)
                _renumber(codes, lowest, table)
                return (np.flatnonzero(table) + lowest).astype(labels.dtype), codes
    classes, ranks = np.unique(labels, return_inverse=True)
    return classes, ranks.astype(np.int32)
