"""The engine's batches, and its distrust of backends."""

import numpy as np
import pytest

from mrknn import MRKNNClassifier
from mrknn.backends import BACKEND_NAMES, Backend, ThreadingBackend, resolve_backend
from mrknn.backends.engine import Engine
from mrknn.mapreduce import CoverageError
from tests import reference
from tests.backends.checks import assert_same_bits, batches, tied_data
from tests.backends.tasks import ListSource

ROWS, LABELS, QUERIES = tied_data()


@pytest.mark.parametrize(("batch_bytes", "n_batches"), [(1, 50), (2000, 4), (10**9, 1)])
def test_batches_change_nothing(batch_bytes, n_batches):
    backend = ThreadingBackend()
    backend.batch_bytes = batch_bytes
    engine = Engine(ListSource([[ROWS[:99]], [ROWS[99:]]]), backend)
    blocks, lists = zip(*batches(engine, QUERIES, 5), strict=True)
    assert len(blocks) == n_batches
    assert np.array_equal(np.concatenate([block.rows for block in blocks]), QUERIES)
    assert_same_bits(
        map(np.concatenate, zip(*lists, strict=True)), reference.neighbors(ROWS, QUERIES, 5)
    )


def test_a_backend_that_skips_a_partition_gives_no_answer():
    class Lazy(Backend):
        def run(self, job):
            return job.map(0)

    model = MRKNNClassifier(backend=Lazy(), n_partitions=2).fit(ROWS, LABELS)
    with pytest.raises(CoverageError, match="partition 1 was never searched"):
        model.predict(QUERIES)


def test_a_backend_may_choose_the_partitions():
    class Sevens(ThreadingBackend):
        def count_partitions(self, n_rows, n_features):
            return 7

        def run(self, job):
            self.seen = job.source.n_partitions
            return super().run(job)

    backend = Sevens()
    MRKNNClassifier(backend=backend).fit(ROWS, LABELS).predict(QUERIES)
    assert backend.seen == 7


@pytest.mark.parametrize("name", BACKEND_NAMES)
def test_naming_a_backend_needs_no_cluster(name):
    assert type(resolve_backend(name)).__name__ == BACKEND_NAMES[name]
    MRKNNClassifier(backend=name).fit(ROWS, LABELS).close()


@pytest.mark.parametrize("backend", ["dask", None, ThreadingBackend])
def test_an_unknown_backend_is_refused_with_the_choices(backend):
    with pytest.raises(ValueError, match=r"Unknown backend.*'multiprocessing'"):
        MRKNNClassifier(backend=backend).fit(ROWS, LABELS)
