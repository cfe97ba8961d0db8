"""Telling one fit's rows from another's, however each was partitioned."""

import math

import numpy as np

from stagewise.formulas.draws import mix
from stagewise.runtime.compiling import kernel
from stagewise.runtime.share import Share


def checksum(values: np.ndarray, share: Share, earlier: int) -> int:
    """Of an array with an entry for each row, and of an earlier checksum."""
    width, total = math.prod(values.shape[1:]) * values.itemsize // 4, 0
    for rows, first in share.runs():
        words = np.require(values[rows], requirements=["C", "W"]).reshape(-1).view(np.uint32)
        total += _hash_words(words, earlier + first * width)
    return share.crew.count(total) % 2**52


@kernel
def _hash_words(words: np.ndarray, first: int) -> int:
    total = 0
    for position in range(len(words)):
        total += mix(words[position], first + position)
    return total
