"""Chains of jobs whose records stay in the cluster: a map, and then any number of shuffles."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Record(NamedTuple):
    """A value on its way to the shuffle that has its tag, or to the driver if none has.

    A tag is a word that sorts after "failure", so that a reducer passes on an earlier task's
    failure before it can meet the effects. A group's values reach one reducer, by their `order`.
    """

    tag: str
    group: int
    order: int
    value: Any


class Host(NamedTuple):
    """What a task has: the folder of the distributed cache, and some threads."""

    cache: Path
    n_threads: int


Map = Callable[[Host, Any], Iterable[Record]]


class Shuffle(NamedTuple):
    """A reduce of each group of records with a tag, whichever earlier job made them."""

    tag: str
    reduce: Callable[[Host, int, Iterator[Any]], Iterable[Record]]
    n_reducers: int
