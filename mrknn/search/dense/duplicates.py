"""Find the rows that are copies of one another, bit for bit.

Rows are chained by their hashes, and then each link is checked. A clash of hashes only breaks a
chain in pieces, so the rows of a chain are always equal.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import prefetch, prefetch_row
from mrknn.jit.workers import Workers
from mrknn.search.rows.dense import as_floats
from mrknn.search.rows.sampling import draw_distinct

END = -1
# A sample of 8 * sqrt(n) rows holds about 32 repeats for each copy that a typical row has.
SAMPLE_FACTOR = 8
MANY_REPEATS = 40
PREFETCH_ROWS = 48
PREFETCH_DRAWS = 8
BATCH_ROWS = 128
ROW_NS = 8
WORD_NS = 0.2
# Each thread that links reads every hash, so more of them would gain little.
MOST_SHARES = 8
HALF = np.uint64(32)


class Chains(NamedTuple):
    """The first row of each chain, ascending, and for every row its next copy, or `END`."""

    firsts: NDArray[np.int32]
    following: NDArray[np.int32]


@inlined
def _hash_of(words: NDArray[np.uint32], row: int, multipliers: NDArray[np.uint64]) -> np.uint64:
    total = np.uint64(0)
    for at in range(words.shape[1]):
        total += np.uint64(words[row, at]) * multipliers[at]
    return (total ^ total >> HALF) * multipliers[0] >> HALF


@kernel
def _hash(
    words: NDArray[np.uint32], multipliers: NDArray[np.uint64], hashes: NDArray[np.uint32]
) -> None:
    for row in range(len(words)):
        hashes[row] = _hash_of(words, row, multipliers)


@kernel
def _count_repeats(
    words: NDArray[np.uint32],
    drawn: NDArray[np.intp],
    multipliers: NDArray[np.uint64],
    table: NDArray[np.uint32],
) -> int:
    """Count the rows whose hash is still in its place in a zeroed table, which is nearly all."""
    count = 0
    for turn in range(len(drawn)):
        prefetch_row(words, drawn[min(turn + PREFETCH_DRAWS, len(drawn) - 1)])
        own = _hash_of(words, drawn[turn], multipliers)
        place = own * np.uint64(len(table)) >> HALF
        count += table[place] == own | np.uint64(1)
        table[place] = own | np.uint64(1)
    return count


@kernel
def _link(
    hashes: NDArray[np.uint32],
    share: int,
    n_shares: int,
    table: NDArray[np.uint32],
    batch: NDArray[np.uint32],
    following: NDArray[np.int32],
) -> None:
    """Chain the rows whose hashes fall in a share. The zeroed `table` takes (hash, row + 1)."""
    size, n_free = np.uint64(len(table)), len(table) - 1
    for end in range(len(hashes), 0, -BATCH_ROWS):
        count = np.uint64(0)
        for back in range(min(end, BATCH_ROWS)):
            row = batch[count] = np.uint64(end - 1 - back)
            count += np.uint64((hashes[row] & 0xFF) * n_shares >> 8 == share)
        for at in range(count):
            prefetch(table, 2 * np.int64(hashes[batch[at]] * size >> HALF))
        for at in range(count):
            row = batch[at]
            place = hashes[row] * size >> HALF
            while (table[place, 1] != 0) & (table[place, 0] != hashes[row]):
                place = (place + np.uint64(1)) % size
            following[row] = np.int64(table[place, 1]) - 1
            # Should a share hold far more than its part, some rows are simply left unchained.
            if table[place, 1] or n_free:
                n_free -= table[place, 1] == 0
                table[place, 0], table[place, 1] = hashes[row], row + 1


@kernel
def _check(
    words: NDArray[np.uint32],
    run: tuple[int, int],
    following: NDArray[np.int32],
    is_first: NDArray[np.bool_],
) -> None:
    for number in range(run[0], run[1]):
        prefetch_row(words, following[min(number + PREFETCH_ROWS, run[1] - 1)])
        row, copy = np.uint64(number), np.uint64(max(following[number], number))
        differences = np.uint32(copy == row)
        for at in range(words.shape[1]):
            differences = np.uint32(differences | words[row, at] ^ words[copy, at])
        if differences:
            following[row] = END
        else:
            is_first[copy] = False


@kernel
def _number(chains: Chains, numbers: NDArray[np.int32]) -> None:
    for number in range(len(chains.firsts)):
        numbers[chains.firsts[number]] = number
    for row in range(len(numbers)):
        numbers[max(chains.following[row], row)] = numbers[row]


def number_chains(chains: Chains) -> NDArray[np.int32]:
    """Return which chain each row is in."""
    numbers = np.empty(len(chains.following), np.int32)
    _number(chains, numbers)
    return numbers


@cache
def _multipliers(n_words: int) -> NDArray[np.uint64]:
    return frozen(np.random.default_rng(0).integers(2**64, size=n_words, dtype=np.uint64) | 1)


def _hashes(words: NDArray[np.uint32], runs: list[slice], workers: Workers) -> NDArray[np.uint32]:
    hashes, multipliers = np.empty(len(words), np.uint32), _multipliers(words.shape[1])
    workers.map(lambda run: _hash(words[run], multipliers, hashes[run]), runs)
    return hashes


def find_copies(rows: NDArray[np.floating], workers: Workers) -> Chains:
    """Chain up the copies among frozen rows."""
    words = rows.view(np.uint32)
    runs = workers.split(len(rows), ROW_NS + WORD_NS * words.shape[1])
    hashes = _hashes(words, runs, workers)
    following = np.empty(len(rows), np.int32)
    n_shares = 1 if len(runs) == 1 else min(workers.count, MOST_SHARES)

    def link(share: int) -> None:
        table = np.zeros((len(rows) * 3 // 2 // n_shares + 1, 2), np.uint32)
        _link(hashes, share, n_shares, table, np.empty(BATCH_ROWS, np.uint32), following)

    workers.map(link, range(n_shares))
    is_first = np.ones(len(rows), np.bool_)
    workers.map(lambda run: _check(words, (run.start, run.stop), following, is_first), runs)
    return Chains(frozen(np.flatnonzero(is_first).astype(np.int32)), frozen(following))


def count_repeats(rows: NDArray[Any], drawn: NDArray[np.intp]) -> int:
    """Return about how many of some rows are copies of earlier ones among them."""
    if not (isinstance(rows, np.ndarray) and rows.dtype.char in "fd" and rows.flags.c_contiguous):
        rows, drawn = rows[drawn], np.arange(len(drawn))
    words, table = as_floats(rows).view(np.uint32), np.zeros(8 * len(drawn), np.uint32)
    return _count_repeats(words, drawn, _multipliers(words.shape[1]), table)


def has_many_copies(rows: NDArray[Any]) -> bool:
    """Whether a sample shows enough copies to repay finding them all."""
    drawn = draw_distinct(len(rows), SAMPLE_FACTOR * math.isqrt(len(rows)))
    return count_repeats(rows, drawn) >= MANY_REPEATS
