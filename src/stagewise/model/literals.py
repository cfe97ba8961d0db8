"""What a text or a float may stand for, so that equal values match whatever their types."""

import datetime
import hashlib
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np

from stagewise.model.zone import SECOND

Kind = Literal["number", "category", "boolean", "datetime", "duration", "ordinal"]
Category = str | int | float
AMBIGUOUS = -2  # in place of a code, when several categories have one meaning

ISO = "iso"
# As `strptime` takes them. Two-digit years are absent, because their century would be a guess.
DATE_FORMATS = (
    ISO,
    "%Y-%m",
    *(mark.join(parts) for mark in "/-." for parts in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"))),
    *(mark.join(("%m", "%d", "%Y")) for mark in "/-."),
    *("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y", "%d %B %Y", "%B %d, %Y"),
)

_BOOLEANS = {"false": 0, "true": 1}
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?|inf|infinity)", re.ASCII)
_TIME = re.compile(
    r"((?P<date>\d{4}-\d\d(-\d\d([t ]\d\d(:\d\d){0,2})?)?)|(?P<clock>\d\d(:\d\d){1,2})"
    r"|(?P<seconds>-?\d+) seconds)"
    r"(\.(?P<fraction>\d{1,9})| \+ (?P<nanoseconds>\d+) ns)?"
    r" ?(?P<offset>z|utc|[+-]\d\d(:?\d\d)?)?",
    re.ASCII,
)


class TypedValue(NamedTuple):
    kind: Kind | None  # None if the value is missing
    content: Any  # text, a number or nanoseconds
    offset: int | None = None  # seconds ahead of UTC, for a time with a zone, which is then in UTC


def read_text(text: str) -> TypedValue:
    """A number, a boolean or an ISO 8601 time, if the text is one."""
    word = text.strip().lower()
    if word in ("nan", "nat"):
        return TypedValue(None, None)
    if word in _BOOLEANS:
        return TypedValue("boolean", _BOOLEANS[word])
    if _NUMBER.fullmatch(word):
        return TypedValue("number", exact_number(Decimal(word)))
    if parts := _TIME.fullmatch(word):
        with suppress(ValueError):  # such as a 13th month
            return _read_time(parts)
    return TypedValue("category", text)


def _read_time(parts: re.Match[str]) -> TypedValue:
    fraction = int(parts["nanoseconds"] or (parts["fraction"] or "").ljust(9, "0"))
    if not parts["date"]:
        clock = f"1970-01-01T{parts['clock']}"
        seconds = int(parts["seconds"] or np.datetime64(clock, "s").astype(np.int64))
        return TypedValue("duration", seconds * SECOND + fraction)
    seconds, offset = int(np.datetime64(parts["date"].upper(), "s").astype(np.int64)), None
    if parts["offset"]:
        suffix = "Z" if parts["offset"].isalpha() else parts["offset"]
        ahead = datetime.time.fromisoformat(f"00:00{suffix}").utcoffset()
        offset = int(ahead.total_seconds()) if ahead else 0
    return TypedValue("datetime", (seconds - (offset or 0)) * SECOND + fraction, offset)


def exact_number(value: Any) -> int | float:
    if abs(value) >= 2**1024 if type(value) is int else math.isinf(value):
        return math.inf if value > 0 else -math.inf
    whole = int(value)
    return whole if whole == value else float(value)


def as_float32(number: int | float) -> int | float:
    """Whole numbers are never rounded: neighbouring ids would match."""
    return float(np.float32(number)) if type(number) is float else number


def meanings_of(categories: Sequence[Category]) -> dict[str, dict[Any, int]]:
    """For each kind of value that some category stands for, the code of each such value.

    "instant" has the times with a zone, and "float32" the numbers that may have been rounded.
    """
    meanings: dict[str, dict[Any, int]] = {}

    def add(kind: str, content: Any, code: int) -> None:
        if meanings.setdefault(kind, {}).setdefault(content, code) != code:
            meanings[kind][content] = AMBIGUOUS

    for code, category in enumerate(categories):
        value = read_text(category) if isinstance(category, str) else TypedValue("number", category)
        kind, content, offset = value
        if kind in ("number", "boolean"):
            add("number", content, code)
            rounded = as_float32(content)
            add("float32" if rounded == content else "number", rounded, code)
        elif kind in ("datetime", "duration"):
            add(kind, content + (offset or 0) * SECOND, code)
            if offset is not None:
                add("instant", content, code)
    return meanings


def digest(text: str) -> str:
    """What a model keeps of a cell of free text."""
    return "#" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
