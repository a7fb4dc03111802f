"""Small pieces of LLVM IR from which intrinsics are built."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

INT32 = ir.IntType(32)


def instruction(typer: Callable[..., Any]) -> Any:
    """Declare an intrinsic whose constant arguments keep their values during typing."""
    return intrinsic(prefer_literal=True)(typer)


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def suffix(vector: Any) -> str:
    """Return the name by which LLVM's overloaded intrinsics know an IR vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector of `lanes` copies of `scalar`."""
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(INT32, lanes), None))


def check_span(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: Any
) -> None:
    """Emit an IndexError unless an array has `count` elements from `offset` on.

    Like Numba's own checks of indices, this emits nothing without NUMBA_BOUNDSCHECK=1.
    """
    if not context.enable_boundscheck:
        return
    size = context.make_array(array_type)(context, builder, array).nitems
    count = size.type(count) if isinstance(count, int) else count
    is_outside = builder.or_(
        builder.icmp_signed("<", offset, size.type(0)),
        builder.icmp_signed(">", offset, builder.sub(size, count)),
    )
    is_used = builder.icmp_signed(">", count, size.type(0))
    with cgutils.if_unlikely(builder, builder.and_(is_used, is_outside)):
        message = f"a vector is out of bounds in {context.fndesc.qualname}"
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def address(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: Any = 1
) -> Any:
    """Emit a pointer to the `count` elements of an array from number `offset` on."""
    check_span(context, builder, array_type, array, offset, count)
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def read(builder: Any, pointer: Any, value_type: Any) -> Any:
    """Emit an unaligned load of a `value_type`."""
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1, typ=value_type)


def write(builder: Any, pointer: Any, value: Any) -> None:
    """Emit an unaligned store."""
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def shuffled(builder: Any, vectors: list[Any], lanes: range) -> list[Any]:
    """Emit the same choice of lanes from each pair of vectors."""
    mask = ir.VectorType(INT32, len(lanes))(list(lanes))
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return [builder.shuffle_vector(left, right, mask) for left, right in pairs]


def deinterleave(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit the values of a power of two of vectors, deinterleaved into as many."""
    n_lanes = 2 * vectors[0].type.count
    for _ in range(len(vectors).bit_length() - 1):
        evens, odds = (shuffled(builder, vectors, range(odd, n_lanes, 2)) for odd in (0, 1))
        vectors = evens + odds
    return vectors


def greater(builder: Any, left: Any, right: Any) -> Any:
    """Emit the larger operand, or `right` if either is NaN, which is one x86 instruction."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def loop_hint(module: Any, name: str) -> Any:
    """Return the "llvm.loop" metadata for a jump back to the start of a loop."""
    hint = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    hint.operands = hint, module.add_metadata([name])
    return hint
