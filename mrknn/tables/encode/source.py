"""Training files as blocks of rows, read wherever they are wanted."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from mrknn.search import Method
from mrknn.search.topk.totals import Terms
from mrknn.sources.base import Block, Source
from mrknn.tables.encode.encoder import Encoder, number_values
from mrknn.tables.errors import TableError
from mrknn.tables.read.files import File
from mrknn.tables.schema.parsing import number_labels, open_chunks, regroup
from mrknn.tables.schema.survey import Survey

# What a row takes besides its features: its id, label and line, and its place in an index.
ROW_OVERHEAD_BYTES = 32


def row_bytes(n_features: int) -> int:
    """Return the size of one copy of a row."""
    return 8 * n_features + ROW_OVERHEAD_BYTES


class TableSource(Source):
    """One partition for each file."""

    def __init__(
        self,
        files: Sequence[File],
        survey: Survey,
        encoder: Encoder,
        method: Method,
        block_bytes: int,
        portable: bool,
    ) -> None:
        self.method, self.portable = method, portable
        self.sizes, self.n_features = survey.file_rows, encoder.n_features
        self.row_bytes = 8 * self.n_features
        self._files, self._layout, self._encoder = files, survey.layout, encoder
        self._classes = number_values(survey.labels.counts)
        self.blank = self._terms(np.empty(0, np.int32))
        self._starts = [0, *accumulate(survey.file_rows)]
        self._block_rows = max(block_bytes // row_bytes(self.n_features), 1)

    def _terms(self, codes: NDArray[np.int32]) -> Terms:
        narrow = codes.astype(np.uint8) if len(self._classes) <= 256 else codes
        return Terms.of(narrow[:, None], np.empty((len(codes), 0)), len(self._classes))

    def blocks(self, partition: int) -> Iterator[Block]:
        file = self._files[partition]
        start, end = self._starts[partition : partition + 2]
        changed = TableError(f"{file.name} changed while it was being read.")
        for chunks in regroup(open_chunks(file, self._layout)[1], self._block_rows):
            codes = number_labels(chunks, self._classes)
            if codes.min() < 0:
                raise changed
            yield Block(self._encoder.encode(chunks), start, self._terms(codes))
            start += len(codes)
            chunks.clear()
        if start != end:
            raise changed
