"""Lend Python objects to Arrow, and wait until it has let go of them.

An abandoned reader winds down on a thread of Arrow's own. If that thread calls into Python after
Python has begun to exit, the process hangs or aborts.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

import pyarrow as pa

MOST_WAIT_SECONDS = 5
BUFFER_BYTES = 2**16


class _Loan:
    """Stands in for a function or a stream. Only Arrow refers to it."""

    closed = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.read = function

    def __call__(self, *arguments: Any) -> Any:
        return self.read(*arguments)

    def close(self) -> None:
        """Leave the stream to its owner."""


class Loans:
    """A `with` block that ends once all that was lent in it has been released."""

    def __init__(self) -> None:
        self._returns: list[threading.Event] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for returned in self._returns:
            returned.wait(MOST_WAIT_SECONDS)

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        loan = _Loan(function)
        self._returns.append(returned := threading.Event())
        weakref.finalize(loan, returned.set)
        return loan

    def stream(self, stream: pa.NativeFile) -> pa.NativeFile:
        # Buffering copies each block out of Python's bytes, which would be loans too.
        return pa.input_stream(self.function(stream.read), None, BUFFER_BYTES)
