"""The CPU that Numba compiles for: its vectors, and its instructions for bytes.

Bytes travel four (a *quad*) to a 32-bit lane. Each instruction has a portable form, which LLVM
compiles for any CPU, and the forms give the same sums.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core.registry import cpu_target

from mrknn.jit.llvm import call, shuffled

QUAD = 4
_CODEGEN = cpu_target.target_context.codegen()
_TRIPLE, _, _FEATURES = _CODEGEN.magic_tuple()
_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @probe(<16 x i8> %a, <16 x i8> %b) {
  %left = sext <16 x i8> %a to <16 x i32>
  %right = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %left, %right
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def cpu_has(feature: str) -> bool:
    """Whether Numba compiles for a CPU with this LLVM feature, such as "avx2"."""
    return f"+{feature}" in _FEATURES.split(",")


def _size(vector: Any) -> int:
    return vector.type.count * vector.type.element.width


def as_lanes(builder: Any, vector: Any, bits: int) -> Any:
    """Emit the same bits as integers of another width."""
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), _size(vector) // bits))


def _add_pairs(builder: Any, vector: Any, extend: Callable[[Any, Any], Any]) -> Any:
    """Emit the sum of each pair of lanes, in lanes twice as wide."""
    n_lanes = vector.type.count
    wide = ir.VectorType(ir.IntType(2 * vector.type.element.width), n_lanes // 2)
    evens, odds = (shuffled(builder, [vector] * 2, range(odd, n_lanes, 2))[0] for odd in (0, 1))
    return builder.add(extend(evens, wide), extend(odds, wide))


def _portable_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    words = ir.VectorType(ir.IntType(16), _size(rows) // 8)
    rows, query = (builder.sext(as_lanes(builder, side, 8), words) for side in (rows, query))
    pairs = _add_pairs(builder, builder.mul(rows, query), lambda lanes, _: lanes)
    return builder.add(sums, _add_pairs(builder, pairs, builder.sext))


def add_short_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    """Emit `sums` plus the products of each lane's two 16-bit integers. LLVM knows the pattern."""
    wide = ir.VectorType(sums.type.element, 2 * sums.type.count)
    rows, query = (builder.sext(as_lanes(builder, side, 16), wide) for side in (rows, query))
    products = [builder.mul(rows, query)] * 2
    evens, odds = (shuffled(builder, products, range(odd, wide.count, 2))[0] for odd in (0, 1))
    return builder.add(sums, builder.add(evens, odds))


def _vnni_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    return call(builder, f"llvm.x86.avx512.vpdpbusd.{_size(sums)}", sums.type, sums, rows, query)


def _paired_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    name = "avx512.pmaddubs.w.512" if _size(sums) == 512 else "avx2.pmadd.ub.sw"
    sums, rows, query = (
        as_lanes(builder, sums, 16),
        *(as_lanes(builder, v, 8) for v in (rows, query)),
    )
    pairs = call(builder, f"llvm.x86.{name}", sums.type, rows, query)
    return as_lanes(builder, builder.add(sums, pairs), 32)


def _widen_shorts(builder: Any, sums: Any) -> Any:
    name = "avx512.pmaddw.d.512" if _size(sums) == 512 else "avx2.pmadd.wd"
    shorts = as_lanes(builder, sums, 16)
    return call(builder, f"llvm.x86.{name}", sums.type, shorts, shorts.type(1))


def _by_halves(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Apply an instruction for Arm's 128-bit registers to vectors of two of them."""

    def both(builder: Any, *vectors: Any) -> Any:
        doubled = [vector for vector in vectors for _ in range(2)]
        halves = [emit(builder, *shuffled(builder, doubled, range(at, at + 4))) for at in (0, 4)]
        return shuffled(builder, halves, range(8))[0]

    return both


@_by_halves
def _sdot_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    operands = sums, as_lanes(builder, rows, 8), as_lanes(builder, query, 8)
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, *operands)


@_by_halves
def _neon_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    shorts = ir.VectorType(ir.IntType(16), 8)
    doubled = [as_lanes(builder, side, 8) for side in (rows, rows, query, query)]
    low, high = (
        call(builder, "llvm.aarch64.neon.smull.v8i16", shorts, *shuffled(builder, doubled, lanes))
        for lanes in (range(8), range(8, 16))
    )
    pairs = call(builder, "llvm.aarch64.neon.addp.v8i16", shorts, low, high)
    quads = call(builder, "llvm.aarch64.neon.saddlp.v4i32.v8i16", sums.type, pairs)
    return builder.add(sums, quads)


def _portable_gaps(builder: Any, rows: Any, query: Any) -> Any:
    rows, query = as_lanes(builder, rows, 8), as_lanes(builder, query, 8)
    is_above = builder.icmp_unsigned(">", rows, query)
    gaps = builder.sub(builder.select(is_above, rows, query), builder.select(is_above, query, rows))
    for _ in range(3):
        gaps = _add_pairs(builder, gaps, builder.zext)
    return as_lanes(builder, gaps, 32)


def _x86_gaps(builder: Any, rows: Any, query: Any) -> Any:
    name = "avx512.psad.bw.512" if _size(rows) == 512 else "avx2.psad.bw"
    operands = as_lanes(builder, rows, 8), as_lanes(builder, query, 8)
    sums = call(builder, f"llvm.x86.{name}", as_lanes(builder, rows, 64).type, *operands)
    return as_lanes(builder, sums, 32)


class Target(NamedTuple):
    """What kernels need to know of a kind of CPU."""

    name: str
    # The 32-bit lanes of a vector.
    lanes: int
    # Sums for this many vectors of rows, times this many queries, fill most of the registers.
    tile_vectors: int
    tile_queries: int
    # Emits (builder, sums, rows, query): `sums` plus the products of each lane's quads.
    add_products: Callable[..., Any] = _portable_products
    # Bytes lie within this of zero. x86 wants one side unsigned, so rows are stored plus a bias.
    code_limit: int = 127
    bias: int = 0
    # If set, each half of a lane sums its own two products, modulo 2**16. This then emits
    # (builder, sums): the sums of those halves, in 32 bits.
    widen: Callable[..., Any] | None = None
    # Emits (builder, rows, query): the summed gaps between eight unsigned bytes, in 64 bits.
    sum_gaps: Callable[..., Any] = _portable_gaps


def _find_target() -> Target:
    if _TRIPLE.startswith(("aarch64", "arm64")):
        # Here most features go with the CPU's name and are not listed, so see what LLVM emits.
        if "sdot" in _CODEGEN._tm.emit_assembly(binding.parse_assembly(_DOT_PRODUCT)):
            return Target("sdot", 8, 2, 5, _sdot_products)
        # Its products wait in registers too, so a fourth query would spill.
        return Target("neon", 8, 2, 3, _neon_products)
    if cpu_has("avx512bw"):
        name, shape, has_vnni = "avx512", (16, 4, 6), cpu_has("avx512vnni")
    elif cpu_has("avx2"):
        name, shape, has_vnni = "avx2", (8, 2, 6), cpu_has("avxvnni")
    else:
        return Target("portable", 8, 2, 4)
    if has_vnni:
        return Target(f"{name} vnni", *shape, _vnni_products, 127, 127, None, _x86_gaps)
    # A pair of products saturates at 2**15, and 2 * 180 * 90 is the most that fits.
    return Target(name, *shape, _paired_products, 90, 90, _widen_shorts, _x86_gaps)


TARGET = _find_target()
