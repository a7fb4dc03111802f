"""The textbook kNN job, with one record for each (query, training row) pair."""

import heapq
import io
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mrjob.job import MRJob


class PairJob(MRJob):
    """Each input line is a training row. The queries are in the distributed cache."""

    def configure_args(self) -> None:
        super().configure_args()
        self.add_file_arg("--queries")
        self.add_passthru_arg("-k", type=int)

    def mapper_init(self) -> None:
        self.queries = json.loads(Path(self.options.queries).read_text())

    def mapper(self, _: None, line: str) -> Iterator[tuple[int, Any]]:
        number, row = json.loads(line)
        for key, query in enumerate(self.queries):
            yield key, (math.dist(query, row), number)

    def combiner(self, key: int, pairs: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        for pair in heapq.nsmallest(self.options.k, pairs):
            yield key, pair

    def reducer(self, key: int, pairs: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        yield key, [distance for distance, _ in heapq.nsmallest(self.options.k, pairs)]


def search(rows: list[list[float]], queries: list[list[float]], k: int) -> list[list[float]]:
    """Return each query's `k` least distances, from mrjob's inline runner."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "queries.json")
        path.write_text(json.dumps(queries))
        lines = "\n".join(map(json.dumps, enumerate(rows))).encode()
        job = PairJob(["--no-conf", "--queries", str(path), "-k", str(k)])
        with job.sandbox(io.BytesIO(lines)).make_runner() as runner:
            runner.run()
            return [found for _, found in sorted(job.parse_output(runner.cat_output()))]
