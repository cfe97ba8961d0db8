"""The `stagewise` command."""

import atexit
import gc
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from stagewise.cli.commands import app
from stagewise.cli.printing import printable
from stagewise.cli.startup import rare_collections

# Typer does not export the class that all its usage errors share.
UsageError: type[Exception] = typer.BadParameter.__mro__[1]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status. A user's error is one line, not a traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes 0.2 s
    try:
        with _unwinding_on_signals(), _plain_warnings(), rare_collections():
            return app(list(arguments) or ["--help"], "stagewise", standalone_mode=False) or 0
    except UsageError as error:
        _complain("error:", error.format_message())  # type: ignore[attr-defined]
        return 2
    except (ValueError, OSError) as error:
        _complain("error:", str(error))
        return 1


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let a signal end a command as an exception does, so that it removes its files."""
    received = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        raise SystemExit

    signals = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    handlers = {number: signal.getsignal(number) for number in signals}
    for number, handler in handlers.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:  # DuckDB and Arrow put errors of their own in place of the handler's
            raise SystemExit(128 + received[0])


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print each warning as one line, and only once though batches or folds repeat it."""
    shown = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        quoted = re.findall("'.*?'", str(message))
        key = *quoted[:1], re.sub(r"'.*?'|[\d\W]", "", str(message))  # its column and its words
        if key not in shown:
            shown.add(key)
            _complain("warning:", str(message))

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def _complain(label: str, message: str) -> None:
    print(label, printable(" ".join(message.splitlines())), file=sys.stderr)
