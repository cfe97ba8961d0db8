"""Many ridge regressions on one sparse matrix, by preconditioned conjugate gradients.

A pass over the matrix costs about the same for a vector of regressions as for one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import scipy.sparse

from stagewise.runtime.compiling import inlined
from stagewise.runtime.simd import Lanes, lane_max, load, splat, store, where
from stagewise.runtime.threads import ThreadPool, parallel

LANES = 8
_TOLERANCE = 1e-6  # of the squared gradient, relative to the first
_GRADIENT, _DIRECTION, _PRODUCT, _SCALE, _PENALTY = range(5)
_CHANCE_Z_SQUARED = 3


class Penalty(NamedTuple):
    """A column that alone predicts the target beyond chance is penalised less, by its z-score.

    Otherwise a few telling words drown among thousands that say nothing.
    """

    size: float
    most_relief: float = 1.0  # the most that `size` is divided by


def solve_ridge(
    matrix: scipy.sparse.csr_array,
    sums: npt.ArrayLike,
    weights: npt.ArrayLike,
    penalties: Sequence[Penalty],
    n_steps: int,
    pool: ThreadPool,
) -> np.ndarray:
    """Coefficients by task, column and lane.

    `sums` has each row's weighted target and `weights` its weight, by task, row and lane.
    `penalties` has one for each lane.
    """
    given = [
        np.require(part, np.float32, ["C", "W"])
        for part in (sums, weights, np.transpose(penalties))
    ]
    n_tasks, n_columns = len(given[0]), matrix.shape[1]
    coefficients = np.zeros((n_tasks, n_columns, LANES), np.float32)
    scratch = np.empty((pool.size, 5, n_columns, LANES), np.float32)
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)  # never negative
    rows = matrix.indptr.astype(np.int64), columns, matrix.data
    _solve(pool, n_tasks, *rows, *given, n_steps, coefficients, scratch)
    return coefficients


@inlined
def _get(array: np.ndarray, row: int) -> Lanes:
    return load(array, (row, 0), LANES)


@inlined
def _put(array: np.ndarray, row: int, lanes: Lanes) -> None:
    store(array, (row, 0), lanes)


@parallel
def _solve(
    task: int,
    thread: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    all_sums: np.ndarray,
    all_weights: np.ndarray,
    penalties: np.ndarray,
    n_steps: int,
    all_coefficients: np.ndarray,
    scratch: np.ndarray,
) -> None:
    sums, weights, coefficients = all_sums[task], all_weights[task], all_coefficients[task]
    gradient, direction = scratch[thread, _GRADIENT], scratch[thread, _DIRECTION]
    product, scale = scratch[thread, _PRODUCT], scratch[thread, _SCALE]
    penalty, zero = scratch[thread, _PENALTY], splat(np.float32(0), LANES)
    for column in range(len(gradient)):
        _put(gradient, column, zero)
        _put(direction, column, zero)
        _put(scale, column, zero)
    squares, count = zero, zero
    for row in range(len(sums)):
        target, weight = _get(sums, row), _get(weights, row)
        squares += where(weight > 0, target * target / weight, zero)
        count += where(weight > 0, zero + 1, zero)
        for entry in range(starts[row], starts[row + 1]):
            at, value = columns[entry], values[entry]
            _put(gradient, at, _get(gradient, at) + target * value)
            _put(scale, at, _get(scale, at) + weight * (value * value))
    size = zero
    for column in range(len(gradient)):
        by_chance = _get(scale, column) * squares / count
        z_squared = where(
            by_chance > 0, _get(gradient, column) * _get(gradient, column) / by_chance, zero
        )
        relief = min(1 + max(z_squared - _CHANCE_Z_SQUARED, zero), load(penalties, (1, 0), LANES))
        _put(penalty, column, load(penalties, (0, 0), LANES) / relief)
        _put(scale, column, 1 / (_get(scale, column) + _get(penalty, column)))
        size += _get(gradient, column) * _get(gradient, column) * _get(scale, column)

    enough, momentum = size * _TOLERANCE, zero
    for _ in range(n_steps):
        if lane_max(size - enough) <= 0:
            break
        curvature = zero
        for column in range(len(gradient)):
            ahead = _get(gradient, column) * _get(scale, column)
            ahead += momentum * _get(direction, column)
            _put(direction, column, ahead)
            _put(product, column, _get(penalty, column) * ahead)
            curvature += _get(product, column) * ahead
        for row in range(len(sums)):
            own, own_values = columns[starts[row] : starts[row + 1]], values[starts[row] :]
            score = zero
            for entry in range(len(own)):
                score += _get(direction, own[entry]) * own_values[entry]
            weighted = score * _get(weights, row)
            curvature += score * weighted
            for entry in range(len(own)):
                _put(product, own[entry], _get(product, own[entry]) + weighted * own_values[entry])
        step, new_size = where(size > enough, size / curvature, zero), zero
        for column in range(len(gradient)):
            _put(coefficients, column, _get(coefficients, column) + step * _get(direction, column))
            rest = _get(gradient, column) - step * _get(product, column)
            _put(gradient, column, rest)
            new_size += rest * rest * _get(scale, column)
        momentum, size = where(size > enough, new_size / size, zero), new_size
