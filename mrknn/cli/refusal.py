"""Make one refusal of all that is wrong with the tables, ending with the command to run.

One problem can hide the next. So the first rows are read again with each suggested option in force,
until they pass or no option is left to try.
"""

import shlex
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise

from mrknn.cli.arguments import parse_arguments
from mrknn.cli.frozen import find_known, open_frozen
from mrknn.cli.settings import PredictSettings, Settings
from mrknn.filesystems import is_remote
from mrknn.tables.errors import ANY_COLUMN, TableError
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.layout import find_layout
from mrknn.tables.schema.parsing import Chunk, open_all_chunks
from mrknn.tables.schema.queries import Known, Queries
from mrknn.tables.schema.survey import Survey

MOST_ROUNDS = 8
MOST_LISTED = 20
# Each round reads about this many cells of the training files.
CHECKED_CELLS = 2**22


def explain(
    error: TableError, arguments: list[str], gather: Callable[[Namespace], Settings]
) -> TableError:
    """Return the refusal of a command that met this error."""
    problems, command, errors = dict.fromkeys(error.problems), list(arguments), [error]
    for n_rounds in range(MOST_ROUNDS):
        fixes = [fix for each in errors for fix in each.fixes if _is_new(fix, command)]
        if n_rounds and not fixes:
            break
        for fix in fixes:
            command += fix if _is_new(fix, command) else ()
        if ANY_COLUMN in command:
            break
        errors = _find_errors(gather(parse_arguments(command)))
        problems |= dict.fromkeys(problem for each in errors for problem in each.problems)
    lines = list(problems)
    if len(lines) > 1:
        numbered = [f"{number}. {line}" for number, line in enumerate(lines[:MOST_LISTED], 1)]
        lines = [f"{len(lines)} problems.", *numbered] + ["..."] * (len(lines) > MOST_LISTED)
    if command != arguments:
        advice = "Correct the files, and then run:" if errors else "To go on as suggested, run:"
        if ANY_COLUMN in command:
            advice = f"With the label's name or number for {ANY_COLUMN}, run:"
        lines += [advice, f"  mrknn {shlex.join(command)}"]
    return TableError("\n".join(lines))


def _is_new(fix: tuple[str, ...], command: list[str]) -> bool:
    """Return whether an option adds to a command, without overruling any of it."""
    if fix[0] in ("--drop", "--categorical"):
        return (fix[0], fix[1]) not in pairwise(command)
    rivals = {"--id", "--no-id"} if fix[0].endswith("-id") else {fix[0]}
    return "--" not in command and rivals.isdisjoint(word.partition("=")[0] for word in command)


def _find_errors(settings: Settings) -> list[TableError]:
    errors: list[TableError] = []

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except TableError as error:
            errors.append(error)

    tests = settings.test if isinstance(settings, PredictSettings) else []
    model = settings.model if isinstance(settings, PredictSettings) else None
    # Each look at a remote file takes seconds.
    if any(is_remote(pattern) for pattern in [*settings.train, *tests, model or ""]):
        return errors
    if model and isinstance(settings, PredictSettings):
        with noting():
            stored, layout, _ = open_frozen(settings)
            Queries(find_files(tests)[:1], layout).match(find_known(stored))
        return errors
    with noting():
        files = find_files(settings.train)
        layout = find_layout(files, settings.dialect, settings.choices)
        survey, queries = Survey(layout, with_sums=False), None
        with noting():
            survey.check(_add_first_rows(survey, open_all_chunks(files, layout)))
        for test in find_files(tests)[:1]:
            queries = Queries([test], layout)
        if queries and not errors:
            queries.match(Known(survey.labels, survey.texts))
    return errors


def _add_first_rows(survey: Survey, files: Iterator[Iterator[Chunk]]) -> bool:
    """Return whether those were all the rows."""
    most_rows = CHECKED_CELLS // (len(survey.layout.features) + survey.layout.n_vector_features)
    for chunk in chain.from_iterable(files):
        if survey.n_rows > most_rows:
            return False
        survey.add_file([chunk])
    return True
