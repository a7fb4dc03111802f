"""A call answers at any point in a process's life: its first moments, a fork, and its end."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")

PRELUDE = """
import atexit, os, signal, sys, threading, time
import numpy as np
from numba.core.codegen import JITCodeLibrary
from mrknn import MRKNNClassifier

rows, labels = np.random.default_rng(0).random((20_000, 3)), np.arange(20_000) % 7

def answer():
    found = MRKNNClassifier(1, n_jobs=2).fit(rows, labels).predict(rows)
    print(np.array_equal(found, labels), flush=True)

def while_loading(action):
    finalize = JITCodeLibrary._finalize_specific

    def act(library):
        JITCodeLibrary._finalize_specific = finalize
        action()
        finalize(library)

    JITCodeLibrary._finalize_specific = act
"""


def output_of(script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_an_unjoined_thread_and_an_exit_hook_are_answered():
    script = """
atexit.register(answer)
threading.Thread(target=lambda: (threading.main_thread().join(), answer())).start()
"""
    assert output_of(script) == ["True", "True"]


@posix_only
def test_a_child_forked_while_another_thread_loads_kernels_is_answered():
    script = """
loading = threading.Event()
while_loading(lambda: (loading.set(), time.sleep(0.2)))
threading.Thread(target=answer).start()
loading.wait()
if not os.fork():
    signal.alarm(60)
    answer()
    os._exit(0)
os.wait()
"""
    assert "".join(output_of(script)) == "TrueTrue"


@posix_only
def test_ctrl_c_waits_until_a_kernel_is_loaded():
    script = """
while_loading(lambda: (signal.raise_signal(signal.SIGINT), print("undisturbed")))
try:
    answer()
except KeyboardInterrupt:
    print("interrupted")
answer()
"""
    assert output_of(script) == ["undisturbed", "interrupted", "True"]


@posix_only
def test_a_retry_answers_after_ctrl_c_at_random_moments_of_a_first_call():
    script = """
from benchmarks.interrupts import GOOD, try_interrupts
print(try_interrupts(8, (20_000, 3), cold=False)[GOOD])
"""
    assert output_of(script) == ["8"]
