"""Find the rows that are copies of one another, bit for bit."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.search.compiling import frozen, inlined, kernel
from mrknn.search.simd import prefetch
from mrknn.search.values import as_floats
from mrknn.search.workers import Workers, even_slices

END = -1
# A sample of 8 * sqrt(n) rows holds about 32 repeats for each copy that a typical row has.
SAMPLE_FACTOR = 8
MANY_REPEATS = 40
# Rows are hashed this far ahead of their turn, while their place in the table is fetched.
AHEAD = 16
ROW_NS = 5
WORD_NS = 0.2


class Chains(NamedTuple):
    """The first of each distinct row, ascending, and for every row its next copy, or `END`."""

    firsts: NDArray[np.int32]
    following: NDArray[np.int32]


@inlined
def _hash(words: NDArray[np.uint32], multipliers: NDArray[np.uint64]) -> int:
    total = np.uint64(0)
    for at in range(len(words)):
        total += np.uint64(words[at]) * multipliers[at]
    return np.int64((total ^ total >> np.uint64(32)) * multipliers[0] >> np.uint64(32))


@inlined
def _are_equal(words: NDArray[np.uint32], others: NDArray[np.uint32]) -> bool:
    differences = 0
    for at in range(len(words)):
        differences |= words[at] ^ others[at]
    return differences == 0


@kernel
def _join(
    words: NDArray[np.uint32],
    multipliers: NDArray[np.uint64],
    ends: tuple[NDArray[np.int32], NDArray[np.int32]],
    following: NDArray[np.int32],
    table: NDArray[np.int64],
    hashes: NDArray[np.int64],
) -> int:
    """Join chains of equal rows, given by their first and last rows, in place; count those left.

    The zeroed `table` takes a hash and a chain's number plus one in each entry.
    """
    firsts, lasts = ends
    n_chains = 0
    for turn in range(len(firsts) + AHEAD):
        code, chain = hashes[turn % AHEAD], turn - AHEAD
        if turn < len(firsts):
            hashes[turn % AHEAD] = _hash(words[firsts[turn]], multipliers)
            prefetch(table, hashes[turn % AHEAD] * len(table) >> 32)
        if chain < 0:
            continue
        first, last, place = firsts[chain], lasts[chain], code * len(table) >> 32
        while table[place]:
            known = (table[place] & 0xFFFFFFFF) - 1
            if table[place] >> 32 == code >> 1 and _are_equal(words[first], words[firsts[known]]):
                following[lasts[known]], lasts[known] = first, last
                break
            place = place + 1 if place + 1 < len(table) else 0
        else:
            firsts[n_chains], lasts[n_chains] = first, last
            n_chains += 1
            table[place] = code >> 1 << 32 | n_chains
    return n_chains


@cache
def _multipliers(n_words: int) -> NDArray[np.uint64]:
    return frozen(np.random.default_rng(0).integers(2**64, size=n_words, dtype=np.uint64) | 1)


def find_copies(rows: NDArray[np.floating], workers: Workers) -> Chains:
    """Chain up the copies among frozen rows. Each thread takes a run, and then runs are joined."""
    words = rows.view(np.uint32)
    multipliers, following = _multipliers(words.shape[1]), np.empty(len(rows), np.int32)

    def join(ends: NDArray[np.int32]) -> NDArray[np.int32]:
        table, hashes = np.zeros(ends.shape[1] * 3 // 2 + 1, np.int64), np.zeros(AHEAD, np.int64)
        return ends[:, : _join(words, multipliers, (ends[0], ends[1]), following, table, hashes)]

    def join_run(run: slice) -> NDArray[np.int32]:
        following[run] = END
        return join(np.tile(np.arange(run.start, run.stop, dtype=np.int32), (2, 1)))

    n_tasks = len(workers.split(len(rows), ROW_NS + WORD_NS * words.shape[1]))
    runs = even_slices(len(rows), 1 if n_tasks == 1 else workers.count)
    parts = workers.map(join_run, runs)
    ends = parts[0] if len(parts) == 1 else join(np.concatenate(parts, axis=1))
    return Chains(frozen(ends[0].copy()), frozen(following))


def has_many_copies(rows: NDArray[Any]) -> bool:
    """Whether a sample shows enough copies to repay finding them all."""
    n_drawn = min(SAMPLE_FACTOR * math.isqrt(len(rows)), len(rows))
    drawn = np.random.default_rng(0).choice(len(rows), n_drawn, replace=False, shuffle=False)
    return n_drawn - len(find_copies(as_floats(rows[drawn]), Workers()).firsts) >= MANY_REPEATS
