"""An index for flags, packed 32 to a word: the Boolean metrics, and Hamming distance on 0 and 1.

Each distance is one division of two whole numbers, which follow from the count of flags that
differ, so it has the same bits as SciPy's.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrknn.jit.arrays import frozen
from mrknn.jit.compiling import inlined, kernel
from mrknn.jit.simd import LANES, broadcast, convert, lane_bits, load, not_above, select, store
from mrknn.jit.workers import Workers
from mrknn.search.index import Index, search_exhaustively
from mrknn.search.metrics.definitions import Ratio
from mrknn.search.metrics.named import Metric
from mrknn.search.topk.lists import clear, finish
from mrknn.search.topk.results import Results
from mrknn.search.topk.select import offer_each

WORD_BITS = 32
# A whole number of vectors on every CPU.
BLOCK_ROWS = 16
# A run of rows stays in the first-level cache while a block of queries passes over it.
RUN_WORDS = 4096
MOST_RUN_ROWS = 1024
MOST_BLOCK_QUERIES = 512
PACK_FLAG_NS = 0.5
MOST_PACKED_FLAGS = 2**20
PAIR_NS = 0.4
WORD_NS = 0.03
SAMPLE_ROWS = 16


class _Flags(NamedTuple):
    """Rows in blocks, word by word, and how many flags each has set."""

    words: NDArray[np.int32]  # (n_blocks, n_words, BLOCK_ROWS)
    sizes: NDArray[np.int32]
    n_features: int


class _QueryFlags(NamedTuple):
    """Queries' flags. A value that is not `comparable` differs from 0 and from 1."""

    words: NDArray[np.int32]
    comparable: NDArray[np.int32]
    sizes: NDArray[np.int32]
    n_incomparable: NDArray[np.int32]


def suits_bits(rows: NDArray[Any], metric: Metric) -> bool:
    """Whether dense rows are flags, and the metric has a form for those."""
    if metric.definition.ratio is None:
        return False
    return all(np.array_equal(part, part != 0) for part in (rows[:SAMPLE_ROWS], rows))


def pack_flags(flags: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Return each row's flags in whole words."""
    octets = np.packbits(flags, axis=1)
    words = np.zeros((len(flags), -(-flags.shape[1] // WORD_BITS)), np.int32)
    words.view(np.uint8)[:, : octets.shape[1]] = octets
    return words


def _count(words: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.bitwise_count(words.view(np.uint32)).sum(axis=1, dtype=np.int32)


@inlined
def _divide(ratio: Ratio, different: Any, sizes: Any, query_size: int, n_features: int) -> Any:
    both = (sizes + query_size - different) * 0.5
    if ratio.is_yule:
        crossed = (sizes - both) * (query_size - both)
        above, below = 2 * crossed, both * (n_features - both - different) + crossed
    else:
        above = ratio.above[0] * both + ratio.above[1] * different + ratio.above[2] * n_features
        below = ratio.below[0] * both + ratio.below[1] * different + ratio.below[2] * n_features
    return select(not_above(below, 0.0), broadcast(ratio.zero_by_zero), above / below)


@kernel
def _search(
    flags: _Flags,
    ratio: Ratio,
    span: tuple[int, int],
    queries: _QueryFlags,
    results: Results,
    distances: NDArray[np.float64],
    stop: NDArray[np.uint8],
) -> None:
    n_queries, n_words = queries.words.shape
    for query in range(n_queries):
        clear(results.lists, query)
    for start in range(span[0] - span[0] % LANES, span[1], len(distances)):
        begin, end = max(start, span[0]), min(start + len(distances), span[1])
        for query in range(0 if stop[0] else n_queries):
            words, comparable = queries.words[query], queries.comparable[query]
            for first in range(start, end, LANES):
                offset = (first & -BLOCK_ROWS) * n_words + (first & BLOCK_ROWS - 1)
                counts = broadcast(queries.n_incomparable[query])
                for word in range(n_words):
                    bits = load(flags.words, offset + word * BLOCK_ROWS) ^ words[word]
                    counts = counts + lane_bits(bits & comparable[word])
                different = convert(counts, np.float64)
                sizes = convert(load(flags.sizes, first), np.float64)
                found = _divide(ratio, different, sizes, queries.sizes[query], flags.n_features)
                store(distances, first - start, found)
            offer_each(results, query, distances[begin - start : end - start], begin)
    for query in range(n_queries):
        finish(results.lists, query)


class BitIndex(Index):
    """Checked rows in their own order, as flags. Only the flags are kept."""

    def __init__(self, rows: NDArray[Any], metric: Metric, workers: Workers) -> None:
        (self.n_rows, n_features), self._metric = rows.shape, metric
        n_blocks, n_words = -(-self.n_rows // BLOCK_ROWS), -(-n_features // WORD_BITS)
        words = np.zeros((n_blocks * BLOCK_ROWS, n_words), np.int32)
        sizes = np.zeros(len(words), np.int32)

        def pack(run: slice) -> None:
            words[run] = pack_flags(rows[run] != 0)
            sizes[run] = _count(words[run])

        most = MOST_PACKED_FLAGS // n_features + 1
        workers.map(pack, workers.split(self.n_rows, n_features * PACK_FLAG_NS, most=most))
        blocks = words.reshape(n_blocks, BLOCK_ROWS, n_words).swapaxes(1, 2)
        self._flags = _Flags(frozen(blocks), frozen(sizes), n_features)

    def fill(self, queries: NDArray[Any], results: Results, workers: Workers) -> None:
        n_words, ratio = self._flags.words.shape[1], self._metric.definition.ratio
        run_rows = min(RUN_WORDS // n_words // LANES * LANES + LANES, MOST_RUN_ROWS)

        def search(block: slice, run: slice, results: Results) -> None:
            are_set = queries[block] != 0
            values = are_set if self._metric.reads_flags else queries[block]
            words, others = pack_flags(are_set), pack_flags(values != are_set)
            packed = _QueryFlags(words, ~others, _count(words), _count(others))
            span, distances = (run.start, run.stop), np.empty(run_rows)
            _search(self._flags, ratio, span, packed, results.of(block), distances, workers.stop)

        pair_ns = PAIR_NS + WORD_NS * n_words
        search_exhaustively(search, self.n_rows, results, pair_ns, workers, MOST_BLOCK_QUERIES)

    def rows(self, start: int, stop: int) -> NDArray[np.bool_]:
        numbers = np.arange(start, stop)
        words = np.ascontiguousarray(
            self._flags.words[numbers // BLOCK_ROWS, :, numbers % BLOCK_ROWS]
        )
        return np.unpackbits(words.view(np.uint8), axis=1, count=self._flags.n_features).view(bool)
