"""Minimal variance sampling (Ibragimov and Gusev 2019): rows with large gradients are likelier.

A row is drawn with probability `min(1, sqrt((a * gradient)² + (b * hessian)²))`, and its
statistics are divided by that probability, so that sums over the sample are unbiased for any
`a` and `b`. Those two only set the sample's size, so they are fitted to a few pilot rows.
"""

import numpy as np

from stagewise.backends.cpu.pointwise import BLOCK, count_blocks, rows_of, write_pair
from stagewise.formulas.draws import uniform
from stagewise.runtime.compiling import brief_kernel, inlined
from stagewise.runtime.instructions import add_in_any_order
from stagewise.runtime.scalars import float32
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, parallel

_PILOT_ROWS = 2048
HESSIAN_SHARE = 0.5  # of `b` against `a`, with both statistics in units of their mean size
_CORRECTIONS = 6  # of the scale, for the rows whose probability is capped at 1
_SMALLEST_MEAN, _LARGEST_SCALE = 1e-30, 1e37  # the statistics are float32


class GradientSampler:
    def __init__(self, fraction: float, shard: Shard, pool: ThreadPool) -> None:
        self._fraction, self._shard, self._pool = fraction, shard, pool
        self._runs = list(shard.runs())
        # One row from each of as many equal stretches, so that neither order nor period misleads.
        offsets = np.arange(_PILOT_ROWS) + np.random.default_rng(0).random(_PILOT_ROWS)
        numbers = (offsets * shard.n_rows / _PILOT_ROWS).astype(np.int64)
        self._pilot_rows = np.full(_PILOT_ROWS, -1)  # -1 where another worker has the row
        for rows, first in self._runs:
            is_own = (first <= numbers) & (numbers < first + rows.stop - rows.start)
            self._pilot_rows[is_own] = numbers[is_own] - first + rows.start
        self._pilot = np.empty((2, _PILOT_ROWS), np.float32)

    def draw(
        self, statistics: np.ndarray, key: int, in_bag: np.ndarray, weighted: np.ndarray
    ) -> None:
        """Flag the sample in `in_bag`, and write its reweighted statistics."""
        _read_pilot(statistics, self._pilot_rows, self._pilot)
        scales = fit_scales(self._shard.comm.sum(self._pilot), self._fraction)
        for rows, first in self._runs:
            own = statistics[rows].ravel(), in_bag[rows], weighted[rows].ravel()
            _draw_block(self._pool, count_blocks(own[1]), *own, first, key, *scales)


@inlined
def _probability(gradient: float, hessian: float, a: float, b: float) -> float:
    gradient, hessian = float32(a) * gradient, float32(b) * hessian
    size = np.sqrt(gradient * gradient + hessian * hessian)
    return size if size < 1 else float32(1)  # NaN is drawn too, so that the grower reports it


@brief_kernel
def _read_pilot(statistics: np.ndarray, rows: np.ndarray, pilot: np.ndarray) -> None:
    for position, row in enumerate(rows):
        for column in range(2):
            pilot[column, position] = statistics[row, column] if row >= 0 else 0


@brief_kernel
def fit_scales(pilot: np.ndarray, fraction: float) -> tuple[float, float]:
    """The `a` and `b` under which that fraction of the pilot rows would be drawn."""
    gradients, hessians, size = pilot[0], pilot[1], pilot.shape[1]
    mean_gradient = mean_hessian = _SMALLEST_MEAN
    for row in range(size):
        mean_gradient += abs(gradients[row]) / size
        mean_hessian += hessians[row] / size
    a, b = fraction / mean_gradient, fraction * HESSIAN_SHARE / mean_hessian
    for _ in range(_CORRECTIONS):
        uncapped, n_capped = _SMALLEST_MEAN, 0
        for row in range(size):
            probability = _probability(gradients[row], hessians[row], a, b)
            uncapped = add_in_any_order(uncapped, probability * (probability < 1))
            n_capped += probability >= 1
        factor = max((fraction * size - n_capped) / uncapped, 0.5)
        a, b = min(a * factor, _LARGEST_SCALE), min(b * factor, _LARGEST_SCALE)
    return a, b


@parallel
def _draw_block(
    block: int,
    thread: int,
    statistics: np.ndarray,
    in_bag: np.ndarray,
    weighted: np.ndarray,
    first: int,
    key: int,
    a: float,
    b: float,
) -> None:
    """`statistics` and `weighted` are flat."""
    flags, start = in_bag[rows_of(block)], block * BLOCK
    pairs, weighted_pairs = statistics[2 * start :], weighted[2 * start :]
    for row in range(len(flags)):
        gradient, hessian = pairs[np.uint64(2 * row)], pairs[np.uint64(2 * row + 1)]
        probability = _probability(gradient, hessian, a, b)
        flags[row] = uniform(key, first + start + row) < probability
        write_pair(weighted_pairs, row, float32(1) / probability, gradient, hessian)
