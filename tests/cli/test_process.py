"""The command as a process: what it imports, and how it ends."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cli.tables import write, write_customers
from tests.conftest import ROOT

PREDICT = "predict", "train.csv", "--test", "test.csv"


def start(*arguments, python_options=(), stdout=subprocess.PIPE, pass_fds=(), **environment):
    return subprocess.Popen(
        [sys.executable, *python_options, "-m", "mrknn", *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        stdout=stdout,
        pass_fds=pass_fds,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["predict", "--help"], {"numpy"}),
        (PREDICT, {"sklearn", "pandas.core", "yaml.loader"}),
        (["tune", "train.csv"], {"sklearn", "pandas.core"}),
    ],
)
def test_slow_imports_are_avoided(mrknn, arguments, unwanted):
    write_customers()
    process = start(*arguments, python_options=["-X", "importtime"])
    imported = process.communicate()[1].split()
    assert process.returncode == 0
    assert "mrknn.cli" in imported
    assert unwanted.isdisjoint(imported)


def test_an_ascii_locale(mrknn):
    write("train.csv", "x,y\n0.5,猫\n9,é\n")
    write("test.csv", "x\n1\n")
    process = start(*PREDICT, "-k1", "-o-", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert process.communicate()[0].split() == ["{", '"0":', '"猫"', "}"]


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/{}", "link.csv"])
def test_output_to_a_file_that_the_shell_appends_to(mrknn, name):
    write("train.csv", "x,y\n0.5,a\n9,b\n")
    write("test.csv", "x,y\n1,a\n")
    mrknn.succeeds(*PREDICT, "-k1", "-o", "once.csv")
    write("all.csv", "earlier\n")
    os.symlink("/dev/stdout", "link.csv")
    with open("all.csv", "a") as file:
        options = "-k1", "-q", "--format", "csv", "-o", name.format(file.fileno())
        stdout = subprocess.PIPE if "{}" in name else file
        process = start(*PREDICT, *options, stdout=stdout, pass_fds=[file.fileno()])
        process.communicate()
    assert Path("all.csv").read_text() == "earlier\n" + Path("once.csv").read_text()


def test_a_reader_that_leaves_early(mrknn):
    write_customers()
    with start(*PREDICT, "-q", "-o", "-") as process:
        process.stdout.close()
        assert not process.stderr.read()


@pytest.mark.parametrize("fault", [b"x,a\n", b"1,\xe9,a\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_fault_found_while_reading_ahead_is_one_line(mrknn, fault, encoding):
    write("test.csv", b"0.5,a\n" * 400_000 + fault + b"0.5,b\n" * 4_000_000)
    write("train.csv", "0.5,a\n1.5,b\n")
    process = start(*PREDICT, "--encoding", encoding)
    assert len(process.communicate(timeout=60)[1].splitlines()) == 1
    assert process.returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_file(mrknn, number):
    write("train.csv", "0.5,a\n1.5,b\n" * 2_000_000)
    write("test.csv", "1\n")
    process = start(*PREDICT, "--memory", "1M")
    while process.poll() is None and not any(Path().glob(".mrknn-*")):
        time.sleep(0.01)
    time.sleep(0.05)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert sorted(os.listdir()) == ["test.csv", "train.csv"]
