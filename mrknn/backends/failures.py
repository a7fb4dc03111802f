"""A task's exception, carried back to the driver as data.

A cluster reports little more than an exit code, and only after repeating a task that can never
succeed. So a task that fails for a lasting reason ends normally, and its output is the reason.
"""

import pickle
import socket
import traceback
from contextlib import suppress
from typing import NamedTuple

import cloudpickle

from mrknn.errors import BackendError

# These may be the fault of one node or one moment, so the cluster should try again while it can.
PASSING_ERRORS = (OSError, MemoryError)


class Failure(NamedTuple):
    """An exception's message, where and how it arose, and its pickle if it has one."""

    message: str
    details: str = ""
    pickled: bytes = b""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """Record an exception."""
        details = (
            f"In a task on {socket.gethostname()}:\n{''.join(traceback.format_exception(error))}"
        )
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return cls(f"{type(error).__name__}: {error}", details, pickled)

    def error(self) -> Exception:
        """Return the task's own exception, or a BackendError with its message."""
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            error = BackendError(self.message)
        if self.details:
            error.add_note(self.details)
        return error
