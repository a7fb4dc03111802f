"""Start a cluster, and become a command on its master. `run` calls this, and clears up."""

import os
import sys

from tests.clusters import hosts, running_cluster

hosts.make_master()
for worker in hosts.WORKERS:
    hosts.boot(worker)
running_cluster().start()
os.execvp(sys.argv[1], sys.argv[1:])
