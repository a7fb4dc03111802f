"""The steps of a distributed fit and of a routed prediction, with lists for shuffles."""

from collections import defaultdict

import numpy as np
import pytest

from mrknn.backends import ThreadingBackend
from mrknn.errors import CoverageError
from mrknn.prediction.batches import Answerer
from mrknn.prediction.distributed.fitting import Cutting
from mrknn.prediction.distributed.routing import Router, in_order
from mrknn.prediction.model import Model, Runtime
from mrknn.prediction.question import Question
from mrknn.prediction.storing import open_model
from mrknn.prediction.targets import Labels, Values
from mrknn.search import Method, Workers
from mrknn.sources import Block
from tests.backends.checks import assert_same_bits

RNG = np.random.default_rng(0)
ROWS, QUERIES = RNG.integers(0, 12, (600, 2)) * 0.1, RNG.integers(-3, 15, (90, 2)) * 0.1
# One point holds a third of the rows, so it fills several partitions.
ROWS[::3] = 0.5
CODES, NUMBERS = RNG.integers(0, 3, 600).astype(np.uint8), 2.0 ** np.arange(-300, 300)
CLASSES = [np.arange(3)]
TARGETS = {
    "classes": (Labels(CLASSES, [CODES], [None]), Labels(CLASSES, [], [None], None, [[1] * 3])),
    "values": (Values(NUMBERS), Values(NUMBERS[:0])),
}


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].insert(0, value)
    return groups


def store(cutting, targets, folder):
    runs = [slice(start, start + 100) for start in range(0, len(ROWS), 100)]
    with Workers() as alone:
        blocks = [Block(ROWS, 0, targets.terms()).take(run) for run in runs]
        pieces = grouped(pair for block in blocks for pair in cutting.cut(block, alone))
        return [cutting.store(number, own, folder, alone) for number, own in pieces.items()]


def route(router, meddle=lambda found: found):
    done, found, visits = [], [], []
    for partition, queries in router.homes(Block(QUERIES, 0)):
        answered, opened, others = router.search_home(partition, queries)
        done += [answered] * bool(answered)
        found += [opened] * bool(opened)
        visits += others.items()
    ids = np.sort(np.concatenate([part.ids for part in found]))
    found += [router.search_away(*visit) for visit in visits]
    return in_order([*done, router.settle(ids, meddle(found)[::-1])], range(len(QUERIES)))


def fitted(kind, n_partitions, is_routed, folder):
    cutting = Cutting.of(ROWS[::2], len(ROWS), n_partitions, Method())
    assert cutting.splits
    cutting = cutting if is_routed else cutting._replace(splits=None)
    held, blank = TARGETS[kind]
    cutting.complete(store(cutting, held, folder), blank, None, {}, folder)
    return open_model(folder)[0]


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize(("n_partitions", "is_routed"), [(9, True), (60, True), (4, False)])
@pytest.mark.parametrize("kind", TARGETS)
def test_the_answer_is_that_of_one_index(kind, n_partitions, is_routed, ties, tmp_path):
    model, runtime = fitted(kind, n_partitions, is_routed, tmp_path), Runtime(ThreadingBackend())
    question = Question(12, 1, "distance", True, ties=ties)
    whole = Model.fit(ROWS, TARGETS[kind][0], Method(), runtime)
    expected = whole.answer(QUERIES, question, runtime)
    assert_same_bits(
        route(Router(model.source, Answerer(model.targets.rule, [question]))), expected
    )
    assert_same_bits(model.answer(QUERIES, question, runtime), expected)


@pytest.mark.parametrize(
    "meddle",
    [lambda found: found[:-1], lambda found: found[1:], lambda found: [*found, found[-1]]],
    ids=["a visit is lost", "a home is lost", "a visit is repeated"],
)
def test_a_lost_or_repeated_record_is_an_error(meddle, tmp_path):
    model = fitted("classes", 9, True, tmp_path)
    with pytest.raises(CoverageError, match="skipped, or searched twice"):
        route(Router(model.source, Answerer(model.targets.rule, [Question(5)])), meddle)


def test_a_lost_partition_is_an_error(tmp_path):
    cutting, (held, blank) = Cutting.of(ROWS, len(ROWS), 4, Method()), TARGETS["classes"]
    with pytest.raises(CoverageError, match="rows were stored, but there are 600"):
        cutting.complete(store(cutting, held, tmp_path)[1:], blank, None, {}, tmp_path)
