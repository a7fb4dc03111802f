"""The script that starts each task: `launcher.py --mapper ... JOB VERSION`.

It is copied to the nodes alone, and must be able to report that they lack the driver's mrknn. So
until that is known it uses only the standard library, in syntax that Python 3.6 reads.
"""

import base64
import os
import pickle
import socket
import sys
from typing import Any


def load_job(name: str, version: str) -> Any:
    """Return a job's class, or raise ImportError if this is not the driver's mrknn."""
    import mrknn

    if mrknn.__version__ != version:
        raise ImportError("it has mrknn " + mrknn.__version__)
    from mrknn.backends.hadoop import jobs

    return getattr(jobs, name)


def main() -> None:
    """Run the task that the arguments name."""
    *arguments, name, version = sys.argv[1:]
    # Without Kerberos a task runs as the node's user, who may not read the submitter's files.
    submitter = os.environ.get("mapreduce_job_user_name")  # noqa: SIM112
    if submitter:
        os.environ.setdefault("HADOOP_USER_NAME", submitter)
        # The task's own `hadoop` commands count against its memory.
        os.environ["HADOOP_CLIENT_OPTS"] = os.environ.get("HADOOP_CLIENT_OPTS", "") + " -Xmx128m"
    # Whatever a metric or a library prints must stay out of the task's records.
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        try:
            job_class = load_job(name, version)
        except (ImportError, SyntaxError) as error:
            message = (
                f"The tasks need mrknn {version}, but {sys.executable} on {socket.gethostname()} "
                f"cannot run it: {error}. Install mrknn=={version} on every node, or give "
                "MRJobBackend another python_bin or a packed environment."
            )
            output.write(b"failure\t" + base64.b64encode(pickle.dumps((message,))) + b"\n")
        else:
            job_class(arguments).sandbox(sys.stdin.buffer, output, sys.stderr.buffer).execute()
        # Hadoop fails a task that leaves its input unread.
        for _ in sys.stdin.buffer:
            pass


if __name__ == "__main__":
    main()
