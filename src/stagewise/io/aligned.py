"""Text whose columns are set apart by spaces. Its top lines show how to split the rest."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, zip_longest

import numpy as np

from stagewise.io.header import fold

Splitter = Callable[[str], list[str]]

WORDS = re.compile(r'"(?:[^"]|"")*"|\S+').findall
PHRASES = re.compile(r'"(?:[^"]|"")*"|\S+(?: \S+)*').findall  # between two or more spaces
DELIMITED = re.compile(r"[^,;|\t]+").findall
UNDERLINE = re.compile(r"\s*([-=]{2,}\s+)+")


def is_aligned(top: list[str], expected: Sequence[str]) -> bool:
    """Whether spaces cut most lines evenly, and show the names better than a delimiter does."""
    names = set(map(fold, expected))

    def n_named(split: Splitter, lines: Iterable[str]) -> int:
        rows = ({fold(cell.strip().strip('"')) for cell in split(line)} for line in lines)
        return max((len(names & row) for row in rows), default=0)

    by_delimiter = n_named(DELIMITED, top)
    if by_delimiter == len(names) > 0 or 2 * _n_even(split := _splitter(top), top) <= len(top):
        return False
    by_spaces = n_named(split, (line for line in top if not re.search("[,;|]", line)))
    if by_spaces or by_delimiter:
        return by_spaces > by_delimiter
    is_padded = all(re.search(r"\d {2,}[-\d]", line) for line in top)  # even beside a tab
    return is_padded or 2 * _n_even(DELIMITED, top) <= len(top)


def with_tabs(lines: Iterable[str], top: list[str]) -> Iterator[str]:
    split = _splitter(top)
    for line in lines:
        if not UNDERLINE.fullmatch(line):
            yield "\t".join(split(line.removeprefix("\ufeff"))) + "\n"


def _splitter(top: list[str]) -> Splitter:
    """Fixed positions lose ties: they allow empty cells, but every line must keep to them."""
    top = [line for line in top if not UNDERLINE.fullmatch(line)]
    splitters: list[Splitter] = [WORDS, PHRASES]
    marks = "".join(" #"[bool("".join(each).strip())] for each in zip_longest(*top, fillvalue=""))
    by_position = partial(_cut, [gap.span() for gap in re.finditer("(?<=#) +(?=#)", marks)])
    if any("  " in line for line in top) and all(by_position(top[0])[1:]):
        splitters.append(by_position)
    return max(splitters, key=partial(_n_even, top=top))


def _cut(gaps: list[tuple[int, int]], line: str) -> list[str]:
    """A wide cell may reach into a gap between columns, but not across it."""
    padded = re.sub(r"\s", " ", line).ljust(gaps[-1][1] if gaps else 0)
    cuts = [padded.find(" ", start, stop) for start, stop in gaps]
    if -1 in cuts:
        raise ValueError(f"the line {line.strip()[:60]!r} is not aligned like those above it")
    return [padded[start:stop].strip() for start, stop in pairwise([0, *cuts, len(padded)])]


def _n_even(split: Splitter, top: list[str]) -> int:
    """How many lines have the commonest number of cells, if that is two or more."""
    return np.bincount([len(split(line)) for line in top], minlength=3)[2:].max()
