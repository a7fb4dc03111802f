"""The scan's inner loop: 8-bit dot products of a few queries with a panel of rows, in registers.

A panel holds `PANEL_ROWS` rows, four features (a *quad*) at a time: the first quad of each row,
then the second, and so on. That is the shape that x86's byte multipliers take. They want one side
unsigned, so rows are stored plus `CODE_LIMIT`, and each query's `offset` takes that out again.
"""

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
    read,
    splat,
    suffix,
    write,
)
from mrknn.jit.simd import LANES
from mrknn.jit.targets import cpu_has

QUAD = 4
_WIDE = LANES == 16
_HAS_VNNI = cpu_has("avx512vnni") if _WIDE else cpu_has("avxvnni")
_HAS_BYTE_PAIRS = cpu_has("avx512bw") if _WIDE else cpu_has("avx2")

# Without VNNI, two products are first added in 16 bits, and 2 * 180 * 90 is the most that fits.
CODE_LIMIT = 90 if _HAS_BYTE_PAIRS and not _HAS_VNNI else 127
# A tile's sums fill most of the 32 registers of AVX-512, or the 16 of AVX2.
PANEL_VECTORS = 4 if _WIDE else 2
PANEL_ROWS = PANEL_VECTORS * LANES
TILE_QUERIES = 6 if _WIDE else 4
# For the queries left over: just enough sums to keep the multipliers busy.
SMALL_TILE_QUERIES = 2
# Panels that were packed on another kind of CPU differ in these.
LAYOUT = LANES, CODE_LIMIT


class Panels(NamedTuple):
    """Quantised rows. Row x is near `scale * codes`, and `base` is about that point's square."""

    codes: NDArray[np.uint8]  # (n_panels, n_quads, PANEL_ROWS, QUAD)
    scales: NDArray[np.float32]
    bases: NDArray[np.float32]
    errors: NDArray[np.float32]


class Tile(NamedTuple):
    """Quantised queries, one to a slot, and room for the scores of one tile of them."""

    quads: NDArray[np.int32]  # (n_slots / LANES, n_quads, LANES), each of four signed bytes
    factors: NDArray[np.float32]  # twice the scale
    offsets: NDArray[np.int32]
    scores: NDArray[np.float32]  # (TILE_QUERIES, rows in a strip)
    peaks: NDArray[np.float32]  # (TILE_QUERIES, LANES): the highest score in each lane


def add_quads(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    """Emit `sums` plus, in each 32-bit lane, four unsigned bytes times four signed ones."""
    bits = 32 * LANES
    if _HAS_VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{bits}", sums.type, sums, rows, query)
    rows, query = (
        builder.bitcast(v, ir.VectorType(ir.IntType(8), bits // 8)) for v in (rows, query)
    )
    if _HAS_BYTE_PAIRS:
        words = ir.VectorType(ir.IntType(16), bits // 16)
        names = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        multiply, widen = names if _WIDE else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        pairs = call(builder, f"llvm.x86.{multiply}", words, rows, query)
        return builder.add(sums, call(builder, f"llvm.x86.{widen}", sums.type, pairs, words(1)))
    wide = ir.VectorType(INT32, bits // 8)
    products = builder.mul(builder.zext(rows, wide), builder.sext(query, wide))
    for byte in range(QUAD):
        lanes = sums.type(list(range(byte, wide.count, QUAD)))
        sums = builder.add(sums, builder.shuffle_vector(products, products, lanes))
    return sums


class _Arrays:
    """Emits access to the arrays of a named tuple."""

    def __init__(self, context: Any, builder: Any, tuple_type: Any, value: Any) -> None:
        self._context, self._builder = context, builder
        members = zip(tuple_type, cgutils.unpack_tuple(builder, value), strict=True)
        self._arrays = dict(zip(tuple_type.fields, members, strict=True))

    def width(self, name: str) -> Any:
        array_type, array = self._arrays[name]
        shape = self._context.make_array(array_type)(self._context, self._builder, array).shape
        return self._builder.extract_value(shape, 1)

    def at(self, name: str, *offsets: Any) -> Any:
        array_type, array = self._arrays[name]
        pointer = address(self._context, self._builder, array_type, array, offsets[0])
        for offset in offsets[1:]:
            pointer = self._builder.gep(pointer, [offset])
        return pointer


def _emit_dots(
    builder: Any, size: int, panels: _Arrays, panel: Any, tile: _Arrays, slot: Any
) -> Any:
    """Emit the dot products, as a list for each query of its vectors of rows."""
    index, integers = slot.type, ir.VectorType(INT32, LANES)
    n_quads, sums, starts = panels.width("codes"), [], []
    for query in range(size):
        own = builder.add(slot, index(query))
        group = builder.mul(builder.and_(own, index(-LANES)), tile.width("quads"))
        starts.append(builder.add(group, builder.and_(own, index(LANES - 1))))
        offset = splat(builder, builder.load(tile.at("offsets", own)), LANES)
        sums.append([cgutils.alloca_once_value(builder, offset) for _ in range(PANEL_VECTORS)])
    with cgutils.for_range(builder, n_quads) as loop:
        quad = builder.add(builder.mul(panel, n_quads), loop.index)
        first_byte = builder.mul(quad, index(PANEL_ROWS * QUAD))
        rows = [
            read(builder, panels.at("codes", first_byte, index(vector * LANES * QUAD)), integers)
            for vector in range(PANEL_VECTORS)
        ]
        for query in range(size):
            word = tile.at("quads", starts[query], builder.mul(loop.index, index(LANES)))
            codes = splat(builder, builder.load(word), LANES)
            for total, row in zip(sums[query], rows, strict=True):
                builder.store(add_quads(builder, builder.load(total), row, codes), total)
    return [[builder.load(total) for total in totals] for totals in sums]


@instruction
def score_panel(
    _: Any, size: Any, panels: Any, panel: Any, tile: Any, slot: Any, column: Any
) -> Any:
    """Score a panel for the `size` queries from `slot` on, into `tile.scores` from `column` on.

    A score is `factor * scale * dot - base`: the query's square less its squared distance.
    """
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = _Arrays(context, builder, panels, values[1])
        queries = _Arrays(context, builder, tile, values[3])
        panel, slot, column = values[2], values[4], values[5]
        index, floats = slot.type, ir.VectorType(ir.FloatType(), LANES)
        first_row = builder.mul(panel, index(PANEL_ROWS))
        dots = _emit_dots(builder, size.literal_value, rows, panel, queries, slot)
        for query, vectors in enumerate(dots):
            factor = splat(builder, builder.load(queries.at("factors", slot, index(query))), LANES)
            first_score = builder.mul(index(query), queries.width("scores"))
            peak = read(builder, queries.at("peaks", index(query * LANES)), floats)
            for vector, dot in enumerate(vectors):
                lane = index(vector * LANES)
                scale = read(builder, rows.at("scales", first_row, lane), floats)
                base = read(builder, rows.at("bases", first_row, lane), floats)
                terms = builder.fmul(builder.sitofp(dot, floats), scale), factor, builder.fneg(base)
                score = call(builder, f"llvm.fmuladd.{suffix(floats)}", floats, *terms)
                write(builder, queries.at("scores", first_score, column, lane), score)
                peak = greater(builder, score, peak)
            write(builder, queries.at("peaks", index(query * LANES)), peak)

    return types.void(size, panels, types.intp, tile, types.intp, types.intp), emit
