"""Real clusters of a master and two worker hosts, all on this machine. Start at `run`.

| Module | Its job |
|---|---|
| `hosts` | Namespaces that stand for machines, and daemons on them |
| `hadoop`, `spark` | Each cluster's configuration and daemons |
"""

import os
from importlib import import_module

KIND = os.environ.get("MRKNN_TEST_CLUSTER")


def running_cluster():
    """Return the module of the cluster that `run` was asked for."""
    return import_module(f"{__name__}.{KIND}")
