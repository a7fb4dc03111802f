"""Turn labels into class numbers. Sorting a million labels would take longer than the search."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import kernel
from mrknn.search import Workers

# Class numbers are bytes where they fit, so that a vote finds them in cache. Otherwise int32.
Codes = NDArray[Any]

MOST_BYTE_CLASSES = 256
# No negative byte is below this.
MOST_SMALL_LABELS = 128
# The hash table is kept at most an eighth full.
TABLE_BITS = 11
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
HALF = np.uint64(32)
LABEL_NS = 1.5


@kernel
def _number_by_appearance(
    words: NDArray[np.unsignedinteger],
    table: NDArray[np.uint64],
    firsts: NDArray[np.int64],
    codes: NDArray[np.uint8],
) -> int:
    """Number rows of `words` by their digests, and count them: 0 if there are too many, or a clash.

    `table` starts as zeros, and holds pairs of a digest and its number plus one. `firsts` receives
    the row at which each number first appears. One-word rows cannot share a digest.
    """
    n_classes, width = 0, words.shape[1]
    for row in range(len(words)):
        digest = np.uint64(words[row, 0]) * GOLDEN_RATIO
        for word in range(1, width):
            digest = (digest ^ digest >> HALF ^ np.uint64(words[row, word])) * GOLDEN_RATIO
        slot = digest >> np.uint64(64 - TABLE_BITS)
        while table[slot, 1] and table[slot, 0] != digest:
            slot = (slot + np.uint64(1)) % np.uint64(1 << TABLE_BITS)
        if not table[slot, 1]:
            if n_classes == len(firsts):
                return 0
            firsts[n_classes] = row
            n_classes += 1
            table[slot, 0], table[slot, 1] = digest, n_classes
        code = table[slot, 1] - np.uint64(1)
        codes[row] = code
        for word in range(width if width > 1 else 0):
            if words[row, word] != words[firsts[code], word]:
                return 0
    return n_classes


@kernel
def _copy_small(
    words: NDArray[np.unsignedinteger], is_seen: NDArray[np.bool_], codes: NDArray[np.uint8]
) -> bool:
    """Copy labels as their own numbers, and return whether each has a place in `is_seen`."""
    for row in range(len(words)):
        if words[row, 0] >= len(is_seen):
            return False
        codes[row], is_seen[words[row, 0]] = words[row, 0], True
    return True


@kernel
def _renumber(codes: NDArray[np.uint8], ranks: NDArray[np.uint8]) -> None:
    for row in range(len(codes)):
        codes[row] = ranks[codes[row]]


def _code_type(n_classes: int) -> type:
    return np.uint8 if n_classes <= MOST_BYTE_CLASSES else np.int32


def _encode_objects(labels: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    values = labels.tolist()
    try:
        places = {label: place for place, label in enumerate(sorted(set(values)))}
    except TypeError as error:
        kinds = sorted({type(label).__name__ for label in values})
        raise ValueError(
            f"Labels must be all strings or all numbers, with none missing. Got types {kinds}."
        ) from error
    codes: Codes = np.fromiter(map(places.__getitem__, values), _code_type(len(places)))
    return np.array(list(places), labels.dtype), codes


def _encode_by_sorting(labels: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    if labels.dtype.kind in "OT":
        return _encode_objects(labels)
    classes = np.unique(labels)
    return classes, classes.searchsorted(labels).astype(_code_type(len(classes)))


def _words(labels: NDArray[Any]) -> NDArray[np.unsignedinteger]:
    """Return each label's bytes as a row of words. An object's bytes are its address."""
    word = np.dtype(f"u{math.gcd(labels.itemsize, 8)}")
    words = (
        np.frombuffer(labels.tobytes(), word)
        if labels.dtype.hasobject
        else frozen(labels).view(word)
    )
    return frozen(words.reshape(len(labels), labels.itemsize // word.itemsize))


def encode_labels(labels: NDArray[Any], n_jobs: int | None = 1) -> tuple[NDArray[Any], Codes]:
    """Return the sorted classes of a 1-D array, and each label's place among them."""
    if labels.dtype.kind == "T":
        return _encode_objects(labels)
    words, codes = _words(labels), np.empty(len(labels), np.uint8)
    # Most labels are small whole numbers, which need no hashing, and often no renumbering.
    is_seen = np.zeros(MOST_SMALL_LABELS, np.bool_)
    if labels.dtype.kind in "biu" and labels.dtype.isnative and _copy_small(words, is_seen, codes):
        [classes] = is_seen.nonzero()
        if len(classes) and classes[-1] >= len(classes):
            _renumber(codes, is_seen.cumsum(dtype=np.uint8) - 1)
        return classes.astype(labels.dtype), codes

    def number(run: slice) -> NDArray[Any]:
        table = np.zeros((2**TABLE_BITS, 2), np.uint64)
        firsts = np.empty(MOST_BYTE_CLASSES, np.int64)
        return labels[run][firsts[: _number_by_appearance(words[run], table, firsts, codes[run])]]

    with Workers(n_jobs) as workers:
        runs = workers.split(len(labels), LABEL_NS * words.shape[1])
        found = workers.map(number, runs)
        classes, places = _encode_by_sorting(np.concatenate(found, dtype=labels.dtype))
        if all(map(len, found)) and len(classes) <= MOST_BYTE_CLASSES:
            edges = [0, *accumulate(map(len, found))]
            ranks = [places[start:stop] for start, stop in pairwise(edges)]
            workers.map(lambda task: _renumber(codes[runs[task]], ranks[task]), range(len(runs)))
            return classes, codes
    return _encode_by_sorting(labels)


def recode(labels: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.int32]:
    """Return each label's place among `classes`, or -1 if it is none of them."""
    found, codes = encode_labels(labels)
    places = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([places.get(label, -1) for label in found.tolist()], np.int32)[codes]
