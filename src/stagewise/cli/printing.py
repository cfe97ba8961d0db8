"""Showing users' text on a terminal."""

import sys
from collections.abc import Mapping, Sequence


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def echo(line: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def echo_table(title: str, headings: Sequence[str], rows: Mapping[str, Sequence[float]]) -> None:
    width = max(len(title), *(len(name) + 2 for name in rows))
    echo(title.ljust(width) + "".join(f" {heading:>11}" for heading in headings))
    for name, figures in rows.items():
        echo(f"  {name}".ljust(width) + "".join(f" {figure:>11.5g}" for figure in figures))
