"""Read several scattered rows side by side, a row to each lane of a vector.

A sum over features is one chain of additions in a fixed order, so only rows can share a vector.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mrknn.jit.llvm import INT32, check_span, deinterleave, instruction, read, shuffled, splat
from mrknn.jit.simd import Vector

# Enough rows that their additions keep the CPU busy, and few enough that their addresses all stay
# in registers.
ABREAST = 8
# The features in one load from each row.
STRIDE = 4

_VALUES = Vector(types.float64, ABREAST)
_DOUBLES = ir.VectorType(ir.DoubleType(), ABREAST)


def _pointers(
    context: Any, builder: Any, rows_type: Any, rows: Any, feature: Any, count: int = 1
) -> list[Any]:
    kind, pointers = rows_type.dtype, []
    for row in cgutils.unpack_tuple(builder, rows):
        check_span(context, builder, kind, row, feature, count)
        array = context.make_array(kind)(context, builder, row)
        pointers.append(cgutils.get_item_pointer(context, builder, kind, array, [feature]))
    return pointers


def _widened(builder: Any, vector: Any) -> Any:
    return vector if vector.type == _DOUBLES else builder.fpext(vector, _DOUBLES)


def _one_by_one(builder: Any, pointers: list[Any]) -> Any:
    vector = ir.VectorType(pointers[0].type.pointee, ABREAST)(ir.Undefined)
    for lane, pointer in enumerate(pointers):
        vector = builder.insert_element(vector, builder.load(pointer), INT32(lane))
    return _widened(builder, vector)


def _transposed(builder: Any, pointers: list[Any]) -> list[Any]:
    piece = ir.VectorType(pointers[0].type.pointee, STRIDE)
    vectors = shuffled(builder, [read(builder, at, piece) for at in pointers], range(ABREAST))
    return [_widened(builder, vector) for vector in deinterleave(builder, vectors)]


@instruction
def zeros(_: Any) -> Any:
    """Return a sum of nothing for each row."""
    return _VALUES(), lambda _, builder, *__: splat(builder, ir.DoubleType()(0), ABREAST)


@instruction
def feature_of(_: Any, rows: Any, feature: Any) -> Any:
    """Return one feature of a tuple of `ABREAST` rows, as float64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _one_by_one(builder, _pointers(context, builder, rows, *values))

    return _VALUES(rows, types.intp), emit


@instruction
def features_of(_: Any, rows: Any, first: Any) -> Any:
    """Return a tuple of `feature_of` for the `STRIDE` features from `first` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pointers(step: int) -> list[Any]:
            feature = builder.add(values[1], values[1].type(step))
            return _pointers(context, builder, rows, values[0], feature)

        if rows.dtype.layout == "C":
            vectors = _transposed(
                builder, _pointers(context, builder, rows, values[0], values[1], STRIDE)
            )
        else:
            vectors = [_one_by_one(builder, pointers(step)) for step in range(STRIDE)]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_VALUES, STRIDE)(rows, types.intp), emit
