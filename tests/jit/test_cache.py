"""Kernels are cached wherever mrknn runs, and no process runs code that is stale or not trusted."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from mrknn.jit import folders
from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
root_only = pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="needs other users")

# A kernel that compiles quickly, with its parts in a subfolder and in another package.
PROBE = {
    "probe/__init__.py": """
from mrknn.jit.compiling import kernel
from mrknn.probe.inner.tens import TENS
from mrknn.probe_units import UNITS

@kernel
def answer(number):
    return number + TENS + UNITS
""",
    "probe/inner/tens.py": "TENS = 10",
    "probe_units/__init__.py": "UNITS = 1",
}
SCRIPT = """
import os, pathlib
{before_import}
from mrknn.probe import answer
{before_call}
print(answer({number}), "loaded" if answer.stats.cache_hits else "compiled")
"""
UPGRADE = "pathlib.Path('mrknn/probe/inner/tens.py').write_text('TENS = 200')"
STRANGER = 54321
# Python may be installed where only root can read it, so a first call does all the importing.
BECOME_STRANGER = f"answer(0.0); answer.stats.cache_hits.clear(); os.seteuid({STRANGER})"


def start(site, number=0, before_import="", before_call="", **environment):
    script = SCRIPT.format(number=number, before_import=before_import, before_call=before_call)
    places = {"NUMBA_CACHE_DIR": "cache", "XDG_CACHE_HOME": str(site / "home"), "PYTHONPATH": ""}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", script],
        env=os.environ | places | environment,
        cwd=site,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(site, **options):
    return start(site, **options).communicate()[0].strip()


@pytest.fixture(scope="module")
def warm_site(tmp_path_factory):
    """A copy of mrknn, and a cache that two processes filled at once with different signatures."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "mrknn", site / "mrknn", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in PROBE.items():
        (site / "mrknn" / name).parent.mkdir(exist_ok=True)
        (site / "mrknn" / name).write_text(source)
    outputs = [process.communicate()[0] for process in [start(site), start(site, 0.0)]]
    assert outputs == ["11 compiled\n", "11.0 compiled\n"]
    return site


@pytest.fixture
def site(warm_site, tmp_path):
    return shutil.copytree(warm_site, tmp_path / "site")


def entries(site):
    return sorted((site / "cache" / "mrknn").iterdir())


def age(path, days):
    os.utime(path, (time.time() - days * 24 * 60 * 60,) * 2)


def test_a_later_process_loads_what_two_compiled_at_once(site):
    assert run(site, before_call="answer(0.0); assert answer.stats.cache_hits") == "11 loaded"
    assert len(entries(site)) == 2


def test_a_zipped_package_is_cached_too(site):
    archive = shutil.make_archive(site / "package", "zip", site, "mrknn")
    shutil.rmtree(site / "mrknn")
    assert run(site, PYTHONPATH=archive) == "11 loaded"


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [("probe/inner/tens.py", "TENS = 20", 21), ("probe_units/__init__.py", "UNITS = 2", 12)],
)
def test_a_change_in_a_subfolder_or_an_imported_package_recompiles(site, name, source, expected):
    (site / "mrknn" / name).write_text(source)
    assert run(site) == f"{expected} compiled"


def test_an_upgrade_under_a_running_process_leaves_no_stale_code(site):
    assert run(site, number=0.5j, before_call=UPGRADE) == "(11+0.5j) compiled"
    assert run(site, number=0.5j) == "(201+0.5j) compiled"


def test_code_imported_after_an_upgrade_does_not_load_the_old_kernels(site):
    assert run(site, before_import=f"import mrknn.jit.compiling; {UPGRADE}") == "201 compiled"


def test_a_damaged_or_misnamed_file_is_not_run(site):
    first, second = entries(site)
    content = first.read_bytes()
    first.write_bytes(content[:-100])
    second.write_bytes(content)
    assert run(site, before_call="answer(0.0)") == "11 compiled"


@root_only
def test_roots_cache_is_read_by_another_user(site):
    site.chmod(0o755)
    assert run(site, before_call=BECOME_STRANGER) == "11 loaded"


def test_a_read_only_cache_is_read(site):
    (site / "cache" / "mrknn").chmod(0o555)
    # As on a read-only file system, where even root may not write.
    deny = "os.access = lambda path, mode: mode != os.W_OK"
    assert run(site, before_call=deny) == "11 loaded"


def test_a_folder_that_others_can_write_to_is_not_read(site):
    (site / "cache" / "mrknn").chmod(0o1777)
    assert run(site) == "11 compiled"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The chosen cache folder, with one entry."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    folders.write_entry(folders.writable_folder(), "entry", b"code")
    assert list(folders.read_entries("entry")) == [b"code"]
    return tmp_path / "mrknn"


@pytest.mark.parametrize("name", [".", "entry"])
@pytest.mark.parametrize("mode", [0o775, 0o757])
def test_nothing_writable_by_a_group_or_by_all_is_read(folder, name, mode):
    (folder / name).chmod(mode)
    assert not list(folders.read_entries("entry"))


@root_only
@pytest.mark.parametrize("name", [".", "entry"])
def test_nothing_that_a_stranger_owns_is_read(folder, name):
    os.chown(folder / name, STRANGER, -1)
    assert not list(folders.read_entries("entry"))


def test_a_user_with_no_home(site):
    homeless = "import pwd; os.environ.pop('HOME', 0); pwd.getpwuid = {}.__getitem__"
    output = run(site, before_call=homeless, NUMBA_CACHE_DIR="", XDG_CACHE_HOME="")
    assert output in ("11 compiled", "11 loaded")
    assert not (site / "~").exists()


def test_a_full_disk_leaves_no_stray_file(site):
    before = entries(site)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(site, number=1j, before_call=limit) == "(11+1j) compiled"
    assert entries(site) == before


def test_without_the_jit_a_message_says_why(site):
    assert "RuntimeError: mrknn cannot run with NUMBA_DISABLE_JIT" in run(
        site, NUMBA_DISABLE_JIT="1"
    )


def test_only_other_versions_long_unused_entries_are_evicted(site):
    ours, folder = entries(site), site / "cache" / "mrknn"
    dead, live, foreign = (folder / name for name in (f"a-{0:032}", f"b-{0:032}", "notes.txt"))
    for path in dead, live, foreign, *ours:
        path.touch()
        age(path, 20 if path == live else 40)
    assert run(site, number=1j) == "(11+1j) compiled"
    assert not dead.exists()
    assert all(path.exists() for path in (live, foreign, *ours))


def test_use_keeps_an_entry_and_the_least_used_go_when_there_are_too_many(folder, monkeypatch):
    monkeypatch.setattr(folders, "MOST_BYTES", 25)
    names = [f"kernel-{number:032}" for number in range(4)]
    for days, name in enumerate(names):
        folders.write_entry(folder, name, bytes(10))
        age(folder / name, 2 + days)
    assert list(folders.read_entries(names[3]))
    folders.evict(folder, spared=())
    assert sorted(path.name for path in folder.glob("kernel-*")) == [names[0], names[3]]
