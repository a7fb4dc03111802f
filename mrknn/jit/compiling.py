"""The decorators that make a function a kernel, or a part of one."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba

from mrknn.jit.cache import KernelCache
from mrknn.jit.linking import Function, link

# Kernels never allocate, so they need no reference counting: callers pass scratch space in.
OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would take a sixth of the compiler's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher: Any = numba.njit(nogil=True, **OPTIONS)(function)
    dispatcher.compile = _without_collection()(dispatcher.compile)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def inlined(function: Function) -> Function:
    """Compile a function into each kernel that calls it."""
    return link(function, lambda *_: function, inline=True)


def subroutine(function: Function) -> Function:
    """Compile a function that kernels call, leaving it to LLVM whether to inline it."""
    return link(function, lambda *_: function, inline=False)


def method(stub: Function) -> Function:
    """Make `stub(owner, ...)` compile to the named tuple's method of that name, if it has one."""
    name = stub.__name__
    return link(stub, lambda owner, *_: getattr(owner.instance_class, name, stub), inline=True)
