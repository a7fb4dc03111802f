"""Training files as blocks of rows, read wherever they are wanted."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from mrknn.search import Method
from mrknn.search.topk.totals import Terms
from mrknn.sources.base import Block, Source
from mrknn.sources.stored.building import ROW_OVERHEAD_BYTES
from mrknn.tables.encode.encoder import Encoder, number_values
from mrknn.tables.errors import TableError
from mrknn.tables.read.files import File
from mrknn.tables.schema.parsing import Chunk, number_labels, read_again, regroup
from mrknn.tables.schema.survey import Survey


def row_bytes(n_features: int) -> int:
    """Return the size of one copy of a row."""
    return 8 * n_features + ROW_OVERHEAD_BYTES


def _class_terms(codes: NDArray[np.int32], n_classes: int) -> Terms:
    narrow = codes.astype(np.uint8) if n_classes <= 256 else codes
    return Terms.of(narrow[:, None], np.empty((len(codes), 0)), n_classes)


def read_terms(chunks: Sequence[Chunk], classes: Mapping[str, int]) -> Terms:
    """Return what training rows add to a vote or, if there are no classes, to a mean."""
    if not classes:
        values = np.concatenate([chunk.targets for chunk in chunks])
        return Terms.of(np.empty((len(values), 0), np.uint8), values[:, None], 0)
    codes = number_labels(chunks, classes)
    if codes.min() < 0:
        raise TableError("The labels of a training file changed while it was being read.")
    return _class_terms(codes, len(classes))


class TableSource(Source):
    """Files of classified rows that a cluster's tasks read and index: one partition for each."""

    portable = True

    def __init__(
        self,
        files: Sequence[File],
        survey: Survey,
        encoder: Encoder,
        method: Method,
        block_bytes: int,
    ) -> None:
        self.method, self.sizes, self.n_features = method, survey.file_rows, encoder.n_features
        self.row_bytes = 8 * self.n_features
        self._files, self._layout, self._encoder = files, survey.layout, encoder
        self._classes = number_values(survey.labels.counts)
        self.blank = _class_terms(np.empty(0, np.int32), len(self._classes))
        self._starts = [0, *accumulate(survey.file_rows)]
        self._block_rows = max(block_bytes // row_bytes(self.n_features), 1)

    def blocks(self, partition: int) -> Iterator[Block]:
        start = self._starts[partition]
        file = read_again([self._files[partition]], [self.sizes[partition]], self._layout)
        for chunks in regroup(file, self._block_rows):
            yield Block(self._encoder.encode(chunks), start, read_terms(chunks, self._classes))
            start += self._block_rows
            chunks.clear()
