"""Time mrknn against itself: at ten times the size, and against the CPU."""

import tracemalloc
from functools import partial

from benchmarks.multiplier import peak_products_per_second
from benchmarks.timing import Report, describe_machine, figure, take_turns
from benchmarks.workloads import Workload, gaussian, generate, table, uniform
from mrknn import MRKNNClassifier

MOST_GROWTH = 12


def _times(workload: Workload, n_jobs: int) -> list[float]:
    """Return the seconds of fit, then of predict."""
    rows, labels, queries = workload
    model = MRKNNClassifier(10, n_jobs=n_jobs).fit(rows, labels)
    model.predict(queries[:100])
    jobs = {"fit": partial(model.fit, rows, labels), "predict": partial(model.predict, queries)}
    return list(take_turns(jobs).values())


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
    report = Report()
    print(describe_machine())
    _growth(report)
    _peak_share(report)
    report.finish()


if __name__ == "__main__":
    main()
