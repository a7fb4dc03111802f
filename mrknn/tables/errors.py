"""The error for a table that cannot be read, and the wording that messages share."""

from collections.abc import Iterable, Sequence

LONGEST_QUOTE = 60
# Stands in a suggested option for a column that only the user can name.
ANY_COLUMN = "COLUMN"


class TableError(ValueError):
    """A table is broken or ambiguous. The message names the place, the cause and the fix.

    Attributes
    ----------
    problems : list of str
        The lines of the message: one for each problem.
    fixes : list of tuple of str
        The command's options, each with its value, that most likely get past the problems.
    """

    def __init__(self, message: str, *fix: str) -> None:
        super().__init__(message)
        self.problems, self.fixes = [message], [fix] if fix else []


def refuse(errors: Iterable[TableError]) -> None:
    """Raise one TableError for all of these, if there are any."""
    if errors := list(errors):
        problems = list(dict.fromkeys(line for error in errors for line in error.problems))
        joined = TableError("\n".join(problems))
        joined.problems, joined.fixes = problems, [fix for error in errors for fix in error.fixes]
        raise joined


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
