"""Which of a text table's top rows holds the names of its columns, if any does."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

MAX_TITLE_ROWS = 50
NUMBER_OR_DATE = re.compile(r"\W*\d[\d\W]*(e[-+]?\d+|t[\d\W]+z?)?")
GAPS = {"", "?", "na", "n/a", "nan", "null"}

Row = tuple[str | None, ...]


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def fold(name: str) -> str:
    return tidy(name).casefold()


def header_index(top: list[Row], expected_names: Sequence[str]) -> int:
    """The first row with the most expected names. Ties go to a full row, as titles are short."""
    expected = set(map(fold, expected_names))
    filled = [[fold(cell) for cell in row if cell and cell.strip()] for row in top]
    widest = max(map(len, filled))
    ranks = []
    for row in filled:
        ranks.append((len(expected.intersection(row)), 2 * len(row) > widest))
        if len(row) == widest or len(row) == widest - 1 > 2:
            break  # too full for a title, so what follows is data
    return ranks.index(max(ranks))


def starts_with_data(rows: list[Row]) -> bool:
    """Whether the first row is like those below it, and so is no header."""
    columns = [[fold(cell or "") for cell in column] for column in zip(*rows, strict=True)]
    named = [(first, set(below) - GAPS) for first, *below in columns if first not in GAPS]
    numbers = [first for first, _ in named if NUMBER_OR_DATE.fullmatch(first)]
    words = [(first, below) for first, below in named if not NUMBER_OR_DATE.fullmatch(first)]
    if any(below and all(map(NUMBER_OR_DATE.fullmatch, below)) for _, below in words):
        return False
    n_repeated = sum(first in below for first, below in words)
    if not n_repeated and _count_up(numbers):
        return False
    return 2 * (len(numbers) + n_repeated) > len(named) > 1


def _count_up(names: list[str]) -> bool:
    """Years and positions are common names for columns."""
    steps = np.diff([int(name) for name in names if name.isdecimal()])
    return len(steps) == len(names) - 1 > 0 and bool((steps == 1).all())
