"""Sources, metrics and functions for tests to run inside tasks, which import this module."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from mrknn.search import Method
from mrknn.sources import Block, Source


class ListSource(Source):
    """Each partition is a list of arrays, which are its blocks. Row i has the id `spacing * i`."""

    def __init__(self, partitions, spacing=1, portable=False):
        self.method, self.portable = Method(), portable
        self.partitions, self.spacing = partitions, spacing
        self.sizes = [sum(map(len, blocks)) for blocks in partitions]
        self.n_features = next(filter(None, partitions))[0].shape[1]
        self.row_bytes = 8 * self.n_features
        self.driver = os.getpid()

    def blocks(self, partition):
        start = sum(len(rows) for blocks in self.partitions[:partition] for rows in blocks)
        for rows in self.partitions[partition]:
            ids = start if self.spacing == 1 else self.spacing * np.arange(start, start + len(rows))
            yield Block(rows, ids)
            start += len(rows)


class RemoteSource(ListSource):
    """Refuses to be loaded by the process that made it."""

    def blocks(self, partition):
        assert os.getpid() != self.driver, "The rows passed through the driver."
        return super().blocks(partition)


class RefusalError(ValueError):
    pass


def gap(left, right):
    return float(np.abs(left - right).sum())


def refusing_gap(left, right):
    raise RefusalError("this metric refuses")


def is_first(marker):
    """Return True to just one caller, in any process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def dying_gap(left, right, marker):
    """The first task to call this is killed."""
    if is_first(marker):
        os.kill(os.getpid(), signal.SIGKILL)
    return gap(left, right)


def flaky_gap(left, right, marker):
    """The first task to call this meets a passing fault."""
    if is_first(marker):
        raise OSError("the disk hiccuped")
    return gap(left, right)


def endless_gap(left, right, folder):
    """Leaves a file named by its process id, and then outlasts the patience of any test."""
    Path(folder, str(os.getpid())).touch()
    time.sleep(60)
    raise RefusalError("nobody stopped this task")


def square_unless_negative(number):
    if number < 0:
        raise RefusalError(f"{number} is negative")
    return number**2
