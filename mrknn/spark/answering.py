"""Answer batches of queries in a task, and add the answers to them as columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrknn.backends.engine import Answer
from mrknn.backends.spark.executors import count_threads
from mrknn.backends.threads import ThreadingBackend
from mrknn.prediction.batches import Answerer, join
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.question import Question
from mrknn.prediction.targets import Labels
from mrknn.spark.features import DENSE, VECTOR_FIELDS, Features
from mrknn.spark.folders import StoredModel
from mrknn.spark.records import Batches
from mrknn.tables.encode.frames import LARGEST_EXACT_INTEGER

# Spark's heap is not asked to take more rows at once than it sends.
MOST_RETURNED_ROWS = 10_000


def predicted_values(classes: NDArray[Any]) -> pa.Array:
    """Return classes as predictions. Numbers are doubles if they can be, as evaluators need."""
    values, kind = pa.array(classes.tolist()), pa.float64()
    if (
        pa.types.is_integer(values.type)
        and max(map(abs, classes.tolist())) <= LARGEST_EXACT_INTEGER
    ):
        return values.cast(kind)
    return values


def _as_lists(values: Any, width: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, width, dtype=np.int32), values)


def _as_vectors(rows: NDArray[np.float64]) -> pa.Array:
    kinds, values = np.full(len(rows), DENSE, np.int8), _as_lists(rows.ravel(), rows.shape[1])
    unused = [pa.nulls(len(rows), kind) for kind in (pa.int32(), pa.list_(pa.int32()))]
    fields = [
        pa.field("type", pa.int8(), nullable=False),
        pa.field("size", pa.int32()),
        *(
            pa.field(name, pa.list_(pa.field("element", kind, nullable=False)))
            for name, kind in zip(VECTOR_FIELDS[2:], (pa.int32(), pa.float64()), strict=True)
        ),
    ]
    parts = [pa.array(kinds), *unused, values]
    return pa.StructArray.from_arrays(
        [part.cast(field.type) for part, field in zip(parts, fields, strict=True)], fields=fields
    )


class Inquiry(NamedTuple):
    """What a `transform` asks: a prediction, its probabilities, and the predictions at every K.

    `questions` has the largest K first. `outputs` gives each new column's name, its form, and
    the question that it answers.
    """

    stored: StoredModel
    features: Features
    questions: list[Question]
    outputs: list[tuple[str, str, int]]

    def answerer(self, model: Model) -> Answerer:
        """Return what turns neighbours into an answer."""
        return Answerer(model.targets.rule, self.questions)

    def query_bytes(self, model: Model) -> int:
        """Return the size of an encoded query and its answer."""
        answers = sum(map(model.targets.rule.count_bytes, self.questions))
        return 8 * model.source.n_features + answers

    def queries(self, model: Model, batch: pa.RecordBatch) -> NDArray[Any]:
        """Return a batch's checked rows."""
        encoder = model.encoder
        is_table = encoder is not None and encoder.scale is not None
        rows = self.features.rows(batch, encoder if is_table else None)
        if rows.shape[1] != model.source.n_features:
            raise ValueError(
                f"features_col gives {rows.shape[1]} features, but the model is expecting "
                f"{model.source.n_features}."
            )
        rows = rows if is_table or encoder is None else encoder.transform(rows)
        return model.checked(rows, count_threads())

    def answered(self, model: Model, batch: pa.RecordBatch, answer: Answer) -> Batches:
        """Yield a batch's rows with their answers."""
        is_voted = isinstance(model.targets, Labels)
        classes = predicted_values(model.targets.classes[0]) if is_voted else None
        columns, n_parts = batch.columns, 1 + is_voted
        for _, form, question in self.outputs:
            if form == "probability":
                columns.append(_as_vectors(answer[n_parts * question + 1][:, 0]))
                continue
            found = answer[n_parts * question]
            values = pa.array(found.ravel()) if classes is None else classes.take(found.ravel())
            columns.append(values if form == "prediction" else _as_lists(values, found.shape[1]))
        names = [*batch.schema.names, *(name for name, _, _ in self.outputs)]
        whole = pa.record_batch(columns, names)
        for start in range(0, len(whole), MOST_RETURNED_ROWS):
            yield whole.slice(start, MOST_RETURNED_ROWS)


def answer_replicated(batches: Batches, inquiry: Inquiry) -> Iterator[pa.RecordBatch]:
    """Answer queries where they lie, from the whole model."""
    model, runtime = inquiry.stored.open(), Runtime(ThreadingBackend(), count_threads())
    for batch in inquiry.features.joined(batches, inquiry.query_bytes(model)):
        rows = inquiry.queries(model, batch)
        answers = model.batches(rows, inquiry.questions[0], inquiry.answerer(model), runtime)
        yield from inquiry.answered(model, batch, join(len(rows), answers))
