"""Say how the files were read."""

import sys
import textwrap
from collections.abc import Iterable, Iterator

from mrknn.cli.settings import Settings
from mrknn.cli.training import Training
from mrknn.tables.errors import counted, listed, quoted
from mrknn.tables.schema.heading import Heading
from mrknn.tables.schema.queries import Queries
from mrknn.tables.schema.survey import Survey, find_lookalikes

SCALINGS = {
    "minmax": "scaled by the training minimum and maximum",
    "standard": "scaled by the training mean and deviation",
    "none": "not scaled",
}
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}
TOPIC_WIDTH = 12
LINE_WIDTH = 100

Line = tuple[str, str]


def say(settings: Settings, lines: Iterable[Line]) -> None:
    """Print each topic and its text on standard error."""
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH,
        subsequent_indent=" " * TOPIC_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for topic, text in [] if settings.quiet else lines:
        print(wrapper.fill(topic.ljust(TOPIC_WIDTH) + text), file=sys.stderr)


def _columns(heading: Heading, columns: Iterable[int]) -> str:
    titles = [
        heading.title(column) + " (unnamed)" * (heading.named and not heading.names[column])
        for column in columns
    ]
    return f"column{'s' * (len(titles) > 1)} {listed(titles, 5)}"


def describe_training(training: Training, scale: str) -> Iterator[Line]:
    survey = training.survey
    layout, heading = survey.layout, survey.layout.heading
    form = "Parquet"
    if layout.separator:
        form = SEPARATORS.get(layout.separator, repr(layout.separator))
        form += ", decimal commas" * (layout.decimal == ",")
        form += ", a header" if heading.named else ", no header"
    files = listed([file.name for file in training.files], 2)
    yield "Training", f"{counted(survey.n_rows, 'row')} from {files} ({form})"
    classes = sorted(survey.labels.counts)
    names = f"{counted(len(classes), 'class', 'classes')}: {listed(list(map(quoted, classes)), 4)}"
    yield "Label", f"{_columns(heading, [layout.label])}, with {names}"
    if pair := find_lookalikes(classes):
        yield "", f"{quoted(pair[0])} and {quoted(pair[1])} are two classes"
    if layout.ids:
        yield "Ids", f"{_columns(heading, layout.ids)}, left out of the features"
    filled = {c: s for c, s in zip(layout.numeric, survey.numbers, strict=True) if s.n_values}
    if filled:
        yield "Numbers", f"{_columns(heading, filled)}, {SCALINGS[scale]}"
    if layout.text:
        yield "Categories", _columns(heading, layout.text)
    if empty := [column for column in layout.numeric if column not in filled]:
        yield "Empty", f"{_columns(heading, empty)}, ignored"
    if gaps := {column: numbers.n_gaps for column, numbers in filled.items() if numbers.n_gaps}:
        yield "Gaps", f"{sum(gaps.values()):,} in {_columns(heading, gaps)}, given the median"


def describe_test(queries: Queries, survey: Survey, n_unseen: int) -> Iterator[Line]:
    parser = queries.parser
    heading = parser.heading
    key = "row number from 0" if parser.key is None else _columns(heading, [parser.key])
    yield "Test", f"{counted(queries.n_rows, 'row')} from {heading.file}, keyed by {key}"
    if queries.n_gaps:
        yield "", f"{counted(queries.n_gaps, 'gap')} given the training median"
    if n_unseen:
        yield "", f"{counted(n_unseen, 'cell')} with a category that no training row has"
    if extra := sorted(set(range(len(heading.names))) - {*parser.places, parser.key}):
        yield "", f"{_columns(heading, extra)} ignored: not in the training files"
    if not queries.n_labelled:
        yield "", "no labels, so no accuracy"
    elif n_bare := queries.n_rows - queries.n_labelled:
        yield "", f"{counted(n_bare, 'row')} without a label left out of the accuracy"
    if new := sorted(queries.labels.counts.keys() - survey.labels.counts.keys() - {""}):
        n_rows = counted(sum(queries.labels.counts[label] for label in new), "row")
        yield (
            "",
            f"{n_rows} with a label that no training row has: {listed(list(map(quoted, new)), 4)}",
        )
