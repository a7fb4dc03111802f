"""The lines of a job's input and output: a key, a tab, and a pickle in base64."""

import pickle
from binascii import a2b_base64, b2a_base64
from typing import Any

import cloudpickle

from mrknn.errors import BackendError

# The key of a failure. It sorts after every number, so a combiner may emit it last.
FAILURE = b"failure"
# The property that names a folder where attempts that fail may say why.
FAILURES_PROPERTY = "mrknn.failures.dir"


def encode(value: object) -> bytes:
    """Return a value as text without tabs or line ends."""
    return b2a_base64(cloudpickle.dumps(value, protocol=5), newline=False)


def decode(text: bytes) -> Any:
    """Return the value that was encoded."""
    try:
        return pickle.loads(a2b_base64(text))
    except (ValueError, EOFError, pickle.UnpicklingError) as error:
        raise BackendError(f"A record of the job is cut short or damaged: {error}") from error


def line(key: bytes, value: object) -> bytes:
    """Return a whole record."""
    return b"".join([key, b"\t", encode(value), b"\n"])


class RecordProtocol:
    """mrjob's view of a record. Values stay encoded, so that passing one on costs nothing."""

    def read(self, text: bytes) -> tuple[bytes, bytes]:
        key, _, value = text.partition(b"\t")
        return key, value

    def write(self, key: bytes, value: bytes) -> bytes:
        return b"\t".join([key, value])
