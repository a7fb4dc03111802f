"""Interrupt a process's first call at random moments, and check that a retry answers. POSIX only.

Each trial is a fork of this process, which has imported mrknn and never called it.
"""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.timing import Report, seconds_of
from mrknn import MRKNNClassifier

# Rows and features that choose brute force, the tree and the scan.
SHAPES = (150, 4), (20_000, 3), (20_000, 30)
HANG_SECONDS = 180
GOOD = "answered"
# Neither of these cuts the call short. Python drops an exception that lands in a finalizer.
LATE = "too late to interrupt"
DROPPED = "dropped"


def _is_right(shape: tuple[int, int]) -> bool:
    """Whether rows are found to be their own nearest neighbours."""
    rows, labels = np.random.default_rng(0).random(shape), np.arange(shape[0]) % 7
    found = MRKNNClassifier(1, n_jobs=2).fit(rows, labels).predict(rows[:2000])
    return np.array_equal(found, labels[:2000])


def _child(call: Callable[[], bool], cache: str | None, parent: Connection) -> None:
    if cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
    seconds, outcome = None, LATE

    def interrupt(*_: object) -> None:
        nonlocal outcome
        outcome = DROPPED
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        parent.send("started")
        seconds = seconds_of(call)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        outcome = GOOD if seconds is None else LATE
    parent.send((outcome if call() else "wrong", seconds))


def _first_call(
    shape: tuple[int, int], delay: float | None, cache: str | None
) -> tuple[str, float | None]:
    """Return the outcome in a new process, and the first call's seconds if it ran to its end."""
    context = multiprocessing.get_context("fork")
    messages, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(partial(_is_right, shape), cache, sender))
    child.start()
    sender.close()
    try:
        messages.recv()
        if delay is not None:
            time.sleep(delay)
            os.kill(child.pid, signal.SIGINT)
        return messages.recv() if messages.poll(HANG_SECONDS) else ("hung", None)
    except EOFError:
        return "crashed or raised", None
    finally:
        child.kill()
        child.join()


def try_interrupts(n_trials: int, shape: tuple[int, int], *, cold: bool) -> Counter[str]:
    """Count the outcomes of trials. One whose first call is not cut short is done again."""

    def trial(delay: float | None) -> tuple[str, float | None]:
        with tempfile.TemporaryDirectory() as empty:
            return _first_call(shape, delay, empty if cold else None)

    if not cold:
        trial(None)
    span, rng, outcomes = trial(None)[1], np.random.default_rng(0), Counter[str]()
    assert span, "The call fails even if it is left alone."
    while outcomes.total() - outcomes[LATE] - outcomes[DROPPED] < n_trials:
        outcomes[trial(rng.uniform(0, span))[0]] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warm", type=int, default=180, help="trials that load their kernels")
    parser.add_argument("--cold", type=int, default=21, help="trials that compile them")
    options, report = parser.parse_args(), Report()
    report.table("Cache", "Rows and features", "Outcomes")
    for cache, n_trials in vars(options).items():
        for shape in SHAPES if n_trials else ():
            outcomes = try_interrupts(-(-n_trials // len(SHAPES)), shape, cold=cache == "cold")
            report.row([cache, shape, dict(outcomes)])
            n_failed = outcomes.total() - outcomes[GOOD] - outcomes[LATE] - outcomes[DROPPED]
            report.at_most(f"The number of failures on {shape}, {cache},", n_failed, 0)
    report.finish()


if __name__ == "__main__":
    main()
