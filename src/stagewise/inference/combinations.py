"""Computing arithmetic on pairs of columns, and statistics within groups."""

import numpy as np

from stagewise.inference.columns import read_column
from stagewise.model.combinations import (
    GROUP_MEAN,
    LARGEST,
    PRODUCT,
    RATIO,
    SUM,
    Combinations,
)
from stagewise.runtime.compiling import inlined
from stagewise.runtime.scalars import int64
from stagewise.runtime.threads import ThreadPool, parallel

_BLOCK = 512


def combine(
    directory: np.ndarray,
    n_rows: int,
    combinations: Combinations,
    start: int,
    out: np.ndarray,
    pool: ThreadPool,
) -> None:
    """Fill each feature's row of `out` from `start` on. `directory` has `combinations.columns`."""
    n_blocks = -(-n_rows // _BLOCK)
    scratch = np.empty((min(pool.size, n_blocks), 2, _BLOCK))
    arrays = combinations.operands, combinations.units, combinations.mean_counts, combinations.means
    _combine_block(pool, n_blocks, directory, *arrays, (start, n_rows), out, scratch)


@parallel
def _combine_block(
    block: int,
    thread: int,
    directory: np.ndarray,
    operands: np.ndarray,
    units: np.ndarray,
    mean_counts: np.ndarray,
    means: np.ndarray,
    span: tuple[int, int],
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    start, n_left, first_mean = block * _BLOCK, span[1] - block * _BLOCK, 0
    firsts, seconds = scratch[thread, 0][:n_left], scratch[thread, 1][:n_left]
    for feature in range(len(operands)):
        operation, count = operands[feature, 0], mean_counts[feature]
        read_column(directory, 2 * feature, start, firsts)
        read_column(directory, 2 * feature + 1, start, seconds)
        if count:
            for row in range(len(seconds)):
                code = seconds[row]
                seconds[row] = means[first_mean + (int64(code) + 1 if 0 <= code < count - 1 else 0)]
            first_mean += count
        first_unit, second_unit = units[feature, 0], units[feature, 1]
        for row in range(len(firsts)):
            value = _apply(operation, firsts[row] * first_unit, seconds[row] * second_unit)
            out[feature, span[0] + start + row] = value if abs(value) < LARGEST else np.nan


@inlined
def _apply(operation: int, first: float, second: float) -> float:
    """In a group statistic, `second` is the group's mean."""
    if operation == SUM:
        return first + second
    if operation == PRODUCT:
        return first * second
    if operation == RATIO:
        return first / second
    return second if operation == GROUP_MEAN else first - second
