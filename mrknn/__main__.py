"""`python -m mrknn` is the `mrknn` command."""

from mrknn.cli import main

raise SystemExit(main())
