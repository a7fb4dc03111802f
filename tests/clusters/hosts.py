"""Hosts made of namespaces, each with its own name, address and temporary folders.

The master is the namespace that `run` made, and the tests run on it. A bridge joins it to the
workers, and no route leads anywhere else. Workers see the code, the cluster's configuration, the
kernel cache and one shared folder, but nothing else in the master's temporary folders or in each
other's. Process ids are common to all, so that a test can watch a task.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

MASTER = "master"
WORKERS = ("worker1", "worker2")
# These addresses are reserved for examples, so they are no real machine's.
ADDRESSES = {name: f"192.0.2.{number}" for number, name in enumerate([MASTER, *WORKERS], 1)}
START_SECONDS = 600
# With these, a host that has gone is found to be unreachable in a second and not in a minute.
QUICK_ARP = "ip ntable change name arp_cache dev eth0 base_reachable 500 delay_probe 0 retrans 200"
QUIET = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)


def home():
    """Return the folder of the cluster's configuration and logs."""
    return Path(os.environ["MRKNN_TEST_HOME"], "common")


def shared_folder():
    """Return the one folder for data that every host sees."""
    return home() / "shared"


def _holder(host):
    """Return the id of the process that holds a worker's namespaces."""
    return (home() / f"{host}.pid").read_text()


def on(host, *command):
    """Return a command that runs on a host."""
    enter = [] if host == MASTER else ["nsenter", "-t", _holder(host), "--net", "--mount", "--uts"]
    return [*enter, *map(str, command)]


def _run(host, *command):
    subprocess.run(on(host, *command), check=True)


def _configure_network(host):
    script = f"""
        ip link set lo up
        ip address add {ADDRESSES[host]}/24 dev eth0
        ip link set eth0 up
        {QUICK_ARP}
        echo {host} >/proc/sys/kernel/hostname
    """
    _run(host, "sh", "-ec", script)


def make_master():
    """Give this namespace a bridge, and names for the hosts that need no name server."""
    if os.getppid() != 1 or any(link.isup for link in psutil.net_if_stats().values()):
        sys.exit("This cluster has no security, so it must be started by tests/clusters/run.")
    shared_folder().mkdir(parents=True)
    (home() / "logs").mkdir()
    names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
    files = {"hosts": f"127.0.0.1 localhost\n{names}", "nsswitch.conf": "hosts: files\n"}
    for name, text in files.items():
        (home() / name).write_text(text)
        _run(MASTER, "mount", "--bind", home() / name, f"/etc/{name}")
    # A bridge would otherwise take a port's hardware address, and change it when that host goes.
    _run(MASTER, "ip", "link", "add", "eth0", "address", "02:00:00:00:00:01", "type", "bridge")
    _configure_network(MASTER)


def _common_folders():
    """Return the folders that a worker must see, even if they lie in a temporary one."""
    named = [os.environ.get(name) for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")]
    folders = [home(), Path(__file__).parents[2], sys.prefix, sys.base_prefix, *filter(None, named)]
    return sorted({Path(folder) for folder in folders if os.path.isdir(folder)})


def boot(host):
    """Make a worker with empty temporary folders, and plug it in."""
    holder = psutil.Popen(["unshare", "--net", "--mount", "--uts", "sleep", "infinity"], **QUIET)
    while holder.name() != "sleep":
        assert holder.poll() is None, f"{host}'s namespaces could not be made."
        time.sleep(0.01)
    (home() / f"{host}.pid").write_text(str(holder.pid))
    _run(MASTER, "ip", "link", "add", host, "type", "veth", "peer", "eth0", "netns", holder.pid)
    _run(MASTER, "ip", "link", "set", host, "master", "eth0", "up")
    _configure_network(host)
    # The disks lie in /tmp, so that is covered last.
    temporary = {Path(name) for name in ("/var/tmp", "/dev/shm", tempfile.gettempdir())}
    tmp = Path("/tmp")
    for folder in [*(path for path in temporary if not path.is_relative_to(tmp)), tmp]:
        disk = Path(tempfile.mkdtemp(prefix=f"{host}-", dir=home().parent))
        for common in filter(lambda path: path.is_relative_to(folder), _common_folders()):
            (inside := disk / common.relative_to(folder)).mkdir(parents=True, exist_ok=True)
            _run(host, "mount", "--bind", common, inside)
        _run(host, "mount", "--rbind", disk, folder)
    _run(host, "mkdir", "-p", tempfile.gettempdir())


def processes(host):
    """Return the live processes of a worker."""
    network, found = os.readlink(f"/proc/{_holder(host)}/ns/net"), []
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.readlink(f"/proc/{process.pid}/ns/net") == network:
                found.append(process)
    return found


def kill(host):
    """End a worker's processes without warning, and unplug it. Its files are lost with it."""
    holder = psutil.Process(int(_holder(host)))
    # All are stopped first, so that none lives to report the death of another.
    for action in psutil.Process.suspend, psutil.Process.suspend, psutil.Process.kill:
        for process in processes(host):
            with suppress(psutil.NoSuchProcess):
                if process != holder:
                    action(process)
    # The kernel closes their connections, which spares the other hosts a long time-out.
    while subprocess.check_output(on(host, "ss", "-Ht", "state", "established")):
        time.sleep(0.02)
    _run(MASTER, "ip", "link", "delete", host)
    holder.kill()


class Daemon(NamedTuple):
    """A daemon that is starting, and what it logs once it is ready."""

    process: subprocess.Popen
    log: Path
    sign: str

    @classmethod
    def start(cls, host, name, command, sign, variables):
        log = home() / "logs" / f"{host}-{name}.log"
        with log.open("w") as output:
            streams = QUIET | {"stdout": output, "stderr": output}
            process = subprocess.Popen(
                on(host, *command), env=os.environ | variables, start_new_session=True, **streams
            )
        return cls(process, log, sign)

    def await_ready(self):
        deadline = time.monotonic() + START_SECONDS
        while self.sign not in (said := self.log.read_text()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{said[-3000:]}\n{self.log.stem} did not start. Its log ends as above.")
            time.sleep(0.1)


def await_ready(daemons):
    for daemon in daemons:
        daemon.await_ready()
