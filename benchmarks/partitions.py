"""The CPU time of a search over many partitions, against that of one index, on one thread."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import Report, describe_machine, figure
from benchmarks.workloads import generate, load, uniform
from mrknn import MRKNNClassifier
from mrknn.mapreduce.rounds import name_plan

PARTITIONS = 16, 64, 256
TARGET_PARTITIONS = 64
LIMITS = {
    "sfcrime_xy": 2,
    "covtype": 2,
    "uniform_3": 2,
    "airline": 3.5,
    "gaussian_128": 1.3,
    "glosses": 1.3,
}
TURNS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds arrays/")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", default=LIMITS)
    parser.add_argument("--partitions", nargs="+", type=int, default=PARTITIONS)
    options, report = parser.parse_args(), Report()
    print(describe_machine())
    titles = (f"{count} partitions" for count in options.partitions)
    report.table("Workload", "Rows x features, queries", "Plan", "One index (s)", *titles)
    for name in options.only:
        is_drawn = name == "uniform_3"
        workload = (
            generate(uniform, 4_000_000, 3, 400_000) if is_drawn else load(name, options.data)
        )
        rows, labels, queries = workload
        models = {
            count: MRKNNClassifier(10, n_partitions=count, n_jobs=1).fit(rows, labels)
            for count in (1, *options.partitions)
        }
        expected, times = models[1].predict(queries), {count: [] for count in models}
        for _ in range(TURNS):
            for count, model in models.items():
                start = time.process_time()
                found = model.predict(queries)
                times[count].append(time.process_time() - start)
                np.testing.assert_array_equal(found, expected)
        whole = min(times.pop(1))
        ratios = {count: min(taken) / whole for count, taken in times.items()}
        plan = name_plan(models[options.partitions[-1]]._model.source)
        report.row([name, workload.shape, plan, *map(figure, [whole, *ratios.values()])])
        report.at_most(f"{name}'s ratio", ratios.get(TARGET_PARTITIONS, 0), LIMITS[name])
    report.finish()


if __name__ == "__main__":
    main()
