"""`fit` and `predict` as MapReduce jobs, whose tasks read and write the tables where they lie.

| Module | Its job |
|---|---|
| `commands` | The two commands, from their settings to their summaries. Start here |
| `site` | The runner, and the files that are placed there |
| `surveying` | The first job: counts, statistics and a sample |
| `storing` | The jobs that leave a stored model |
| `searching` | The jobs that answer the test rows, replicated or routed |
| `parts` | The file that each task writes, and how they become the output |
"""

from mrknn.cli.settings import Settings

RUNNERS = ("hadoop", "local", "inline")


def is_wanted(settings: Settings) -> bool:
    """Return whether the settings name a runner on which these jobs can run."""
    return (settings.runner or settings.backend) in RUNNERS
