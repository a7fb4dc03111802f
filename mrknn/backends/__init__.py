"""Where map, combine and reduce run. Each backend is imported when it is chosen."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mrknn.backends.base import Backend
from mrknn.errors import BackendError

if TYPE_CHECKING:
    from mrknn.backends.hadoop.backend import MRJobBackend
    from mrknn.backends.processes import JoblibBackend
    from mrknn.backends.spark.backend import SparkBackend
    from mrknn.backends.threads import ThreadingBackend

__all__ = [
    "Backend",
    "BackendError",
    "JoblibBackend",
    "MRJobBackend",
    "SparkBackend",
    "ThreadingBackend",
]

_HOMES = {
    "JoblibBackend": "mrknn.backends.processes",
    "MRJobBackend": "mrknn.backends.hadoop.backend",
    "SparkBackend": "mrknn.backends.spark.backend",
    "ThreadingBackend": "mrknn.backends.threads",
}
BACKEND_NAMES = {
    "threading": "ThreadingBackend",
    "multiprocessing": "JoblibBackend",
    "hadoop": "MRJobBackend",
    "spark": "SparkBackend",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mrknn.backends' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def resolve_backend(backend: "str | Backend") -> Backend:
    """Return a backend given by instance or by name."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str) or backend not in BACKEND_NAMES:
        raise ValueError(
            f"Unknown backend {backend!r}. Choose from {list(BACKEND_NAMES)}, or pass an instance "
            "of mrknn.backends.Backend."
        )
    return __getattr__(BACKEND_NAMES[backend])()
