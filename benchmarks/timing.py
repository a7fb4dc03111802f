"""Time contenders in turns, and report figures against their targets."""

import argparse
import gc
import math
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import llvmlite.binding
from joblib import cpu_count

from benchmarks import HELD_TO_AVX2

# Long enough for a peer's idle OpenMP and BLAS threads to stop spinning.
PAUSE_SECONDS = 0.15
MOST_TURNS = 7
# A contender takes no further turn once it has used this long.
TURN_BUDGET_SECONDS = 3
AVX2_SETTINGS = {
    "MRKNN_BENCHMARK_AVX2": "1",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse the command line, with `--avx2` added. Given that, start the program again."""
    parser.add_argument("--avx2", action="store_true", help="hold every contender to AVX2")
    options = parser.parse_args()
    if options.avx2 and not HELD_TO_AVX2:
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_SETTINGS)
    return options


def seconds_of(run: Callable[[], Any]) -> float:
    """Time one call."""
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def take_turns(
    contenders: Mapping[str, Callable[[], Any]], most_turns: int = MOST_TURNS
) -> dict[str, float]:
    """Return each contender's best time. They must have been warmed up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(most_turns):
        for name, run in contenders.items():
            if sum(times[name]) < TURN_BUDGET_SECONDS:
                gc.collect()
                time.sleep(PAUSE_SECONDS)
                times[name].append(seconds_of(run))
    return {name: min(taken) for name, taken in times.items()}


def figure(value: float) -> str:
    """Format a positive number to three significant digits, without an exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def describe_machine(*packages: str) -> str:
    """Name the hardware and software that a run used."""
    versions = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", *packages))
    cpu = llvmlite.binding.get_host_cpu_name() + ", held to AVX2" * HELD_TO_AVX2
    return f"{cpu_count()} cores ({cpu}), Python {platform.python_version()}, {versions}"


class Report:
    """Prints Markdown tables row by row, and keeps count of the targets missed."""

    def __init__(self) -> None:
        self.misses: list[str] = []

    def table(self, *headings: str) -> None:
        """Start a table."""
        print()
        self.row(headings)
        self.row(["---"] * len(headings))

    def row(self, cells: Sequence[object]) -> None:
        """Print one row."""
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def at_least(self, name: str, value: float, target: float) -> None:
        """Check a figure that should be high."""
        if value < target:
            self.misses.append(f"{name} is {value:.3g}, below its target of {target:.3g}")

    def at_most(self, name: str, value: float, target: float) -> None:
        """Check a figure that should be low."""
        if value > target:
            self.misses.append(f"{name} is {value:.3g}, above its limit of {target:.3g}")

    def finish(self) -> None:
        """Exit, with a failure if any target was missed."""
        lines = [f"MISSED: {miss}" for miss in self.misses] or ["Every target is met."]
        print("", *lines, sep="\n")
        raise SystemExit(bool(self.misses))
