"""Histograms: for each bin, the count of a node's rows and their gradient and hessian sums.

A histogram is an int32 array of channels by bins. Channel 0 counts rows, the next sums weights,
and the rest sum gradients or each class's weight. "Weight" is the hessian, as in XGBoost's
`min_child_weight`, or the sample weight where classes are counted. The first two channels are one
when every weight is 1, or when it only matters whether a bin has any rows.

Statistics are quantised to integers, scaled for each tree so that the root's sums fit in 31 bits.
Sums are then exact: they do not depend on the order of the rows, nor does sibling subtraction err.

`build_histogram` gathers a node's row numbers and passes them to the hot loop, `_add_packed`. That
packs a row's gradient, weight and count into one int64, so a bin takes one addition. The packed
fields are narrow, so `_unpack` moves them to the histogram before they could overflow.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import BYTE_PITCH, LANES, TILE_COLUMNS
from stagewise.backends.cpu.partition import IN_BAG, RowPartition, row_range
from stagewise.runtime import simd
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import prefetch, reinterpret, round_to_integer, scatter_add
from stagewise.runtime.scalars import float32, int64, uint64
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.tree.growing import Criterion, TreeSettings

# A packed sum has a gradient (26 bits, signed), a weight (25) and a count (13).
_COUNT_BITS, _WEIGHT_BITS = 13, 25
_GRADIENT_SHIFT = _COUNT_BITS + _WEIGHT_BITS
_CAPACITY = 2**_WEIGHT_BITS
_LEAST_LOAD = _CAPACITY >> _COUNT_BITS
_LARGEST_SCALE = 2.0**120  # statistics are scaled in float32
_OFF_ROUND = 0.99991  # keeps quotients of round numbers away from where `_coarse` truncates
_ROWS_AHEAD = 32
_LEAST_COLLECTED = 4096
COPY, ADD, SUBTRACT = 0, 1, -1


class Channels(Struct):
    count: int  # how many there are
    weight: int  # which one holds weights: 0 or 1
    by_class: bool
    units: float  # what a statistic's absolute values add up to once scaled
    has_unit_weights: bool
    gradient_scale: float = 1.0
    weight_scale: float = 1.0
    total_weight: float = 0.0  # once scaled
    dispersion: float = 0.0  # about what a split on pure noise gains, in these units


def new_channels(settings: TreeSettings, n_rows: int) -> Channels:
    by_class = settings.criterion.counts_classes
    has_unit_weights = settings.criterion is Criterion.LEAST_SQUARES
    counts_apart = settings.min_samples_leaf > 1 if by_class else not has_unit_weights
    return Channels(
        count=1 + counts_apart + (settings.n_classes if by_class else 1),
        weight=counts_apart,
        by_class=by_class,
        # With fewer units, the packed sums are unpacked less often.
        units=2.0**30 if by_class else min(max(n_rows * 2.0**13, 2.0**26), 2.0**30),
        has_unit_weights=has_unit_weights,
    )


@subroutine
def rescale(channels: Channels, root_sums: np.ndarray) -> None:
    """Choose a tree's integer units from the magnitude of the rows' statistics."""
    gradients = weights = channels.units / _LARGEST_SCALE
    squares = 0.0
    for chunk in range(len(root_sums)):
        squares += root_sums[chunk, 2]
        gradients, weights = gradients + root_sums[chunk, 0], weights + root_sums[chunk, 1]
    if not gradients + weights < np.inf:
        raise ValueError("The fit diverged: its gradients are not finite. Lower learning_rate.")
    channels.gradient_scale = 1.0 if channels.by_class else _coarse(channels.units / gradients)
    channels.weight_scale = 1.0 if channels.has_unit_weights else _coarse(channels.units / weights)
    channels.total_weight = float32(weights * channels.weight_scale)
    dispersion = squares * channels.gradient_scale**2 / (weights * channels.weight_scale)
    channels.dispersion = 0.0 if channels.by_class else _coarse(dispersion)


@inlined
def _coarse(number: float) -> float:
    """Truncate to 8 bits, so that the order in which `root_sums` were added has no effect."""
    return reinterpret(reinterpret(number * _OFF_ROUND, np.int64) >> 44 << 44, np.float64)


@inlined
def rounded(statistics: np.ndarray, row: int, scales: tuple[float, float]) -> tuple[int, int]:
    """A row's statistics as integers. No weight rounds to nothing, so no child is ever empty."""
    weight = round_to_integer(statistics[row, 1] * scales[1])
    return round_to_integer(statistics[row, 0] * scales[0]), max(weight, 1)


@inlined
def scales_of(channels: Channels) -> tuple[float, float]:
    return float32(channels.gradient_scale), float32(channels.weight_scale)


@inlined
def add_row(
    histogram: np.ndarray, bin: int, first: int, weight: int, weight_channel: int, by_class: bool
) -> None:
    """Add one row without packing. `first` is its first statistic: a gradient or a class."""
    if weight_channel:
        histogram[0, bin] += 1
    histogram[weight_channel, bin] += weight
    channel, amount = (first, weight) if by_class else (0, first)
    histogram[uint64(weight_channel + 1 + channel), bin] += amount


class Scratch(Struct):
    """A row for each thread."""

    packed: np.ndarray  # the packed sums of a tile's bins; zero between histograms
    collected: np.ndarray  # row numbers


def new_scratch(rows: RowPartition, n_threads: int) -> Scratch:
    tiles = rows.table.tiles
    packed = aligned_empty((n_threads, (tiles["width"] * tiles["pitch"]).max(initial=0)), np.int64)
    packed[:] = 0
    room = rows.chunk_size + _LEAST_COLLECTED + _ROWS_AHEAD + LANES
    return Scratch(packed=packed, collected=np.zeros((n_threads, room), np.uint32))


@subroutine
def build_histogram(
    rows: RowPartition,
    channels: Channels,
    tile: np.record,
    node: int,
    chunks: tuple[int, int],
    scratch: Scratch,
    thread: int,
    histogram: np.ndarray,
) -> None:
    """Fill `histogram` from one tile, for the node's rows in these chunks."""
    packed, collected, n_bins = scratch.packed[thread], scratch.collected[thread], tile.n_bins
    for channel in range(channels.count):
        for start in range(0, n_bins, LANES):
            simd.store(histogram, (channel, start), simd.splat(np.int32(0), LANES))
    load = size = 0
    for chunk in range(chunks[0], chunks[1]):
        size = _collect(rows, chunk, node, collected, size)
        if size < _LEAST_COLLECTED and chunk + 1 < chunks[1]:
            continue
        if channels.by_class:
            _add_classes(rows, channels, tile, collected, size, histogram)
        else:
            load = _add_statistics(rows, channels, tile, collected, size, load, packed, histogram)
        size = 0
    if not channels.by_class:
        _unpack(rows, channels, tile, packed, histogram)
        return
    for channel in range(channels.weight + 1, channels.count):
        for start in range(0, n_bins, LANES):
            lanes = simd.load(histogram, (channel, start), LANES)
            _add_lanes(histogram, channels.weight, start, lanes)


@inlined
def _collect(rows: RowPartition, chunk: int, node: int, collected: np.ndarray, size: int) -> int:
    """Append the node's rows in a chunk. Prefetching needs a longer run than one chunk gives."""
    start, stop = row_range(rows, chunk, node, IN_BAG)
    order, count = rows.order[chunk][start:], int64(stop - start)
    first_row = chunk * rows.chunk_size
    for position in range(0, count, LANES):
        offsets = simd.convert(simd.load(order, position, LANES), np.uint32)
        simd.store(collected, size + position, offsets + first_row)
    return size + count


@inlined
def _prefetch_row(codes: np.ndarray, statistics: np.ndarray, row: int, width: int) -> None:
    prefetch(codes, row * width)
    prefetch(codes, row * width + width - 1)
    prefetch(statistics, (row, 0))


@subroutine
def _add_statistics(
    rows: RowPartition,
    channels: Channels,
    tile: np.record,
    collected: np.ndarray,
    size: int,
    load: int,
    packed: np.ndarray,
    histogram: np.ndarray,
) -> int:
    """Add the collected rows. `load` bounds every packed field; return the new bound."""
    position, load = _add_packed(rows, channels, tile, collected, 0, size, load, packed)
    while position < size:
        if load:
            _unpack(rows, channels, tile, packed, histogram)
        else:  # this row alone would overflow
            _add_large_row(rows, channels, tile, collected[position], histogram)
            position += 1
        position, load = _add_packed(rows, channels, tile, collected, position, size, 0, packed)
    return load


@subroutine
def _add_packed(
    rows: RowPartition,
    channels: Channels,
    tile: np.record,
    collected: np.ndarray,
    start: int,
    stop: int,
    load: int,
    packed: np.ndarray,
) -> tuple[int, int]:
    """Add rows until `stop`, or until the next might overflow. Return where, and the load."""
    codes, statistics, scales = rows.table.codes[tile.start :], rows.statistics, scales_of(channels)
    width, pitch = tile.width, BYTE_PITCH if codes.itemsize == 1 else tile.pitch
    for position in range(uint64(start), uint64(stop)):
        _prefetch_row(codes, statistics, collected[position + uint64(_ROWS_AHEAD)], width)
        row = collected[position]
        gradient, weight = rounded(statistics, row, scales)
        added = max(abs(gradient), weight, _LEAST_LOAD)
        if load + added >= _CAPACITY:
            return int64(position), load
        load += added
        cell = (gradient << _GRADIENT_SHIFT) + (weight << _COUNT_BITS) + 1
        scatter_add(packed, pitch, codes, row * width, width, cell, TILE_COLUMNS)
    return stop, load


@subroutine
def _unpack(
    rows: RowPartition,
    channels: Channels,
    tile: np.record,
    packed: np.ndarray,
    histogram: np.ndarray,
) -> None:
    weight_channel = channels.weight
    for position in range(tile.width):
        column = rows.table.columns[tile.first_column + position]
        source, target = position * tile.pitch, column.first_bin - tile.first_bin
        for start in range(0, column.n_bins, LANES):
            cells = simd.load(packed, source + start, LANES)
            simd.store(packed, source + start, simd.splat(0, LANES))
            counts = simd.convert(cells, np.int32) & (2**_COUNT_BITS - 1)
            _add_lanes(histogram, 0, target + start, counts)
            if weight_channel:
                weights = simd.convert(cells >> _COUNT_BITS, np.int32) & (_CAPACITY - 1)
                _add_lanes(histogram, 1, target + start, weights)
            gradients = simd.convert(cells >> 32, np.int32) >> (_GRADIENT_SHIFT - 32)
            _add_lanes(histogram, weight_channel + 1, target + start, gradients)


@inlined
def _add_lanes(histogram: np.ndarray, channel: int, start: int, lanes: np.ndarray) -> None:
    simd.store(histogram, (channel, start), simd.load(histogram, (channel, start), LANES) + lanes)


@subroutine
def _add_large_row(
    rows: RowPartition, channels: Channels, tile: np.record, row: int, histogram: np.ndarray
) -> None:
    gradient, weight = rounded(rows.statistics, row, scales_of(channels))
    for column in range(tile.width):
        first_bin = rows.table.columns[tile.first_column + column].first_bin - tile.first_bin
        bin = first_bin + rows.table.codes[tile.start + row * tile.width + column]
        add_row(histogram, bin, gradient, weight, channels.weight, False)


@subroutine
def _add_classes(
    rows: RowPartition,
    channels: Channels,
    tile: np.record,
    collected: np.ndarray,
    size: int,
    histogram: np.ndarray,
) -> None:
    codes, statistics, scales = rows.table.codes[tile.start :], rows.statistics, scales_of(channels)
    columns, width = rows.table.columns[tile.first_column :], tile.width
    first_class, counts_rows, first_bin = channels.weight + 1, channels.weight, tile.first_bin
    for position in range(size):
        _prefetch_row(codes, statistics, collected[position + _ROWS_AHEAD], width)
        row = collected[position]
        label, weight = rounded(statistics, row, scales)
        channel = uint64(first_class + label)
        for column in range(width):
            code = codes[uint64(row * width + column)]
            bin = uint64(columns[column].first_bin - first_bin + code)
            histogram[channel, bin] += weight
            if counts_rows:
                histogram[0, bin] += 1


@inlined
def sum_bins(channel: np.ndarray, first: int, n_bins: int) -> int:
    total = 0
    for code in range(n_bins):
        total += channel[uint64(first + code)]
    return total


@subroutine
def combine(
    target: np.ndarray,
    target_origin: int,
    source: np.ndarray,
    source_origin: int,
    bins: tuple[int, int],
    operation: int,
) -> None:
    """COPY, ADD or SUBTRACT a range of the table's bins. Each histogram starts at its origin."""
    sign = -1 if operation == SUBTRACT else 1
    for channel in range(len(source)):
        for start in range(bins[0], bins[1], LANES):
            lanes = simd.load(source, (channel, start - source_origin), LANES) * sign
            if operation != COPY:
                lanes += simd.load(target, (channel, start - target_origin), LANES)
            simd.store(target, (channel, start - target_origin), lanes)
