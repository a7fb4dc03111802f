"""Time fit + predict beside every peer: on the ten workloads of --data, or on generated ones."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks import HELD_TO_AVX2
from benchmarks.chart import draw_chart
from benchmarks.peers import Contender, K, load_peers, mrknn
from benchmarks.timing import (
    Report,
    describe_machine,
    figure,
    seconds_of,
    take_turns,
)
from benchmarks.workloads import GENERATED, SUITE, Workload, generate, load
from mrknn import MRKNNClassifier
from tests import reference

# A peer is skipped if a trial on this share of the queries puts it this many times behind the
# best, and over this many seconds: shorter trials are too noisy to trust.
TRIAL_SHARE = 0.02
HOPELESS_RATIO = 3
HOPELESS_SECONDS = 3
CHECKED_QUERIES = 20
AVX2_SETTINGS = {
    "MRKNN_BENCHMARK_AVX2": "1",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def _prepare(contender: Contender, workload: Workload) -> tuple[Callable[[], Any], float]:
    """Warm a contender up. Return its whole job, and an estimate of that job's seconds."""
    rows, queries = (np.asarray(a, contender.dtype) for a in (workload.rows, workload.queries))
    contender.fit(rows[:2000], workload.labels[:2000])(queries[:50])
    fitted = []
    fit_seconds = seconds_of(lambda: fitted.append(contender.fit(rows, workload.labels)))
    trial = np.ascontiguousarray(queries[:: round(1 / TRIAL_SHARE)])
    estimate = fit_seconds + seconds_of(lambda: fitted[0](trial)) / TRIAL_SHARE
    return lambda: contender.fit(rows, workload.labels)(queries), estimate


def race(
    workload: Workload, ours: Mapping[str, Contender], peers: Mapping[str, Contender]
) -> dict[str, float]:
    """Return the seconds of our contenders, scikit-learn, and the peers that have a chance."""
    width = workload.rows.shape[1]
    peers = {name: peer for name, peer in peers.items() if width <= peer.most_features}
    prepared = {name: _prepare(peer, workload) for name, peer in {**ours, **peers}.items()}
    hopeless = max(HOPELESS_RATIO * min(prepared[name][1] for name in peers), HOPELESS_SECONDS)
    return take_turns(
        {
            name: job
            for name, (job, estimate) in prepared.items()
            if estimate < hopeless or name in ("mrknn", "scikit-learn")
        }
    )


def check_exact(workload: Workload) -> None:
    """Search for every query, and compare some of the answers with the reference's."""
    rows, labels, queries = workload
    found = MRKNNClassifier(K).fit(rows, labels).kneighbors(queries)
    sample = slice(None, None, len(queries) // CHECKED_QUERIES)
    for ours, expected in zip(found, reference.neighbors(rows, queries[sample], K), strict=True):
        np.testing.assert_array_equal(ours[sample], expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds arrays/")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--chart", type=Path, default=Path("speed.png"))
    parser.add_argument("--avx2", action="store_true", help="hold every contender to AVX2")
    options = parser.parse_args()
    if options.avx2 and not HELD_TO_AVX2:
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_SETTINGS)

    peers, report = load_peers(), Report()
    ours = {"mrknn": mrknn()}
    if not options.data:
        ours |= {name: mrknn(algorithm=name) for name in ("kd_tree", "brute")}
    each_target, mean_target = (2, 4) if options.data else (1.5, 3)
    machine = describe_machine("scikit-learn") + (", held to AVX2" if HELD_TO_AVX2 else "")
    print(machine)
    print("BLAS:", {lib["version"]: lib.get("architecture") for lib in threadpool_info()})
    columns = [*ours, *peers]
    report.table("Workload", "Rows x features, queries", *columns, "x fastest", "x scikit-learn")
    speedups = {}
    for name in options.only or (SUITE if options.data else GENERATED):
        workload = load(name, options.data) if options.data else generate(*GENERATED[name])
        check_exact(workload)
        times = race(workload, ours, peers)
        fastest = min(times[peer] for peer in peers if peer in times)
        speedups[name] = fastest / times["mrknn"], times["scikit-learn"] / times["mrknn"]
        cells = [figure(times[column]) if column in times else "" for column in columns]
        report.row([name, workload.shape, *cells, *map(figure, speedups[name])])
        report.at_least(f"{name}'s speed-up", speedups[name][0], each_target)
        best = min(times[method] for method in ours if method in times)
        report.at_most(f"{name}'s time over the best forced method's", times["mrknn"] / best, 1.25)
    over_peer, over_sklearn = map(geometric_mean, zip(*speedups.values(), strict=True))
    speedups["geometric mean"] = over_peer, over_sklearn
    report.row(
        ["Geometric mean", *[""] * (len(columns) + 1), figure(over_peer), figure(over_sklearn)]
    )
    report.at_least("The mean speed-up over the fastest peer", over_peer, mean_target)
    if options.data:
        report.at_least("The mean speed-up over scikit-learn", over_sklearn, 28)
    draw_chart(speedups, f"fit + predict, k={K}. {machine}", options.chart)
    report.finish()


if __name__ == "__main__":
    main()
