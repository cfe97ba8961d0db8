"""Showing users' text on a terminal."""

import sys


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(line: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)
