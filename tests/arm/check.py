"""Given a path, save this CPU's neighbours. Given an Arm target too, compare with those saved."""

import pickle
import re
import sys
from pathlib import Path

import numpy as np

from mrknn.jit.targets import TARGET
from mrknn.search import Metric, Workers
from mrknn.search.dense.direct.tree import TreeIndex
from mrknn.search.dense.quantised import scan
from tests.search.data import KINDS, draw

# Compiling under emulation is slow, so code that the two targets share runs on only one.
SEARCHES = {
    "sdot": [(scan.QuantisedIndex, "euclidean"), (TreeIndex, "euclidean")],
    "neon": [(scan.QuantisedIndex, "euclidean"), (scan.QuantisedIndex, "manhattan")],
}
# The instruction that adds to a sum.
MULTIPLY = {"sdot": r"\bsdot\b", "neon": r"\bsadalp\b"}


def search(index_type, metric, rows, queries):
    with Workers() as workers:
        found = index_type(rows, Metric(metric), workers).search(queries, 7, workers)
    return found.distances.view(np.int64), found.ids


def save(path):
    # A third is never a float32, so one compilation serves every kind.
    jobs = [[part / np.float64(3) for part in draw(kind, 0, 1500, 37)] for kind in KINDS]
    searches = {entry for entries in SEARCHES.values() for entry in entries}
    found = {entry: [search(*entry, *job) for job in jobs] for entry in searches}
    path.write_bytes(pickle.dumps((jobs, found)))


def check_inner_loop(assembly):
    """A whole tile is multiplied in one basic block that loops, and touches no stack."""
    n_multiplies = TARGET.tile_queries * TARGET.tile_vectors * 2
    blocks = re.findall(r"^(\.LBB\w+):\n((?:(?!\.LBB).*\n)*?)\s+b\.\w+\s+\1$", assembly, re.M)
    loops = [
        body for _, body in blocks if len(re.findall(MULTIPLY[TARGET.name], body)) == n_multiplies
    ]
    assert loops, "No loop holds a whole tile's multiplications."
    for body in loops:
        assert not re.search(r"\b(sp|st[rp]|stur)\b|x29, #-", body), f"The loop spills:\n{body}"
    return loops[0]


def compare(path, name):
    assert TARGET.name == name, TARGET.name
    jobs, expected = pickle.loads(path.read_bytes())
    for entry in SEARCHES[name]:
        for kind, job, theirs in zip(KINDS, jobs, expected[entry], strict=True):
            np.testing.assert_array_equal(search(*entry, *job), theirs, f"{entry} on {kind}")
    loop = check_inner_loop(scan._scan.inspect_asm(scan._scan.signatures[0]))
    print(f"{name} gives x86's bits, from this inner loop:\n{loop}")


if __name__ == "__main__":
    (compare if sys.argv[2:] else save)(Path(sys.argv[1]), *sys.argv[2:])
