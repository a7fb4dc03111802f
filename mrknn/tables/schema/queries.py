"""The test file: its rows, their keys and any labels."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np
import pyarrow as pa

from mrknn.tables.errors import TableError, quoted
from mrknn.tables.read.files import File
from mrknn.tables.schema.layout import Layout
from mrknn.tables.schema.parsing import Chunk, open_chunks
from mrknn.tables.schema.survey import Survey, Vocabulary, check_spellings


class Queries:
    """The parsed rows of a test file, held in memory.

    Attributes
    ----------
    parser : Parser
    texts : list of Vocabulary
    labels : Vocabulary
        Empty if the file has no label column.
    n_rows, n_labelled, n_gaps : int
    """

    def __init__(self, file: File, layout: Layout) -> None:
        self.parser, chunks = open_chunks(file, layout, is_test=True)
        self._chunks = list(chunks)
        self._starts = [0, *accumulate(chunk.n_rows for chunk in self._chunks)]
        self.n_rows = self._starts[-1]
        if not self.n_rows:
            raise TableError(f"{file.name} has no rows of data.")
        self.texts, self.labels = [Vocabulary() for _ in layout.text], Vocabulary()
        for chunk in self._chunks:
            for vocabulary, words in zip(self.texts, chunk.texts, strict=True):
                vocabulary.add(words, chunk)
            if chunk.labels:
                self.labels.add(chunk.labels, chunk)
        self.n_labelled = self.labels.counts.total() - self.labels.counts[""]
        self.n_gaps = sum(int(np.isnan(chunk.numbers).sum()) for chunk in self._chunks)
        self._keys = None
        if self.parser.key is not None:
            self._keys = pa.chunked_array([chunk.keys for chunk in self._chunks])
            self._check_keys(self._keys, self.parser.key)

    def _place(self, row: int) -> str:
        at = bisect_right(self._starts, row) - 1
        return self._chunks[at].place(row - self._starts[at])

    def _check_keys(self, keys: pa.ChunkedArray, column: int) -> None:
        title = self.parser.heading.title(column)
        fix = "Name another id column with --id, or key the output by row number with --no-id."
        if (row := keys.index("").as_py()) >= 0:
            raise TableError(f"{self._place(row)}: the id, in column {title}, is empty. {fix}")
        if len(keys.unique()) == len(keys):
            return
        first_rows: dict[str, int] = {}
        for row, key in enumerate(keys.to_pylist()):
            if (first := first_rows.setdefault(key, row)) != row:
                raise TableError(
                    f"{self._place(row)}: the id {quoted(key)}, in column {title}, is also at "
                    f"{self._place(first)}. {fix}"
                )

    def count_unseen(self, survey: Survey) -> int:
        """Return how many cells hold a category that no training row has. Refuses misspellings."""
        n_unseen = 0
        for column, own, known in zip(survey.layout.text, self.texts, survey.texts, strict=True):
            unseen = {value: own.places[value] for value in own.counts if value not in known.counts}
            check_spellings(survey.layout, column, known.places | unseen)
            n_unseen += sum(own.counts[value] for value in unseen)
        return n_unseen

    def chunks(self, run: slice) -> list[Chunk]:
        """Return a run of the rows."""
        return [
            chunk.cut(max(run.start - start, 0), run.stop - start)
            for chunk, start in zip(self._chunks, self._starts, strict=False)
            if start < run.stop and run.start < start + chunk.n_rows
        ]

    def keys(self, run: slice) -> list[str]:
        """Return the ids of a run of the rows, or their numbers from 0."""
        if self._keys is None:
            return list(map(str, range(run.start, run.stop)))
        return self._keys[run].to_pylist()
