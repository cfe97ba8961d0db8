"""The `stagewise` command."""

import sys
from collections.abc import Sequence

import typer

from stagewise.cli.commands import app
from stagewise.cli.printing import printable

# Typer does not export the class that all its usage errors share.
UsageError: type[Exception] = typer.BadParameter.__mro__[1]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status. A user's error is one line, not a traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(list(arguments) or ["--help"], "stagewise", standalone_mode=False) or 0
    except UsageError as error:
        return _fail(error.format_message(), status=2)  # type: ignore[attr-defined]
    except (ValueError, OSError) as error:
        return _fail(str(error), status=1)


def _fail(message: str, status: int) -> int:
    print("error:", printable(" ".join(message.splitlines())), file=sys.stderr)
    return status
