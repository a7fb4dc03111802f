"""`python -m mrknn` is the `mrknn` command."""

from mrknn.cli.process import launch

raise SystemExit(launch())
