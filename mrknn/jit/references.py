"""Pass large named tuples between kernels as one pointer.

Numba passes a tuple as all its parts, seven or more for each array. With dozens of arrays that
slows each call, and the compiler more.
"""

from typing import Any, TypeVar

from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

Class = TypeVar("Class", bound=type)


class Reference(types.Type):
    """The Numba type of a pointer to a named tuple, which never changes while a kernel runs."""

    def __init__(self, target: Any) -> None:
        self.target, self.instance_class = target, target.instance_class
        super().__init__(f"Reference({target})")

    @property
    def key(self) -> Any:
        return self.target


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.target.fields, reference.target, strict=True)).get(name)


def _load_unchanging(builder: Any, pointer: Any) -> Any:
    """Emit a load that no store can affect. LLVM forgets that of a struct, so load each part."""
    kind = pointer.type.pointee
    if not isinstance(kind, ir.Aggregate):
        value = builder.load(pointer)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    whole = kind(ir.Undefined)
    for at in range(len(kind.elements)):
        part = _load_unchanging(builder, cgutils.gep_inbounds(builder, pointer, 0, at))
        whole = builder.insert_value(whole, part, at)
    return whole


@lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    place = reference.target.fields.index(name)
    return _load_unchanging(builder, cgutils.gep_inbounds(builder, pointer, 0, place))


@unbox(Reference)
def _unbox(reference: Reference, value: Any, unboxer: Any) -> Any:
    native = unboxer.unbox(reference.target, value)
    pointer = cgutils.alloca_once_value(unboxer.builder, native.value)
    return NativeValue(pointer, native.is_error, native.cleanup)


def by_reference(cls: Class) -> Class:
    """Mark a named tuple that kernels never build or unpack: they only read its fields by name."""
    typeof_impl.register(
        cls, lambda value, _: Reference(types.BaseTuple.from_types(list(map(typeof, value)), cls))
    )
    return cls
