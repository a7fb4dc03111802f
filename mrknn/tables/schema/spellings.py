"""Values that are the same though spelled differently, and those that only look the same."""

import re
from collections import Counter
from collections.abc import Collection, Hashable
from decimal import Decimal
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

# Leading zeros make a code, not a number.
PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?")


def meaning(text: str) -> Hashable:
    """Return what a number or a boolean stands for, and None for any other text."""
    if PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)
    return text.lower() if text.lower() in ("true", "false") else None


class Spellings:
    """Respells another file's numbers and booleans as these values have them: 1.0 as 1."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known

    @cached_property
    def _by_meaning(self) -> dict[Hashable, str]:
        meanings = list(map(meaning, self._known))
        counts = Counter(meanings)
        pairs = zip(meanings, self._known, strict=True)
        return {key: text for key, text in pairs if counts[key] == 1}

    def __call__(self, text: str) -> str:
        if text in self._known or (key := meaning(text)) is None:
            return text
        return self._by_meaning.get(key, text)


def find_lookalikes(values: Collection[str]) -> tuple[str, str] | None:
    """Return two values that differ only in case, letter width, spacing or a final period."""
    texts = pa.array(list(values), pa.string())
    bare = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), r"\s+|([\pL\pN])\.$", r"\1")
    codes = pc.utf8_lower(bare).dictionary_encode()
    if len(codes.dictionary) < len(texts):
        seen: dict[int, str] = {}
        for code, value in zip(codes.indices.to_pylist(), values, strict=True):
            if seen.setdefault(code, value) != value:
                return seen[code], value
    return None
