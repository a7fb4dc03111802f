"""Say how the files were read."""

import sys
import textwrap
from collections.abc import Iterable, Iterator

from mrknn.cli.frozen import class_names
from mrknn.cli.settings import Settings
from mrknn.cli.training import Training
from mrknn.mapreduce.rounds import name_plan
from mrknn.prediction.model import Model
from mrknn.prediction.targets import Labels
from mrknn.sources.stored.source import StoredSource
from mrknn.tables.encode.encoder import Encoder
from mrknn.tables.encode.frames import title
from mrknn.tables.errors import counted, listed, quoted
from mrknn.tables.read.raw import Kind, are_numeric, is_gap
from mrknn.tables.schema.choices import ID_LIKE_NAME
from mrknn.tables.schema.heading import LABEL_NAMES, Heading, fold
from mrknn.tables.schema.queries import Known, QuerySurvey
from mrknn.tables.schema.spellings import find_lookalikes
from mrknn.tables.schema.survey import Survey

SCALINGS = {
    "minmax": "scaled by the training minimum and maximum",
    "standard": "scaled by the training mean and deviation",
    "none": "not scaled",
}
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}
FORMATS = {"parquet": "Parquet", "feather": "Feather", "orc": "ORC", "jsonl": "JSON lines"}
FORMATS |= {"arff": "ARFF", "libsvm": "LIBSVM", "excel": "a workbook", "whitespace": "whitespace"}
# The topic of whatever changes the meaning of a result.
WARNING = "Warning"
TOPIC_WIDTH = 12
LINE_WIDTH = 100

Line = tuple[str, str]


def say(settings: Settings, lines: Iterable[Line]) -> None:
    """Print each topic and its text on standard error. Under `quiet`, print warnings alone."""
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH,
        subsequent_indent=" " * TOPIC_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for topic, text in lines:
        if topic == WARNING or not settings.quiet:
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
    form = FORMATS.get(heading.format) or SEPARATORS.get(layout.separator or "")
    form = (form or repr(layout.separator)) + ", decimal commas" * (layout.decimal == ",")
    if heading.format in ("csv", "whitespace", "excel"):
        form += ", a header" if heading.named else ", no header"
    files = listed([file.name for file in training.files], 2)
    yield "Training", f"{counted(survey.n_rows, 'row')} from {files} ({form})"
    classes = sorted(survey.labels.counts)
    names = f"{counted(len(classes), 'class', 'classes')}: {listed(list(map(quoted, classes)), 4)}"
    yield "Label", f"{_columns(heading, [layout.label])}, with {names if classes else 'numbers'}"
    if layout.ids:
        yield "Ids", f"{_columns(heading, layout.ids)}, left out of the features"
    filled = {c: s for c, s in zip(layout.numeric, survey.numbers, strict=True) if s.n_values}
    if filled:
        yield "Numbers", f"{_columns(heading, filled)}, {SCALINGS[scale]}"
    if layout.times:
        yield "", f"{_columns(heading, sorted(layout.times))} read as times"
    for column, width in layout.vectors:
        yield "Embedding", f"{_columns(heading, [column])}, of {width:,} numbers, not scaled"
    if layout.text:
        yield "Categories", _columns(heading, layout.text)
    if gaps := {column: numbers.n_gaps for column, numbers in filled.items() if numbers.n_gaps}:
        yield "Gaps", f"{sum(gaps.values()):,} in {_columns(heading, gaps)}, given the median"
    yield from ((WARNING, text) for text in _warn_of_training(survey))


def _warn_of_training(survey: Survey) -> Iterator[str]:
    layout, heading, classes = survey.layout, survey.layout.heading, sorted(survey.labels.counts)
    is_default = layout.choices.label is None and heading.label is None
    names = list(map(fold, heading.names))
    if is_default and names[0] == "class" and names[layout.label] not in LABEL_NAMES:
        yield f"the label is the last column. If it is {heading.title(0)}, use --label 1"
    if pair := find_lookalikes(classes):
        yield f"{quoted(pair[0])} and {quoted(pair[1])} are two classes"
    for label in filter(is_gap, classes):
        yield f"{quoted(label)} is taken as a class, not as a missing label"
    statistics = zip(layout.numeric, survey.numbers, strict=True)
    if empty := [column for column, numbers in statistics if not numbers.n_values]:
        yield f"{_columns(heading, empty)} ignored: empty in the training files"
    is_id = names[0] in ("", "id", "index") or ID_LIKE_NAME.fullmatch(heading.names[0])
    if 0 in layout.ids and not (is_id or layout.choices.id or 0 in heading.spare):
        yield f"{_columns(heading, [0])} left out: it counts the rows. To use it, add --no-id"
    if spare := sorted(
        {*heading.spare} - {*layout.ids, *layout.features, layout.label, *heading.unnamed}
    ):
        yield f"{_columns(heading, spare)} left out: saved as an index, or marked as no feature"
    for column, text in zip(layout.text, survey.texts, strict=True):
        is_text = heading.kinds[column] == Kind.TEXT and column not in layout.as_typed
        if is_text and are_numeric(text.first_values):
            yield f"{_columns(heading, [column])} taken as categories, being typed as text"


def describe_model(model: Model, name: str | None) -> Iterator[Line]:
    """Say where the search runs. A stored model has a name."""
    source = model.source
    if name:
        task = counted(len(class_names(model)), "class", "classes")
        task = task if isinstance(model.targets, Labels) else "a number to predict"
        yield "Model", f"{counted(model.n_rows, 'row')} in {name}, with {task}"
    where = "on disk" if isinstance(source, StoredSource) else "in memory"
    where = where if source.is_indexed else "read by the tasks"
    yield "Plan", f"{name_plan(source)}: {counted(source.n_partitions, 'partition')} {where}"


def describe_weights(encoder: Encoder) -> Iterator[Line]:
    if encoder.weights is not None:
        order = (-encoder.weights).argsort(kind="stable").tolist()
        weights = [
            f"{title(encoder.columns[at].name, at + 1)} {encoder.weights[at]:g}" for at in order
        ]
        yield "Weights", listed(weights)


def describe_test(queries: QuerySurvey, known: Known) -> Iterator[Line]:
    parser = queries.parsers[0]
    key = "row number from 0" if parser.key is None else _columns(parser.heading, [parser.key])
    files = listed([file.name for file in queries.files], 2)
    yield "Test", f"{counted(queries.n_rows, 'row')} from {files}, keyed by {key}"
    if queries.n_gaps:
        fate = "given the training median" if known.fills_gaps else "left as NaN"
        yield "", f"{counted(queries.n_gaps, 'gap')} {fate}"
    if n_unseen := queries.count_unseen(known):
        yield "", f"{counted(n_unseen, 'cell')} with a category that no training row has"
    if queries.labels.counts.keys() <= {""} and not queries.n_labelled:
        yield "", f"no labels, so no {_score_name(queries)}"
    yield from ((WARNING, text) for text in _warn_of_test(queries, known))


def _score_name(queries: QuerySurvey) -> str:
    return "accuracy" if queries.layout.choices.task == "classify" else "score"


def _warn_of_test(queries: QuerySurvey, known: Known) -> Iterator[str]:
    layout, labels, ignored = queries.layout, queries.labels.counts, dict[str, str]()
    for parser in queries.parsers:
        heading, places = parser.heading, parser.places
        if layout.heading.file == heading.file and layout.is_frozen:
            places = [places[column] for column in (layout.label, *layout.ids, *layout.features)]
        used = {*places, parser.key, *parser.kept, *heading.spare, *heading.unnamed}
        if extra := sorted(set(range(len(heading.names))) - used):
            ignored.setdefault(_columns(heading, extra), heading.file)
    for columns, file in ignored.items():
        yield f"{columns} of {file} ignored: not in the training files"
    for column, seen, own in zip(layout.text, known.texts, queries.texts, strict=True):
        if own.first_values and seen.counts.keys().isdisjoint(filter(None, own.counts)):
            yield (
                f"{_columns(layout.heading, [column])} tells no rows apart: no training row has "
                f"any of its test values, such as {quoted(own.first_values[0])}"
            )
    if queries.n_labelled and (n_bare := queries.n_rows - queries.n_labelled):
        yield f"{counted(n_bare, 'row')} without a label left out of the {_score_name(queries)}"
    if new := sorted(labels.keys() - known.labels.counts.keys() - {""}):
        n_rows = counted(sum(labels[label] for label in new), "row")
        examples = listed(list(map(quoted, new)), 4)
        if queries.n_labelled:
            yield f"{n_rows} with a label that no training row has: {examples}"
        else:
            classes = listed(list(map(quoted, sorted(known.labels.counts))), 4)
            yield f"no accuracy: no test label ({examples}) is a training class ({classes})"
