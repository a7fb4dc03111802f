"""Time mrknn against itself: on one core and two, at ten times the size, and against the CPU."""

import argparse
import math
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.multiplier import peak_products_per_second
from benchmarks.timing import Report, describe_machine, figure, seconds_of, take_turns
from benchmarks.workloads import (
    GENERATED,
    SUITE,
    Workload,
    gaussian,
    generate,
    load,
    table,
    uniform,
)
from mrknn import MRKNNClassifier

# A workload is large if it has this many training values.
LARGE_VALUES = 1_500_000
# Larger than any of the suite, so that the fixed costs of a call no longer count.
LARGER: dict[str, tuple[Any, ...]] = {
    "uniform_3": (uniform, 10_000_000, 3, 500_000),
    "table_20": (table, 5_000_000, 20, 5000),
}
MOST_GROWTH = 12
REPEAT_SECONDS = 1.5


def _times(workload: Workload, *n_jobs: int) -> list[float]:
    """Return the seconds of fit, then of predict, for each number of threads."""
    rows, labels, queries = workload
    jobs = {}
    for count in n_jobs:
        model = MRKNNClassifier(10, n_jobs=count).fit(rows, labels)
        model.predict(queries[:100])
        jobs[f"fit {count}"] = partial(model.fit, rows, labels)
        jobs[f"predict {count}"] = partial(model.predict, queries)
    return list(take_turns(jobs).values())


def _repeat(job: Callable[[], Any], seconds: float) -> float:
    """Run a job over and over, and return its median time."""
    times = [seconds_of(job)]
    while sum(times) < seconds:
        times.append(seconds_of(job))
    return median(times)


def _ceilings(workload: Workload) -> Iterator[float]:
    """Yield what a second core gains in fit, then predict, when it runs a process of its own."""
    rows, labels, queries = workload
    model = MRKNNClassifier(10, n_jobs=1)
    for job in partial(model.fit, rows, labels), partial(model.predict, queries):
        alone = _repeat(job, REPEAT_SECONDS)
        rival = get_context("fork").Process(target=_repeat, args=(job, math.inf), daemon=True)
        rival.start()
        yield 2 * alone / _repeat(job, REPEAT_SECONDS)
        rival.kill()
        rival.join()


def _cores(report: Report, data: Path | None) -> None:
    report.table("Workload", "`fit`", "Its ceiling", "`predict`", "Its ceiling")
    drawn = LARGER if data else GENERATED | LARGER
    for name in *(SUITE if data else ()), *drawn:
        workload = load(name, data) if data and name in SUITE else generate(*drawn[name])
        if workload.rows.size >= LARGE_VALUES:
            fit_1, predict_1, fit_2, predict_2 = _times(workload, 1, 2)
            gains = fit_1 / fit_2, predict_1 / predict_2
            pairs = zip(gains, _ceilings(workload), strict=True)
            report.row([name, *(figure(gain) for pair in pairs for gain in pair)])
            for step, gain in zip(("fit", "predict"), gains, strict=True):
                report.at_least(f"The gain from a second core in {name}'s {step}", gain, 1.8)


def _cost(workload: Workload) -> list[float]:
    """Return the seconds of fit + predict, and their peak of allocated bytes."""
    seconds = sum(_times(workload, -1))
    tracemalloc.start()
    MRKNNClassifier(10).fit(*workload[:2]).predict(workload.queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [seconds, peak]


def _growth(report: Report) -> None:
    report.table("From", "Ten times the", "Time", "Memory")
    for draw, shape in (uniform, (300_000, 3, 30_000)), (table, (60_000, 36, 5000)):
        base = generate(draw, *shape)
        costs = _cost(base)
        for axis, name in enumerate(["rows", "features", "queries"]):
            # Three uniform features and thirty are different kinds of job, not sizes of one.
            if (draw, name) == (uniform, "features"):
                continue
            larger = generate(draw, *(n * (10 if at == axis else 1) for at, n in enumerate(shape)))
            ratios = [large / small for large, small in zip(_cost(larger), costs, strict=True)]
            report.row([f"{draw.__name__}, {base.shape}", name, *map(figure, ratios)])
            report.at_most(f"The growth with {draw.__name__}'s {name}", max(ratios), MOST_GROWTH)


def _peak_share(report: Report) -> None:
    peak = peak_products_per_second()
    print(f"\nOne core multiplies {figure(peak / 1e9)} billion pairs of bytes a second at most.")
    report.table("Gaussian rows x features, queries", "`predict` on one core, as a share of that")
    for n_features in 32, 128, 512:
        workload = generate(gaussian, 100_000, n_features, 4000)
        rate = workload.rows.size * len(workload.queries) / _times(workload, 1)[1]
        report.row([workload.shape, f"{rate / peak:.0%}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds arrays/")
    data, report = parser.parse_args().data, Report()
    print(describe_machine())
    _cores(report, data)
    _growth(report)
    _peak_share(report)
    report.finish()


if __name__ == "__main__":
    main()
