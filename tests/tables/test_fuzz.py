"""Damaged files are read or refused, in little memory, and never end in a traceback."""

import os
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from mrknn.tables.errors import TableError
from mrknn.tables.read.dialect import Dialect
from mrknn.tables.read.files import find_files
from mrknn.tables.schema.choices import Choices
from mrknn.tables.schema.layout import find_layout
from mrknn.tables.schema.queries import Known, Queries
from mrknn.tables.schema.survey import survey_file

N_TRIALS = int(os.environ.get("MRKNN_FUZZ_TRIALS", 100))
ARFF = (
    "@relation t\n@attribute x real [0, 9]\n@attribute 'a b' {u, 'v w'}\n@attribute y {a,b}\n"
    "@outputs y\n@data\n"
)
SAMPLES = {
    "csv": 'id,x,when,v,y\n1,0.5,2024-01-01,"[1, 2]",a\n5,,2024-01-02T10:00,"[3, 4]","b\nc"\n',
    "excel.csv": "sep=;\nx;z;y;\n0,5;u;a\n9;v;b\n",
    "tab": "x\tz\ty\nc\td\td\n\tmeta\tclass\n0.5\tu\ta\n9\tv\tb\n",
    "txt": '0.5   1  "a b"\n9    10  b\n 3    4  b\n',
    "arff": ARFF + "0.5,'v w',a % remark\n?,u,b\n{0 3, 1 'v w'}\n",
    "dat": ARFF + "0.5, u, a\n<null>, u, b\n",
    "libsvm": "+1 1:0.5 3:1e2 # remark\n-1 qid:2 2:9\n1\n",
    "jsonl": '{"id": 1, "x": 0.5, "v": [1, 2], "y": "a"}\n{"id": 4, "v": [3, 4], "y": "b"}\n',
}
PIECES = [*"\n\r\t ,;:'\"\\{}[]%#@?-.0é²\0\ufeff", "", "99999999999999999999", "1e999", "null"]


def damaged(text, draw):
    content = text.encode()
    for _ in range(draw.randint(1, 3)):
        start, other = (draw.randrange(len(content) + 1) for _ in range(2))
        pieces = [draw.choice(PIECES).encode(), content[other : other + 12], draw.randbytes(1)]
        stop = start + draw.choice([0, 0, 1, 1, 4, 30, 999])
        content = content[:start] + draw.choices(pieces, [9, 4, 1])[0] + content[stop:]
    return content


def read(train, test):
    """Read both files as `mrknn predict` does."""
    files = find_files([str(train)])
    layout = find_layout(files, Dialect(), Choices())
    survey = survey_file(layout, False, files[0])
    survey.check()
    Queries(find_files([str(test)]), layout).match(Known(survey.labels, survey.texts))


@pytest.mark.parametrize("suffix", SAMPLES)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_damaged_files(tmp_path, suffix):
    clean, broken = tmp_path / f"clean.{suffix}", tmp_path / f"broken.{suffix}"
    clean.write_text(SAMPLES[suffix])
    read(clean, clean)
    draw, n_read = random.Random(0), 0
    for trial in range(N_TRIALS):
        broken.write_bytes(content := damaged(SAMPLES[suffix], draw))
        try:
            with suppress(TableError):
                read(*[(broken, broken), (clean, broken)][trial % 2])
                n_read += 1
        except Exception as error:
            error.add_note(f"The file held {content!r}")
            raise
    assert 0 < n_read < N_TRIALS


# Each file's start, what follows it many times, how many times, and the cause that is named.
PAST_LIMITS = {
    "long.csv": ("a,b\n1,", "x", 10**7, "row of over 2 MB"),
    "long.txt": ("1  a\n2  b\n3  ", "x", 10**7, "row of over 2 MB"),
    "long.arff": (ARFF, "'", 10**7, "row of over 2 MB"),
    "long.libsvm": ("1", " 1:1", 10**7, "row of over 2 MB"),
    "wide.csv": ("", "1,", 10**7, "over 100,000 columns"),
    "wide.arff": ("@relation t\n", "@attribute x real\n", 200_000, "over 100,000 columns"),
    "wide.libsvm": ("1 1:1\n", "2 99999999:1\n", 10**5, "at most 20,000"),
    "deep.jsonl": ('{"y": 1}\n{"x": ', "[", 10**6, "nested"),
    "keys.jsonl": ("", '{{"key {}": 1}}\n', 50_000, "different keys"),
}
MOST_BYTES = 500 * 2**20
MEASURE = """
import re, sys
from mrknn.cli import main
statuses = {main(["tune", path]) for path in sys.argv[1:]}
print(*statuses, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_files_past_a_limit_are_refused_in_little_memory(tmp_path):
    for name, (start, piece, count, _) in PAST_LIMITS.items():
        rest = "".join(map(piece.format, range(count))) if "{}" in piece else piece * count
        (tmp_path / name).write_text(start + rest)
    command = [sys.executable, "-c", MEASURE, *(tmp_path / name for name in PAST_LIMITS)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    status, kilobytes = map(int, done.stdout.split())
    assert status == 1
    assert kilobytes * 1024 < MOST_BYTES
    for (*_, cause), message in zip(PAST_LIMITS.values(), done.stderr.splitlines(), strict=True):
        assert cause in message
