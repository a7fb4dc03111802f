"""The `mrknn` command. A command's module is imported when it runs, so `--help` answers at once."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from mrknn.cli.arguments import parse_arguments


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parse_arguments(arguments)
    # Unwind on `kill` as on Ctrl-C, so that no draft file or cluster job is left behind.
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        import_module(f"mrknn.cli.{options.command}").run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("mrknn: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Whoever was reading has seen enough. Python would complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError, ImportError, MemoryError) as error:
        print(f"mrknn: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
