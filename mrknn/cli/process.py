"""The command as a process of its own, which can take liberties that a library cannot."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any

from mrknn.cli import INTERRUPTED, execute
from mrknn.cli.arguments import parse_arguments

# Imports make many objects and no garbage. Looking for it less often saves a tenth of a second.
OBJECTS_PER_COLLECTION = 200_000


def launch() -> int:
    """Run the command that `sys.argv` holds, and return its exit status."""
    options = parse_arguments(sys.argv[1:])
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    # Unwind on `kill` as on Ctrl-C, so that no draft file or cluster job is left behind.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.unraisablehook = _report_unraisable
    # The first hook runs last.
    statuses: list[int] = []
    atexit.register(_leave_at_once, statuses)
    try:
        _import_without_extras()
        statuses.append(execute(options))
        return statuses[0]
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Whoever was reading has seen enough. Python would complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        # Collecting Numba's objects at exit would take another tenth.
        gc.freeze()


def _report_unraisable(report: Any) -> None:
    # Arrow prints a traceback for a bad row that it cannot decode, and then raises an error too.
    if not isinstance(report.exc_value, UnicodeDecodeError):
        sys.__unraisablehook__(report)


class _Hiding(set[str]):
    """An import finder under which some packages seem not to be installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self:
            raise ModuleNotFoundError(name)


def _import_without_extras() -> None:
    """Import Arrow and Numba, which would take 0.2 s to import packages that they do not use."""
    finder = _Hiding({"pandas", "scipy"})
    if not os.path.exists(".numba_config.yaml"):
        finder.add("yaml")
    sys.meta_path.insert(0, finder)
    import_module("pyarrow").array([])
    import_module("numba")
    sys.meta_path.remove(finder)


def _leave_at_once(statuses: list[int]) -> None:
    """After a success, skip the taking apart of every module."""
    if statuses == [0]:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
