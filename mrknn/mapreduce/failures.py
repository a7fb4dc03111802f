"""A task's exception, carried back to the driver as data.

A cluster reports little more than an exit code, and only after repeating a task that can never
succeed. So a task that fails for a lasting reason ends normally, and its output is the reason.
"""

import pickle
import socket
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

from mrknn.errors import BackendError, CoverageError

# These may be the fault of one node or one moment, so the cluster should try again while it can.
PASSING_ERRORS = (OSError, MemoryError)


class Failure(NamedTuple):
    """An exception's message, where and how it arose, and its pickle if it has one."""

    message: str
    details: str = ""
    pickled: bytes = b""
    # A failed map task also leaves the reducers short of rows.
    may_be_an_effect: bool = False

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """Record an exception."""
        details = (
            f"In a task on {socket.gethostname()}:\n{''.join(traceback.format_exception(error))}"
        )
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return cls(
            f"{type(error).__name__}: {error}", details, pickled, isinstance(error, CoverageError)
        )

    def error(self) -> Exception:
        """Return the task's own exception, or a BackendError with its message."""
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            error = BackendError(self.message)
        if self.details:
            error.add_note(self.details)
        return error


def is_passing(error: Exception) -> bool:
    """Return whether another attempt might go better. A reader rewords the errors that it meets."""
    return isinstance(error, PASSING_ERRORS) or isinstance(error.__context__, PASSING_ERRORS)


def should_retry(error: Exception, attempt: int, n_attempts: int) -> bool:
    """Return whether the cluster has an attempt left after this one, and it might go better."""
    return is_passing(error) and attempt + 1 < n_attempts


def without_failures(pairs: Iterable[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Return a job's output in order of its keys, or raise the error that explains the others."""
    pairs = sorted(pairs, key=lambda pair: pair[0])
    if failures := [value for _, value in pairs if isinstance(value, Failure)]:
        raise min(failures, key=lambda failure: failure.may_be_an_effect).error()
    return pairs
