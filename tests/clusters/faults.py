"""Faults for tests to plant in tasks, which import this module."""

import os
import socket
import time
from contextlib import suppress


def stall_once(marker):
    """Hang the first caller until its host is killed. The marker is a link to the host's name."""
    with suppress(FileExistsError):
        os.symlink(socket.gethostname(), marker)
        time.sleep(600)
        raise AssertionError("Nobody killed this host.")


def stalling_gap(left, right, marker):
    stall_once(marker)
    return float(abs(left - right).sum())
