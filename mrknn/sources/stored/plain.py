"""Values as JSON, with their arrays kept apart. Reading one runs no code of the file's choosing."""

import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrknn.search import Index

# An index is made of this package's classes, and no others are ever looked up.
INDEX_PACKAGE = "mrknn.search."


class NotPlainError(TypeError):
    """A value is code, or an object that only code could rebuild."""


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.fields is None:
        return dtype.str
    kinds, offsets = zip(*(field[:2] for field in dtype.fields.values()), strict=True)
    return {
        "names": list(dtype.fields),
        "formats": [kind.str for kind in kinds],
        "offsets": list(offsets),
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _is_record(kind: type) -> bool:
    is_ours = kind.__module__.startswith(INDEX_PACKAGE)
    return is_ours and (issubclass(kind, Index) or hasattr(kind, "_fields") or is_dataclass(kind))


def to_json(value: Any, put: Callable[[NDArray[Any]], int]) -> Any:
    """Return a value's description. `put` stores an array's bytes, and returns where."""

    def each(values: Any) -> list[Any]:
        return [to_json(member, put) for member in values]

    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT":
            return {"objects": [each(value.ravel().tolist()), value.dtype.kind, value.shape]}
        return {"array": [put(value), _describe(value.dtype), value.shape]}
    if isinstance(value, np.generic):
        return {"scalar": to_json(np.asarray(value), put)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, type) and _is_record(value):
        return {"class": [value.__module__, value.__name__]}
    if _is_record(kind := type(value)):
        state = list(value) if isinstance(value, tuple) else value.__getstate__()
        return {"record": [kind.__module__, kind.__name__, to_json(state, put)]}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(pair) for pair in value.items()]}
    if getattr(value, "format", None) == "csr":
        return {"csr": each([value.data, value.indices, value.indptr, value.shape])}
    raise NotPlainError(f"{value!r} is not plain data")


def _class(module: str, name: str) -> Any:
    kind = getattr(sys.modules.get(module), name, None)
    if not (isinstance(kind, type) and _is_record(kind)):
        raise ValueError(f"{module}.{name} is no part of an index.")
    return kind


def _record(module: str, name: str, state: Any) -> Any:
    kind = _class(module, name)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, state)
    record: Any = object.__new__(kind)
    getattr(record, "__setstate__", vars(record).update)(state)
    return record


def from_json(described: Any, memory: Any) -> Any:
    """Return the value that was described. Its arrays are views of `memory`."""
    if isinstance(described, list):
        return [from_json(member, memory) for member in described]
    if not isinstance(described, dict):
        return described
    [(kind, content)] = described.items()
    if kind == "array":
        offset, dtype, shape = content
        if np.dtype(dtype).hasobject:
            raise ValueError("An array of objects has no bytes of its own.")
        return np.ndarray(shape, np.dtype(dtype), memory, offset)
    content = from_json(content, memory)
    if kind == "objects":
        values, letter, shape = content
        return np.fromiter(values, object, len(values)).astype(letter).reshape(shape)
    if kind == "csr":
        from scipy.sparse import csr_array

        return csr_array(tuple(content[:3]), content[3])
    if kind in ("record", "class"):
        return _record(*content) if kind == "record" else _class(*content)
    return content[()] if kind == "scalar" else {"tuple": tuple, "dict": dict}[kind](content)
