"""Minimal variance sampling (Ibragimov and Gusev 2019): rows with large gradients are likelier.

A row is drawn with probability `min(1, sqrt((a * gradient)² + (b * hessian)²))`, and its
statistics are divided by that probability, so that sums over the sample are unbiased for any
`a` and `b`. Those two only set the sample's size, so they are fitted to a few pilot rows.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from stagewise.backends.cpu.binning.layout import TILE_COLUMNS, BinnedTable, blank_copy
from stagewise.backends.cpu.partition import RowPartition, list_flagged
from stagewise.backends.cpu.pointwise import BLOCK, count_blocks, rows_of
from stagewise.formulas.draws import uniform
from stagewise.runtime import simd
from stagewise.runtime.compiling import brief_kernel, inlined, subroutine
from stagewise.runtime.instructions import add_in_any_order, prefetch
from stagewise.runtime.scalars import float32, uint64
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool, parallel

_PILOT_ROWS = 2048
_HESSIAN_SHARE = 0.25  # of `b` against `a`, with both statistics in units of their mean size
_CORRECTIONS = 6  # of the scale, for the rows whose probability is capped at 1
_SMALLEST_MEAN, _LARGEST_SCALE = 1e-30, 1e37  # the statistics are float32
_ROWS_AHEAD = 24


class GradientSampler:
    """With `copies`, the sample becomes a small table of its own, which stays in the CPU cache.

    Otherwise it is the bag, and the other rows are partitioned along with it.
    """

    def __init__(
        self, rows: RowPartition, fraction: float, copies: bool, shard: Shard, pool: ThreadPool
    ) -> None:
        self._rows, self._fraction, self._shard, self._pool = rows, fraction, shard, pool
        self._table = blank_copy(rows.table) if copies else rows.table
        self._copies, self._runs = copies, list(shard.runs())
        self._is_drawn, self._weighted = np.empty(shard.n_own, bool), np.empty_like(rows.statistics)
        self._counts = np.zeros(len(rows.order) + 1, np.int64)  # 0, and then each chunk's
        self._pilot_rows = _choose_pilot(shard)
        self._pilot = np.empty((2, _PILOT_ROWS), np.float32)
        if copies:
            rows.fills_last_level = False  # every row is routed afterwards
        else:
            rows.in_bag = self._is_drawn

    @contextlib.contextmanager
    def sample(self, key: int) -> Iterator[None]:
        """Meanwhile, the partition is of a new sample, with its statistics reweighted."""
        rows, pool, n_chunks = self._rows, self._pool, len(self._rows.order)
        whole = rows.table, rows.statistics, rows.chunk_size
        scales = self._draw(key)
        _list_chunk(pool, n_chunks, rows, self._is_drawn, self._counts)
        starts, sample = self._counts.cumsum(), self._table
        _take_chunk(pool, n_chunks, rows, starts, self._copies, sample, self._weighted, *scales)
        if self._copies:
            sample.n_rows = starts[-1]
            rows.table, rows.chunk_size = sample, -(-sample.n_rows // n_chunks)
        rows.statistics = self._weighted[: sample.n_rows]
        yield
        rows.table, rows.statistics, rows.chunk_size = whole

    def _draw(self, key: int) -> tuple[float, float]:
        statistics = self._rows.statistics
        _read_pilot(statistics, self._pilot_rows, self._pilot)
        scales = fit_scales(self._shard.comm.sum(self._pilot), self._fraction)
        for run, first in self._runs:
            pairs, flags = statistics[run].ravel(), self._is_drawn[run]
            _draw_block(self._pool, count_blocks(flags), pairs, flags, first, key, *scales)
        return scales


def _choose_pilot(shard: Shard) -> np.ndarray:
    """A row from each of as many equal stretches, or -1 where another worker has it."""
    offsets = np.arange(_PILOT_ROWS) + np.random.default_rng(0).random(_PILOT_ROWS)
    numbers, rows = (
        (offsets * shard.n_rows / _PILOT_ROWS).astype(np.int64),
        np.full(_PILOT_ROWS, -1),
    )
    for run, first in shard.runs():
        is_own = (first <= numbers) & (numbers < first + run.stop - run.start)
        rows[is_own] = numbers[is_own] - first + run.start
    return rows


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
    a, b = fraction / mean_gradient, fraction * _HESSIAN_SHARE / mean_hessian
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
    is_drawn: np.ndarray,
    first: int,
    key: int,
    a: float,
    b: float,
) -> None:
    """`statistics` is flat, and `first` is the number of its first row."""
    flags, pairs = is_drawn[rows_of(block)], statistics[2 * block * BLOCK :]
    for row in range(len(flags)):
        probability = _probability(pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)], a, b)
        flags[row] = uniform(key, first + block * BLOCK + row) < probability


@parallel
def _list_chunk(
    chunk: int, thread: int, rows: RowPartition, is_drawn: np.ndarray, counts: np.ndarray
) -> None:
    flags = is_drawn[chunk * rows.chunk_size : (chunk + 1) * rows.chunk_size]
    counts[chunk + 1] = list_flagged(flags, True, rows.order[chunk])


@parallel
def _take_chunk(
    chunk: int,
    thread: int,
    rows: RowPartition,
    starts: np.ndarray,
    copies: bool,
    sample: BinnedTable,
    weighted: np.ndarray,
    a: float,
    b: float,
) -> None:
    """Write the reweighted statistics of a chunk's listed rows, and copy their codes if asked."""
    first, start, count = chunk * rows.chunk_size, starts[chunk], starts[chunk + 1] - starts[chunk]
    offsets, statistics = rows.order[chunk], rows.statistics[first:]
    for position in range(count):
        prefetch(statistics, (offsets[position + _ROWS_AHEAD], 0))
        offset = offsets[position]
        gradient, hessian = statistics[offset, 0], statistics[offset, 1]
        weight = float32(1) / _probability(gradient, hessian, a, b)
        row = uint64(start + position if copies else first + offset)
        weighted[row, 0], weighted[row, 1] = weight * gradient, weight * hessian
    if copies:
        for tile in sample.tiles:
            source = rows.table.codes[tile.start + first * tile.width :]
            target = sample.codes[tile.start + start * tile.width :]
            _copy_rows(source, offsets, count, tile.width, target)


@subroutine
def _copy_rows(
    source: np.ndarray, offsets: np.ndarray, count: int, width: int, target: np.ndarray
) -> None:
    """Each vector runs on into the next rows, so the last rows are copied a code at a time."""
    n_by_vector = max(count - TILE_COLUMNS, 0)
    for position in range(n_by_vector):
        prefetch(source, offsets[position + _ROWS_AHEAD] * width + width - 1)
        codes = simd.load(source, offsets[position] * width, TILE_COLUMNS)
        simd.store(target, position * width, codes)
    for position in range(n_by_vector, count):
        for column in range(width):
            target[position * width + column] = source[offsets[position] * width + column]
