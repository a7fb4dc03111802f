"""The error for a table that cannot be read, and the wording that messages share."""

from collections.abc import Sequence

LONGEST_QUOTE = 60


class TableError(ValueError):
    """A table is broken or ambiguous. The message names the place, the cause and the fix."""


def quoted(value: str) -> str:
    """Return a file's text as it can safely be shown: short, with control characters escaped."""
    return repr(value if len(value) <= LONGEST_QUOTE else value[:LONGEST_QUOTE] + "...")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 8) -> str:
    """Join the first few items, and say how many more there are."""
    if len(items) <= most + 1:
        return ", ".join(items)
    return f"{', '.join(items[:most])} and {len(items) - most:,} more"


def how_to_skip(line: int) -> str:
    """Return the options that start a table on this line."""
    return f"use --skip {line - 1}, or --skip-test {line - 1} if this is the test file"
