"""The `mrknn` command. A command's module is imported when it runs, so `--help` answers at once."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from typing import Any

from mrknn.cli.arguments import parse_arguments
from mrknn.tables.errors import TableError

INTERRUPTED = 130


def main(arguments: Sequence[str]) -> int:
    """Run the command inside another program, and return its exit status."""
    return execute(parse_arguments(arguments))


def _gather(kind: Any, options: Namespace) -> Any:
    """Return a dataclass, or one of dataclasses, of the options that its fields name."""
    values = (
        _gather(field.type, options) if is_dataclass(field.type) else getattr(options, field.name)
        for field in fields(kind)
    )
    return kind(*values)


def _run(options: Namespace) -> None:
    run = import_module(f"mrknn.cli.{options.command}").run
    gather = partial(_gather, run.__annotations__["settings"])
    try:
        run(gather(options))
    except TableError as error:
        from mrknn.cli.refusal import explain

        raise explain(error, options.arguments, gather) from None


def execute(options: Namespace) -> int:
    """Run a parsed command. What goes wrong becomes a message and a status."""
    try:
        _run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("mrknn: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        raise
    except (ValueError, OSError, RuntimeError, ImportError, MemoryError) as error:
        print(f"mrknn: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
