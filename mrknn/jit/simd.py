"""Explicit SIMD for Numba kernels: a vector type, its loads and stores, and its arithmetic.

Everything here is target-neutral LLVM IR, so it is correct on any CPU. Offsets count elements from
the start of a C-ordered array, whatever its shape, and are checked only under NUMBA_BOUNDSCHECK=1.
Arithmetic is IEEE, lane by lane, with no fusing unless asked; a scalar operand stands for a vector
of copies.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from mrknn.jit.arrays import CACHE_LINE
from mrknn.jit.compiling import inlined
from mrknn.jit.llvm import (
    INT32,
    address,
    call,
    deinterleave,
    greater,
    instruction,
    lesser,
    read,
    splat,
    suffix,
    write,
)
from mrknn.jit.targets import TARGET, cpu_has

# One register of float32, or two of float64.
LANES = TARGET.lanes
# Past this much of a row, the hardware has seen the pattern and fetches the rest.
PREFETCH_BYTES = 2048


class Vector(types.Type):
    """The Numba type of `lanes` numbers held in registers."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _common(left: Any, right: Any) -> Any:
    return right if isinstance(right, Vector) else left


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Emit both operands as their common type."""
    common = _common(*signature.args)
    if not isinstance(common, Vector):
        pairs = zip(values, signature.args, strict=True)
        return [context.cast(builder, value, given, common) for value, given in pairs]
    return [
        value
        if given == common
        else splat(builder, context.cast(builder, value, given, common.dtype), common.lanes)
        for value, given in zip(values, signature.args, strict=True)
    ]


def _define_operator(function: Any, opcode: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        common = _common(left, right)
        fits = all(side == common or isinstance(side, types.Number) for side in (left, right))
        return common if isinstance(common, Vector) and fits else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"f{opcode}" if isinstance(signature.return_type.dtype, types.Float) else opcode
        return getattr(builder, name)(*_operands(context, builder, signature, values))

    type_callable(function)(lambda _: typer)
    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *pair)(emit)


_define_operator(operator.add, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.mul, "mul")
_define_operator(operator.truediv, "div")
_define_operator(operator.xor, "xor")
_define_operator(operator.and_, "and_")
_define_operator(operator.rshift, "lshr")


def _pairwise(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Declare a function of two scalars or vectors."""

    def typer(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return combine(builder, *_operands(context, builder, signature, values))

        return _common(left, right)(left, right), emit

    return intrinsic(typer)


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        kind = operands[0].type
        overload = suffix(kind) if isinstance(kind, ir.VectorType) else kind.intrinsic_name
        return call(builder, f"llvm.{name}.{overload}", kind, *operands)

    return emit


def _lanewise(name: str) -> Any:
    """Declare a function of one scalar or vector."""

    def typer(_: Any, value: Any) -> Any:
        return value(value), lambda _, builder, __, values: _llvm_function(name)(builder, *values)

    return intrinsic(typer)


type_callable(abs)(lambda _: lambda vector: vector if isinstance(vector, Vector) else None)
lower_builtin(abs, Vector)(lambda _, builder, __, values: _llvm_function("fabs")(builder, *values))


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Declare a function that folds a vector to one number, by halves."""

    def typer(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            while (half := value.type.count // 2) > 0:
                low, high = (
                    builder.shuffle_vector(value, value, ir.VectorType(INT32, half)(list(lanes)))
                    for lanes in (range(half), range(half, 2 * half))
                )
                value = combine(builder, low, high)
            return builder.extract_element(value, INT32(0))

        return vector.dtype(vector), emit

    return intrinsic(typer)


maximum = _pairwise(greater)
minimum = _pairwise(lesser)
power = _pairwise(_llvm_function("pow"))
rint = _lanewise("rint")
sqrt = _lanewise("sqrt")
lane_bits = _lanewise("ctpop")
lane_sum = _across_lanes(lambda builder, low, high: builder.fadd(low, high))
lane_max = _across_lanes(greater)
lane_min = _across_lanes(lesser)


@instruction
def multiply_add(_: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """Return `vector * factor + addend`. Some CPUs round it once, so it must decide no result."""

    is_vector = isinstance(factor, Vector)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = values[1] if is_vector else splat(builder, values[1], LANES)
        return _llvm_function("fmuladd")(builder, values[0], factors, values[2])

    return vector(vector, vector if is_vector else vector.dtype, vector), emit


@instruction
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector with `value` in each lane."""
    return Vector(value, LANES)(value), lambda _, builder, __, args: splat(builder, args[0], LANES)


@instruction
def iota(_: Any, first: Any) -> Any:
    """Return consecutive 32-bit integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = splat(builder, values[0], LANES)
        return builder.add(start, start.type(list(range(LANES))))

    return Vector(types.int32, LANES)(types.int32), emit


@instruction
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    """Return one lane of a vector."""
    signature = vector.dtype(vector, types.intp)
    return signature, lambda _, builder, __, values: builder.extract_element(*values)


@instruction
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return the `LANES` elements from `offset` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = address(context, builder, array, values[0], values[1], LANES)
        return read(builder, pointer, context.get_value_type(signature.return_type))

    return Vector(array.dtype, LANES)(array, types.intp), emit


def _load_masked(builder: Any, pointer: Any, count: Any, vector: Any) -> Any:
    limit = splat(builder, builder.trunc(count, INT32), LANES)
    mask = builder.icmp_signed("<", limit.type(list(range(LANES))), limit)
    operands = builder.bitcast(pointer, vector.as_pointer()), INT32(1), mask, vector(None)
    return call(builder, f"llvm.masked.load.{suffix(vector)}.p0", vector, *operands)


@instruction
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Like `load`, but touch at most `count` elements; the other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        count, lanes = values[2], values[2].type(LANES)
        touched = builder.select(builder.icmp_signed("<", count, lanes), count, lanes)
        pointer = address(context, builder, array, values[0], values[1], touched)
        if cpu_has("avx"):
            return _load_masked(builder, pointer, count, vector)
        # Other CPUs load a masked vector a lane at a time.
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(builder.icmp_signed("<", count, lanes)) as (partial, whole):
            with partial:
                builder.store(_load_masked(builder, pointer, count, vector), result)
            with whole:
                builder.store(read(builder, pointer, vector), result)
        return builder.load(result)

    return Vector(array.dtype, LANES)(array, types.intp, types.intp), emit


@instruction
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector to the elements from `offset` on."""
    if vector.dtype != array.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = address(context, builder, array, values[0], values[1], vector.lanes)
        write(builder, pointer, values[2])

    return types.void(array, types.intp, vector), emit


@instruction
def transpose(_: Any, array: Any, offset: Any) -> Any:
    """Swap the rows and columns of the `LANES` vectors from `offset` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = address(context, builder, array, values[0], values[1], LANES * LANES)
        places = [builder.gep(first, [INT32(row * LANES)]) for row in range(LANES)]
        kind = context.get_value_type(Vector(array.dtype, LANES))
        vectors = deinterleave(builder, [read(builder, place, kind) for place in places])
        for place, vector in zip(places, vectors, strict=True):
            write(builder, place, vector)

    return types.void(array, types.intp), emit


@instruction
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert numbers to floats, or whole floats to integers that can hold them."""
    source, target = vector.dtype, dtype.dtype

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        if isinstance(target, types.Integer):
            return builder.fptosi(values[0], result)
        if isinstance(source, types.Integer):
            return builder.sitofp(values[0], result)
        if source == target:
            return values[0]
        return (builder.fpext if source < target else builder.fptrunc)(values[0], result)

    return Vector(target, vector.lanes)(vector, dtype), emit


@instruction
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Return the same bits as another type of the same size."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), emit


@instruction
def not_above(_: Any, left: Any, right: Any) -> Any:
    """Return a bit for each lane, set unless `left > right`. So NaN sets it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_float = isinstance(_common(left, right).dtype, types.Float)
        compare = builder.fcmp_unordered if is_float else builder.icmp_signed
        mask = compare("<=", *_operands(context, builder, signature, values))
        return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))

    return types.int64(left, right), emit


def _mask(builder: Any, bits: Any) -> Any:
    narrow = builder.trunc(bits, ir.IntType(LANES))
    return builder.bitcast(narrow, ir.VectorType(ir.IntType(1), LANES))


@instruction
def select(_: Any, bits: Any, where_set: Any, where_clear: Any) -> Any:
    """Return the lanes of one vector where `bits` are set, and of the other elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_mask(builder, values[0]), *values[1:])

    return where_set(types.int64, where_set, where_set), emit


def _compress_by_table(context: Any, builder: Any, bits: Any, vector: Any) -> Any:
    """Emit `compress` as one permutation. On AVX2, LLVM would move the lanes one at a time."""
    is_clear = ~np.arange(1 << LANES)[:, None] >> np.arange(LANES) & 1
    orders = cgutils.make_bytearray(is_clear.argsort(stable=True).astype(np.uint8).tobytes())
    table = context.insert_unique_const(builder.module, "compress_orders", orders)
    entry = builder.gep(table, [bits.type(0), builder.mul(bits, bits.type(LANES))])
    words = ir.VectorType(INT32, LANES)
    order = builder.zext(read(builder, entry, ir.VectorType(ir.IntType(8), LANES)), words)
    moved = call(builder, "llvm.x86.avx2.permd", words, builder.bitcast(vector, words), order)
    return builder.bitcast(moved, vector.type)


@instruction
def compress(_: Any, bits: Any, vector: Any) -> Any:
    """Move the 32-bit lanes whose bits are set to the front, in order. The rest hold anything."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[1].type
        if LANES == 8 and cpu_has("avx2"):
            return _compress_by_table(context, builder, *values)
        operands = values[1], _mask(builder, values[0]), kind(ir.Undefined)
        return call(builder, f"llvm.experimental.vector.compress.{suffix(kind)}", kind, *operands)

    return vector(types.int64, vector), emit


@inlined
def first_lanes(count: int) -> int:
    """Return a set bit for each lane below `count`, which is not negative."""
    return (1 << min(count, LANES)) - 1


@instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero integer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@instruction
def count_bits(_: Any, bits: Any) -> Any:
    """Return the number of set bits."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@instruction
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element into the cache. Any offset is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = address(context, builder, array, values[0], values[1], count=0)
        pointer = builder.bitcast(element, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))

    return types.void(array, types.intp), emit


@inlined
def prefetch_row(rows: NDArray[Any], row: int) -> None:
    """Start to load a row, or the head of a long one."""
    width = rows.shape[1]
    for offset in range(
        0, min(width, PREFETCH_BYTES // rows.itemsize), CACHE_LINE // rows.itemsize
    ):
        prefetch(rows, row * width + offset)
    prefetch(rows, row * width + width - 1)


@inlined
def load_padded(rows: NDArray[Any], row: int, first: int) -> Any:
    """Return a row's values from `first` on as float64, with zeros past its end."""
    width = rows.shape[1]
    return convert(load_first(rows, row * width + first, width - first), np.float64)
