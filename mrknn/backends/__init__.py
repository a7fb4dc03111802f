"""Where map, combine and reduce run. Start at `base`, then `engine`."""

from typing import TYPE_CHECKING

from mrknn.backends.base import Backend
from mrknn.errors import BackendError
from mrknn.lazy import lazy_names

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
    "JoblibBackend": "processes",
    "MRJobBackend": "hadoop.backend",
    "SparkBackend": "spark.backend",
    "ThreadingBackend": "threads",
}
__getattr__ = lazy_names(__name__, _HOMES)
BACKEND_NAMES = {
    "threading": "ThreadingBackend",
    "multiprocessing": "JoblibBackend",
    "hadoop": "MRJobBackend",
    "spark": "SparkBackend",
}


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
