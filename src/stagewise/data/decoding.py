"""From the numbers that trees see back to the user's own values."""

import math

import numpy as np

from stagewise.data.cells import MAX_TICKS
from stagewise.model.schema import MICROSECOND, TIME_KINDS, Column


def decode(encoded: np.ndarray, column: Column) -> np.ndarray:
    """For each number, its category, or else the greatest value that is encoded as no more.

    So a value in the column comes back as it was, and a threshold keeps its meaning.
    """
    if column.kind == "category":
        return np.array(column.categories, object)[encoded.astype(np.intp)]
    if column.kind == "ordinal":
        ranks = encoded.clip(0, len(column.categories) - 1)
        return np.array(column.categories, object)[ranks.astype(np.intp)]
    if column.kind == "boolean":
        return encoded >= 1
    if column.keeps_numbers:
        return encoded
    integers = [last_integer(number, column) for number in encoded.tolist()]
    if column.kind not in TIME_KINDS:
        return np.array(integers, object)
    kind = "M8" if column.kind == "datetime" else "m8"
    return np.array(integers, np.int64).view(f"{kind}[{tick_unit(column)}]")


def tick_unit(column: Column) -> str:
    return "us" if column.tick == MICROSECOND else "ns"


def last_integer(encoded: float, column: Column) -> int:
    """The greatest integer, or count of ticks, that is encoded as no more than this."""
    low, high = (-MAX_TICKS, MAX_TICKS) if column.kind in TIME_KINDS else (-(2**63), 2**64 - 1)
    if column.scale is None:
        return math.floor(min(max(encoded, low), high))
    while low < high:
        middle = (low + high + 1) // 2
        if column.scale.apply_one(middle) <= encoded:
            low = middle
        else:
            high = middle - 1
    return low
