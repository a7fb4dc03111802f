"""The scan's inner loop: a few queries' bytes against a panel of rows' bytes, in registers.

A panel holds `PANEL_ROWS` rows, a quad of features at a time: the first quad of each row, then the
second, and so on. A *scorer* says how the bytes make a score, which is higher for nearer rows.
Each lane's highest score in a *group* of rows is kept too, so that most are never read again.
A quad is one 32-bit word: four bytes, or two 16-bit codes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from mrknn.jit.llvm import (
    INT32,
    address,
    call,
    greater,
    instruction,
    loop_hint,
    read,
    splat,
    suffix,
    write,
)
from mrknn.jit.simd import LANES
from mrknn.jit.targets import QUAD, TARGET, add_short_products, as_lanes

PANEL_ROWS = TARGET.tile_vectors * LANES
GROUP_ROWS = 64
TILE_QUERIES = TARGET.tile_queries
# For the queries left over: just enough sums to keep the multipliers busy.
SMALL_TILE_QUERIES = 2
# Products that are summed in 16 bits are widened after each *chunk* of this many quads.
HAS_SHORT_SUMS = TARGET.widen is not None
CHUNK_QUADS = 16 if HAS_SHORT_SUMS else 2**30
# Panels that were packed for another target differ in these.
LAYOUT = LANES, PANEL_ROWS, TARGET.code_limit, TARGET.bias

_INTEGERS, _FLOATS = (ir.VectorType(kind, LANES) for kind in (INT32, ir.FloatType()))
_INDEX = ir.IntType(64)
# Of two vectors, in turn.
_EVEN_LANES = [lane + lane % 2 * (LANES - 1) for lane in range(LANES)]


class Panels(NamedTuple):
    """Quantised rows. Each has a `term` and a `base` for the scorer, and an error."""

    quads: NDArray[np.int32]  # (n_panels, n_quads, PANEL_ROWS)
    terms: NDArray[np.float32]
    bases: NDArray[np.float32]
    errors: NDArray[np.float32]
    peak_errors: NDArray[np.float32]  # each lane's largest in each group


class Tile(NamedTuple):
    """Quantised queries, one to a slot, and room for the scores of one tile of them."""

    quads: NDArray[np.int32]  # (n_slots / LANES, n_quads, LANES)
    offsets: NDArray[np.int32]  # (n_slots / LANES, n_chunks, LANES): they cancel the rows' bias
    terms: NDArray[np.float32]
    scores: NDArray[np.float32]  # (TILE_QUERIES, rows in a strip)
    peaks: NDArray[np.float32]  # (TILE_QUERIES, LANES for each group in a strip)


class _Arrays:
    """Emits access to the arrays of a named tuple. An offset is a sum, and a tuple a product."""

    def __init__(self, context: Any, builder: Any, tuple_type: Any, value: Any) -> None:
        self._context, self._builder = context, builder
        members = zip(tuple_type, cgutils.unpack_tuple(builder, value), strict=True)
        self._arrays = dict(zip(tuple_type.fields, members, strict=True))

    def width(self, name: str) -> Any:
        array_type, array = self._arrays[name]
        shape = self._context.make_array(array_type)(self._context, self._builder, array).shape
        return self._builder.extract_value(shape, 1)

    def _index(self, term: Any) -> Any:
        if isinstance(term, tuple):
            return reduce(self._builder.mul, map(self._index, term))
        return _INDEX(term) if isinstance(term, int) else term

    def _at(self, name: str, offsets: tuple[Any, ...], count: int) -> Any:
        offset = reduce(self._builder.add, map(self._index, offsets))
        array_type, array = self._arrays[name]
        return address(self._context, self._builder, array_type, array, offset, count)

    def load(self, name: str, *offsets: Any) -> Any:
        pointer = self._at(name, offsets, LANES)
        return read(self._builder, pointer, ir.VectorType(pointer.type.pointee, LANES))

    def broadcast(self, name: str, *offsets: Any, count: int = 1) -> Any:
        """Emit a vector of copies of `count` elements."""
        pointer = self._at(name, offsets, count)
        elements = read(self._builder, pointer, ir.IntType(32 * count))
        copies = splat(self._builder, elements, LANES // count)
        return self._builder.bitcast(copies, ir.VectorType(pointer.type.pointee, LANES))

    def store(self, name: str, vector: Any, *offsets: Any) -> None:
        write(self._builder, self._at(name, offsets, LANES), vector)


class _Pass:
    """Emits one pass over the features, for some queries and the rows from `row` on."""

    def __init__(self, builder: Any, rows: _Arrays, row: Any, tile: _Arrays, slots: Any) -> None:
        self.builder, self.tile, self.slots, self._rows = builder, tile, slots, rows
        self.n_quads = rows.width("quads")
        self._start = self._start_of(row, PANEL_ROWS, self.n_quads)

    def _start_of(self, number: Any, size: int, width: Any) -> Any:
        """Emit where a row or slot begins, in an array of shape (-1, `width`, `size`)."""
        whole, rest = (self.builder.and_(number, _INDEX(mask)) for mask in (-size, size - 1))
        return self.builder.add(self.builder.mul(whole, width), rest)

    def row_quads(self, quad: Any, offset: int) -> Any:
        return self._rows.load("quads", self._start, (quad, PANEL_ROWS), offset)

    def query_words(self, name: str, slot: Any, step: Any, *offsets: Any, count: int = 1) -> Any:
        start = self._start_of(slot, LANES, self.tile.width(name))
        return self.tile.broadcast(name, start, (step, LANES), *offsets, count=count)

    def variables(self, starts: Any = None) -> list[list[Any]]:
        """Emit a variable for each query and vector of a tile."""
        return [
            [cgutils.alloca_once_value(self.builder, start) for _ in range(TARGET.tile_vectors)]
            for start in starts or [_INTEGERS(0)] * len(self.slots)
        ]

    def update(self, variables: list[Any], combine: Any, vectors: list[Any], *more: Any) -> None:
        for variable, vector in zip(variables, vectors, strict=True):
            combined = combine(self.builder, self.builder.load(variable), vector, *more)
            self.builder.store(combined, variable)

    def read(self, variables: list[list[Any]]) -> list[list[Any]]:
        return [list(map(self.builder.load, own)) for own in variables]

    def fold(self, variables: list[list[Any]], combine: Any, start: Any, stop: Any) -> Any:
        """Emit `combine(builder, variable, rows, query)` over a range of quads."""
        with _loop(self.builder, start, stop, 1) as quad:
            vectors = [self.row_quads(quad, first) for first in range(0, PANEL_ROWS, LANES)]
            for own, slot in zip(variables, self.slots, strict=True):
                self.update(own, combine, vectors, self.query_words("quads", slot, quad))
        return self.read(variables)


@contextmanager
def _loop(builder: Any, start: Any, stop: Any, step: int) -> Iterator[Any]:
    """Emit a loop that runs at least once, and is never unrolled: that would spill its sums."""
    before, body = builder.block, builder.append_basic_block("loop")
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(_INDEX)
    index.add_incoming(start, before)
    yield index
    index.add_incoming(following := builder.add(index, _INDEX(step)), builder.block)
    after = builder.append_basic_block("after")
    branch = builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    branch.set_metadata("llvm.loop", loop_hint(builder.module, "llvm.loop.unroll.disable"))
    builder.position_at_end(after)


def _sum_products(one: _Pass) -> Any:
    builder, widen = one.builder, TARGET.widen

    def sum_chunk(chunk: Any, start: Any, stop: Any) -> Any:
        offsets = [one.query_words("offsets", slot, chunk) for slot in one.slots]
        return one.fold(one.variables(offsets), TARGET.add_products, start, stop)

    if widen is None:
        return sum_chunk(0, _INDEX(0), one.n_quads)
    totals = one.variables()
    with _loop(builder, _INDEX(0), one.n_quads, CHUNK_QUADS) as start:
        stop = builder.add(start, _INDEX(CHUNK_QUADS))
        stop = builder.select(builder.icmp_signed("<", stop, one.n_quads), stop, one.n_quads)
        chunk = builder.udiv(start, _INDEX(CHUNK_QUADS))
        for own, sums in zip(totals, sum_chunk(chunk, start, stop), strict=True):
            one.update(own, lambda _, total, part: builder.add(total, widen(builder, part)), sums)
    return one.read(totals)


def _sum_fine_products(one: _Pass) -> Any:
    return one.fold(one.variables(), add_short_products, _INDEX(0), one.n_quads)


def _add_gaps(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    return builder.add(sums, TARGET.sum_gaps(builder, rows, query))


def _sum_gaps(one: _Pass) -> Any:
    """Quads come in pairs (see `pair_quads`), so a vector of rows takes two variables."""
    builder, sums = one.builder, one.variables()
    with _loop(builder, _INDEX(0), one.n_quads, 2) as quad:
        firsts = range(0, PANEL_ROWS // 2, LANES)
        vectors = [one.row_quads(quad, first + odd) for first in firsts for odd in (0, PANEL_ROWS)]
        for own, slot in zip(sums, one.slots, strict=True):
            is_odd = builder.and_(slot, _INDEX(1))
            query = one.query_words("quads", slot, quad, (is_odd, LANES - 1), count=2)
            one.update(own, _add_gaps, vectors, query)
    lanes = _INTEGERS(_EVEN_LANES)
    return [
        [builder.shuffle_vector(*own[at : at + 2], lanes) for at in range(0, len(own), 2)]
        for own in one.read(sums)
    ]


def _larger_bytes(builder: Any, left: Any, right: Any) -> Any:
    left, right = as_lanes(builder, left, 8), as_lanes(builder, right, 8)
    larger = call(builder, f"llvm.umax.{suffix(left.type)}", left.type, left, right)
    return as_lanes(builder, larger, 32)


def _widen_gaps(builder: Any, largest: Any, rows: Any, query: Any) -> Any:
    gaps = builder.sub(as_lanes(builder, rows, 8), as_lanes(builder, query, 8))
    gaps = call(builder, f"llvm.abs.{suffix(gaps.type)}", gaps.type, gaps, cgutils.false_bit)
    return _larger_bytes(builder, largest, gaps)


def _find_largest_gaps(one: _Pass) -> Any:
    def largest_of(quads: Any) -> Any:
        for shift in 8, 16:
            quads = _larger_bytes(one.builder, quads, one.builder.shl(quads, _INTEGERS(shift)))
        return one.builder.lshr(quads, _INTEGERS(24))

    gaps = one.fold(one.variables(), _widen_gaps, _INDEX(0), one.n_quads)
    return [list(map(largest_of, own)) for own in gaps]


def _score_product(builder: Any, total: Any, row: Any, query: Any, less_base: Any) -> Any:
    terms = builder.fmul(total, row), query, less_base
    return call(builder, f"llvm.fmuladd.{suffix(_FLOATS)}", _FLOATS, *terms)


def _score_gap(join: Callable[..., Any]) -> Callable[..., Any]:
    def score(builder: Any, total: Any, row: Any, query: Any, less_base: Any) -> Any:
        gap = call(builder, f"llvm.fabs.{suffix(_FLOATS)}", _FLOATS, builder.fsub(row, query))
        return builder.fsub(less_base, join(builder, total, gap))

    return score


class Scorer(NamedTuple):
    """How a pass totals bytes, `quad_step` quads at a time, and how the terms make a score."""

    total: Callable[[_Pass], Any]
    score: Callable[..., Any]
    quad_step: int = 1
    quad_features: int = QUAD

    def count_quads(self, n_features: int) -> int:
        """Return how many quads a row takes."""
        return -(-n_features // (self.quad_features * self.quad_step)) * self.quad_step


# The dot product of signed bytes, times both terms, less the base.
PRODUCTS = Scorer(_sum_products, _score_product)
# The same, with two 16-bit codes in each quad's place.
FINE_PRODUCTS = Scorer(_sum_fine_products, _score_product, quad_features=2)
# Minus the base, and minus the sum of the gaps: between unsigned bytes, and between the terms.
SUMMED_GAPS = Scorer(_sum_gaps, _score_gap(ir.IRBuilder.fadd), quad_step=2)
# The same with the largest gap, for bytes that are less than 128 apart.
LARGEST_GAP = Scorer(_find_largest_gaps, _score_gap(greater))


@instruction
def add_products(_: Any, sums: Any, rows: Any, query: Any) -> Any:
    """Return `sums` plus the products of two vectors of quads, as the tile adds them."""
    return sums(sums, sums, sums), lambda _, builder, __, args: TARGET.add_products(builder, *args)


@instruction
def pair_quads(_: Any, first: Any, second: Any) -> Any:
    """Return two vectors of quads as pairs: those of the even lanes, and those of the odd."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        masks = (_INTEGERS([lane + odd for lane in _EVEN_LANES]) for odd in (0, 1))
        vectors = [builder.shuffle_vector(*values, mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(first, 2)(first, first), emit


@instruction
def score_strip(_: Any, norm: Any, size: Any, panels: Any, strip: Any, tile: Any, slot: Any) -> Any:
    """Fill a tile's scores and peaks by `norm.scorer`, for the `size` queries from `slot` on.

    `strip` is the first row's place, which starts a group, and the number of rows.
    """
    if not isinstance(size, types.IntegerLiteral):
        return None
    scorer = norm.instance_class.scorer
    pass_rows = PANEL_ROWS // scorer.quad_step

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = _Arrays(context, builder, panels, values[2])
        queries = _Arrays(context, builder, tile, values[4])
        place, n_rows = cgutils.unpack_tuple(builder, values[3])
        slots = [builder.add(values[5], _INDEX(query)) for query in range(size.literal_value)]

        def score_pass(column: Any, peaks: list[Any]) -> None:
            row = builder.add(place, column)
            for query, totals in enumerate(scorer.total(_Pass(builder, rows, row, queries, slots))):
                term, peak = queries.broadcast("terms", slots[query]), builder.load(peaks[query])
                for first, total in zip(range(0, pass_rows, LANES), totals, strict=True):
                    operands = builder.sitofp(total, _FLOATS), rows.load("terms", row, first), term
                    less_base = builder.fneg(rows.load("bases", row, first))
                    score = scorer.score(builder, *operands, less_base)
                    queries.store("scores", score, (query, queries.width("scores")), column, first)
                    peak = greater(builder, score, peak)
                builder.store(peak, peaks[query])

        with _loop(builder, _INDEX(0), n_rows, GROUP_ROWS) as start:
            peaks = [cgutils.alloca_once_value(builder, _FLOATS(-np.inf)) for _ in slots]
            stop = builder.add(start, _INDEX(GROUP_ROWS))
            with _loop(builder, start, stop, pass_rows) as column:
                score_pass(column, peaks)
            first = builder.udiv(start, _INDEX(GROUP_ROWS // LANES))
            for query, peak in enumerate(peaks):
                queries.store("peaks", builder.load(peak), (query, queries.width("peaks")), first)

    return types.void(norm, size, panels, types.UniTuple(types.intp, 2), tile, types.intp), emit
