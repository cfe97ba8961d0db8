"""Sums of the rows' statistics by bin.

Statistics are rounded to integers, scaled anew for each tree so that the whole table's sum fits
in 31 bits. Sums are then exact: they do not depend on how threads share the rows, and a child's
histogram is exactly its parent's less its sibling's.

A histogram is an int32 array of channels by bins. Channel 0 counts rows, the next sums weights
(hessians), and the rest sum residuals or each class's weight. The first two are one channel when
every weight is 1, or when it only matters whether a bin has any rows.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import BYTE_PITCH, LANES, TILE_COLUMNS
from stagewise.backends.cpu.partition import IN_BAG, Rows, span
from stagewise.runtime import simd
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import prefetch, round_to_integer
from stagewise.runtime.structs import Struct

# One 64-bit add updates a bin's residual (26 bits, signed), weight (25) and count (13). These
# narrow sums are moved to the histogram before the rows added since could overflow a field.
_COUNT_BITS, _WEIGHT_BITS = 13, 25
_RESIDUAL_SHIFT = _COUNT_BITS + _WEIGHT_BITS
_CAPACITY = 2**_WEIGHT_BITS
_LEAST_LOAD = _CAPACITY >> _COUNT_BITS
_ROWS_AHEAD = 16


class Channels(Struct):
    count: int  # how many there are
    weight: int  # which one holds weights: 0 or 1
    by_class: bool
    residual_scale: float = 1.0
    weight_scale: float = 1.0


def total_units(n_rows: int, by_class: bool) -> float:
    """What a statistic's sizes add up to once scaled. Fewer units move the narrow sums less."""
    return 2.0**30 if by_class else min(max(n_rows * 2.0**13, 2.0**26), 2.0**30)


@inlined
def rounded(statistics: np.ndarray, row: int, scales: tuple[float, float]) -> tuple[int, int]:
    """A row's statistics as integers. No weight rounds to nothing, so no child is ever empty."""
    weight = round_to_integer(statistics[row, 1] * scales[1])
    return round_to_integer(statistics[row, 0] * scales[0]), max(weight, 1)


@inlined
def scales_of(channels: Channels) -> tuple[np.float32, np.float32]:
    return np.float32(channels.residual_scale), np.float32(channels.weight_scale)


@inlined
def add_row(
    histogram: np.ndarray, bin: int, first: int, weight: int, weight_channel: int, by_class: bool
) -> None:
    """The plain way to add one row, for where the packed way does not pay or fit."""
    if weight_channel:
        histogram[0, bin] += 1
    histogram[weight_channel, bin] += weight
    channel, amount = (first, weight) if by_class else (0, first)
    histogram[np.uint64(weight_channel + 1 + channel), bin] += amount


@subroutine
def build_histogram(
    rows: Rows,
    channels: Channels,
    tile_number: int,
    node: int,
    shards: tuple[int, int],
    packed: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Fill `histogram` from one tile, for the node's rows in these shards. `packed` stays zero."""
    n_bins = rows.table.tiles[tile_number].n_bins
    for channel in range(channels.count):
        for start in range(0, n_bins, LANES):
            simd.store(histogram, (channel, start), simd.splat(np.int32(0), LANES))
    if channels.by_class:
        for shard in range(shards[0], shards[1]):
            _add_classes(rows, channels, tile_number, node, shard, histogram)
        for channel in range(channels.weight + 1, channels.count):
            for start in range(0, n_bins, LANES):
                _add_lanes(
                    histogram, channels.weight, start, simd.load(histogram, (channel, start), LANES)
                )
        return
    load = 0
    for shard in range(shards[0], shards[1]):
        position, stop = span(rows, shard, node, IN_BAG)
        while True:
            position, load = _add_packed(
                rows, channels, tile_number, shard, position, stop, load, packed
            )
            if position == stop:
                break
            if not load:  # this row alone would overflow
                _add_large_row(rows, channels, tile_number, shard, position, histogram)
                position += np.uint64(1)
            else:
                _unpack(rows, channels, tile_number, packed, histogram)
                load = 0
    _unpack(rows, channels, tile_number, packed, histogram)


@inlined
def _shard_of_tile(rows: Rows, tile_number: int, shard: int) -> tuple[np.ndarray, np.ndarray]:
    """The shard's codes in this tile, and its statistics."""
    tile, first_row = rows.table.tiles[tile_number], shard * rows.shard_size
    return rows.table.codes[tile.start + first_row * tile.width :], rows.statistics[first_row:]


@inlined
def _prefetch_row(codes: np.ndarray, statistics: np.ndarray, offset: int, width: int) -> None:
    prefetch(codes, offset * width)
    prefetch(codes, offset * width + width - 1)
    prefetch(statistics, (offset, 0))


@subroutine
def _add_packed(
    rows: Rows,
    channels: Channels,
    tile_number: int,
    shard: int,
    position: np.uint64,
    stop: np.uint64,
    load: int,
    packed: np.ndarray,
) -> tuple[np.uint64, int]:
    """Add rows until `stop`, or until the next might overflow. Return that position, and the load."""
    codes, statistics = _shard_of_tile(rows, tile_number, shard)
    order, scales, tile = rows.order[shard], scales_of(channels), rows.table.tiles[tile_number]
    width, pitch = tile.width, BYTE_PITCH if codes.itemsize == 1 else tile.pitch
    while position < stop:
        _prefetch_row(codes, statistics, np.int64(order[position + np.uint64(_ROWS_AHEAD)]), width)
        offset = order[position]
        residual, weight = rounded(statistics, offset, scales)
        added = max(abs(residual), weight, _LEAST_LOAD)
        if load + added >= _CAPACITY:
            break
        load += added
        cell = (residual << _RESIDUAL_SHIFT) + (weight << _COUNT_BITS) + 1
        for column in range(TILE_COLUMNS):  # a constant bound, so that the loop is unrolled
            if column == width:
                break
            code = codes[np.uint64(offset * width + column)]
            packed[np.uint64(column * pitch + code)] += cell
        position += np.uint64(1)
    return position, load


@subroutine
def _unpack(
    rows: Rows, channels: Channels, tile_number: int, packed: np.ndarray, histogram: np.ndarray
) -> None:
    tile, weight_channel = rows.table.tiles[tile_number], channels.weight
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
            residuals = simd.convert(cells >> 32, np.int32) >> (_RESIDUAL_SHIFT - 32)
            _add_lanes(histogram, weight_channel + 1, target + start, residuals)


@inlined
def _add_lanes(histogram: np.ndarray, channel: int, start: int, lanes: np.ndarray) -> None:
    simd.store(histogram, (channel, start), simd.load(histogram, (channel, start), LANES) + lanes)


@subroutine
def _add_large_row(
    rows: Rows,
    channels: Channels,
    tile_number: int,
    shard: int,
    position: int,
    histogram: np.ndarray,
) -> None:
    codes, statistics = _shard_of_tile(rows, tile_number, shard)
    tile, offset = rows.table.tiles[tile_number], rows.order[shard, position]
    residual, weight = rounded(statistics, offset, scales_of(channels))
    for column in range(tile.width):
        first_bin = rows.table.columns[tile.first_column + column].first_bin - tile.first_bin
        bin = first_bin + codes[offset * tile.width + column]
        add_row(histogram, bin, residual, weight, channels.weight, False)


@subroutine
def _add_classes(
    rows: Rows, channels: Channels, tile_number: int, node: int, shard: int, histogram: np.ndarray
) -> None:
    codes, statistics = _shard_of_tile(rows, tile_number, shard)
    order, scales, tile = rows.order[shard], scales_of(channels), rows.table.tiles[tile_number]
    columns, width = rows.table.columns[tile.first_column :], tile.width
    first_class, counts_rows, first_bin = channels.weight + 1, channels.weight, tile.first_bin
    start, stop = span(rows, shard, node, IN_BAG)
    for position in range(start, stop):
        _prefetch_row(codes, statistics, np.int64(order[position + np.uint64(_ROWS_AHEAD)]), width)
        offset = order[position]
        label, weight = rounded(statistics, offset, scales)
        channel = np.uint64(first_class + label)
        for column in range(width):
            code = codes[np.uint64(offset * width + column)]
            bin = np.uint64(columns[column].first_bin - first_bin + code)
            histogram[channel, bin] += weight
            if counts_rows:
                histogram[0, bin] += 1


@subroutine
def combine(
    target: np.ndarray, first_bin: int, source: np.ndarray, n_bins: int, keep: int, sign: int
) -> None:
    """`target = keep * target + sign * source`, from `first_bin` on: copy, add or subtract."""
    for channel in range(len(source)):
        for start in range(0, n_bins, LANES):
            lanes = simd.load(source, (channel, start), LANES) * sign
            if keep:
                lanes += simd.load(target, (channel, first_bin + start), LANES)
            simd.store(target, (channel, first_bin + start), lanes)
