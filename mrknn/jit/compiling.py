"""The decorators that make a function a kernel, or a part of one."""

import gc
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import numba
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from mrknn.jit.cache import KernelCache
from mrknn.jit.linking import Function, Pipeline, link

# Kernels never allocate, so they need no reference counting: callers pass scratch space in.
OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}

# A child has only the thread that forked it, so no other may be inside Numba or LLVM just then.
# The hooks before a fork run from last to first, which is the order in which Numba takes these.
if hasattr(os, "register_at_fork"):
    for lock in ffi.lib._lock._lock, global_compiler_lock:
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Hold back forks, Ctrl-C and `kill`. An exception at a random line leaves Numba broken."""
    held: list[int] = []

    def deliver() -> None:
        for number in dict.fromkeys(held):
            signal.raise_signal(number)

    with ExitStack() as steps:
        steps.callback(deliver)
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if callable(handler := signal.getsignal(number)):
                    steps.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: held.append(number))
        steps.enter_context(global_compiler_lock)
        if gc.isenabled():
            # Looking for garbage while compiling would add 6% to a first job.
            steps.callback(gc.enable)
            gc.disable()
        yield


def _refuse(*_: object) -> None:
    raise RuntimeError(
        "mrknn cannot run with NUMBA_DISABLE_JIT set: its kernels use vector instructions, which "
        "exist only in compiled code. Unset it."
    )


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher: Any = numba.njit(nogil=True, pipeline_class=Pipeline, **OPTIONS)(function)
    if dispatcher is function:
        return cast(Function, _refuse)
    dispatcher._compile_for_args = _undisturbed()(dispatcher._compile_for_args)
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
