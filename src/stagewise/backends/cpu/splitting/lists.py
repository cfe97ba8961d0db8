"""Searching the features that have a list.

Nothing is stored between searches. One walk along a list, in bin order, deals its entries to the
nodes being searched; each node then scans a histogram that has a place for each of its entries,
one for the default bin and one for the missing bin.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import LANES, BinnedTable
from stagewise.backends.cpu.partition import IN_BAG, Rows, span
from stagewise.backends.cpu.splitting.cuts import scan_ordered
from stagewise.backends.cpu.splitting.histograms import Channels, add_row, rounded, scales_of
from stagewise.backends.cpu.splitting.planning import Plan
from stagewise.backends.cpu.splitting.scan import (
    SLOTS,
    Scan,
    is_allowed,
)
from stagewise.runtime import simd
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel
from stagewise.tree.growing import GrowingTree

_FIRST, _WEIGHT, _SLOT, _CODE = range(4)
_ENTRY_LANES = 4 * LANES
_ENTRIES_PER_TASK = 16_384


class Lists(Struct):
    """Arrays from `totals` on have a row per thread."""

    rows: np.ndarray  # each list's rows and codes, in order of bin
    codes: np.ndarray
    breaks: np.ndarray  # in each list, the first entry above the default bin and the first missing
    task_starts: np.ndarray
    marks: np.ndarray  # for each row, its rounded statistics and its node's slot
    slot_starts: np.ndarray  # where each slot's entries go in `dealt`
    node_totals: np.ndarray  # slot, channel
    longest: int
    totals: np.ndarray  # channel, slot
    cursors: np.ndarray
    dealt: np.ndarray
    bin_at: np.ndarray


def new_lists(table: BinnedTable, scan: Scan, pool: ThreadPool) -> Lists:
    longest, n_threads = np.diff(table.list_starts).max(), pool.size
    firsts = np.arange(0, table.list_starts[-1], _ENTRIES_PER_TASK)
    lists = Lists(
        rows=np.empty_like(table.list_rows),
        codes=np.empty_like(table.list_codes),
        breaks=np.empty((len(table.listed), 2), np.int64),
        task_starts=np.unique([*table.list_starts.searchsorted(firsts), len(table.listed)]),
        marks=aligned_empty((table.n_rows, 4), np.int32),
        slot_starts=np.zeros(SLOTS + 1, np.int64),
        node_totals=np.empty((SLOTS, scan.channels.count), np.int32),
        longest=longest,
        totals=np.empty((n_threads, scan.channels.count, SLOTS), np.int32),
        cursors=np.empty((n_threads, max(3 * SLOTS, table.bins.n_bins.max()) + 16), np.int64),
        dealt=aligned_empty(
            (n_threads, min(table.n_rows, SLOTS * longest) + longest + 2 * SLOTS + LANES, 4),
            np.int32,
        ),
        bin_at=np.empty((n_threads, len(scan.every_bin)), np.int32),
    )
    _sort_by_bin(pool, len(table.listed), lists, table)
    return lists


def search_lists(lists: Lists, plan: Plan, growing: GrowingTree, pool: ThreadPool) -> None:
    scan, rows = plan.scan, plan.rows
    lists.totals[:] = 0
    _mark_rows(pool, len(rows.order), lists, plan, scan, rows)
    lists.node_totals[:] = lists.totals.sum(axis=0).T
    counts = growing.nodes["count"][plan.sloted[: plan.n_slots]]
    lists.slot_starts[1 : plan.n_slots + 1] = (np.minimum(counts, lists.longest) + 1).cumsum()
    _search_some_lists(pool, len(lists.task_starts) - 1, lists, plan.n_slots, scan, rows.table)


@parallel
def _sort_by_bin(number: int, thread: int, lists: Lists, table: BinnedTable) -> None:
    """A counting sort."""
    start, stop = table.list_starts[number], table.list_starts[number + 1]
    cursors, n_codes = lists.cursors[thread], table.bins.n_bins[table.listed[number]] + 1
    for code in range(n_codes):
        cursors[code] = 0
    for entry in range(start, stop):
        cursors[table.list_codes[entry]] += 1
    position = start
    for code in range(n_codes):
        cursors[code], position = position, position + cursors[code]
    lists.breaks[number, 0] = cursors[table.features[table.listed[number]].default_bin]
    lists.breaks[number, 1] = cursors[n_codes - 1]
    for entry in range(start, stop):
        code = table.list_codes[entry]
        lists.rows[cursors[code]], lists.codes[cursors[code]] = table.list_rows[entry], code
        cursors[code] += 1


@parallel
def _mark_rows(chunk: int, thread: int, lists: Lists, plan: Plan, scan: Scan, rows: Rows) -> None:
    first_row, order, totals = chunk * rows.chunk_size, rows.order[chunk], lists.totals[thread]
    marks, statistics = lists.marks[first_row:], rows.statistics[first_row:]
    scales, weight_channel, by_class = (
        scales_of(scan.channels),
        scan.channels.weight,
        scan.channels.by_class,
    )
    for offset in range(min(rows.chunk_size, len(marks))):
        marks[offset, _SLOT] = plan.n_slots  # a slot that nobody scans
    for slot in range(plan.n_slots):
        start, stop = span(rows, chunk, plan.sloted[slot], IN_BAG)
        for position in range(start, stop):
            offset = order[position]
            first, weight = rounded(statistics, offset, scales)
            marks[offset, _FIRST], marks[offset, _WEIGHT], marks[offset, _SLOT] = (
                first,
                weight,
                slot,
            )
            add_row(totals, slot, first, weight, weight_channel, by_class)


@parallel
def _search_some_lists(
    task: int, thread: int, lists: Lists, n_slots: int, scan: Scan, table: BinnedTable
) -> None:
    cursors, dealt = lists.cursors[thread], lists.dealt[thread]
    defaults, first_missing = cursors[SLOTS + 1 :], cursors[2 * SLOTS + 1 :]
    for number in range(lists.task_starts[task], lists.task_starts[task + 1]):
        feature = table.listed[number]
        for slot in range(n_slots + 1):
            cursors[slot] = lists.slot_starts[slot]
        _deal(lists, table.list_starts[number], lists.breaks[number, 0], cursors, dealt)
        for slot in range(n_slots):
            defaults[slot], cursors[slot] = cursors[slot], cursors[slot] + 1
        _deal(lists, lists.breaks[number, 0], lists.breaks[number, 1], cursors, dealt)
        for slot in range(n_slots):
            first_missing[slot] = cursors[slot]
        _deal(lists, lists.breaks[number, 1], table.list_starts[number + 1], cursors, dealt)
        for slot in range(n_slots):
            start, stop = lists.slot_starts[slot], cursors[slot]
            # One side of any split holds nothing but entries.
            if stop - start > scan.min_count and is_allowed(scan, slot, feature):
                default, size = defaults[slot] - start, first_missing[slot] - start
                histogram, bin_at = scan.rearranged[thread], lists.bin_at[thread]
                totals = lists.node_totals[slot]
                _to_histogram(
                    scan.channels,
                    dealt[start:],
                    stop - start,
                    default,
                    size,
                    totals,
                    histogram,
                    bin_at,
                )
                bin_at[default], bin_at[size] = table.features[feature].default_bin, -1
                scan_ordered(scan, thread, slot, feature, histogram, 0, size, bin_at)


@subroutine
def _deal(lists: Lists, start: int, stop: int, cursors: np.ndarray, dealt: np.ndarray) -> None:
    rows, codes, marks, is_code = (
        lists.rows,
        lists.codes,
        lists.marks,
        simd.lane_numbers(4) == _CODE,
    )
    for entry in range(np.uint64(start), np.uint64(stop)):
        row = np.uint32(rows[entry])
        slot = np.uint32(marks[row, _SLOT])
        cursor = cursors[slot]
        cursors[slot] = cursor + 1
        simd.store(
            dealt, (cursor, 0), simd.where(is_code, codes[entry], simd.load(marks, (row, 0), 4))
        )


@inlined
def _to_histogram(
    channels: Channels,
    entries: np.ndarray,
    n_entries: int,
    default: int,
    size: int,
    totals: np.ndarray,
    histogram: np.ndarray,
    bin_at: np.ndarray,
) -> None:
    """The entry at `default` is a blank for the default bin; those from `size` on are missing."""
    weight_channel, by_class = channels.weight, channels.by_class
    for channel in range(len(histogram)):
        present = missing = simd.splat(np.int32(0), LANES)
        for start in range(0, n_entries, LANES):
            fields = simd.load(entries, (start, 0), _ENTRY_LANES)
            first, weights = simd.every(fields, _FIRST, 4), simd.every(fields, _WEIGHT, 4)
            if channel < weight_channel:
                amounts = simd.splat(np.int32(1), LANES)
            elif channel == weight_channel:
                amounts = weights
                simd.store(bin_at, start, simd.every(fields, _CODE, 4))
            else:
                amounts = (
                    simd.where(first == channel - weight_channel - 1, weights, 0)
                    if by_class
                    else first
                )
            simd.store(histogram, (channel, start), amounts)
            positions = simd.lane_numbers(LANES) + start
            present += simd.where((positions < size) & (positions != default), amounts, 0)
            missing += simd.where((positions >= size) & (positions < n_entries), amounts, 0)
        histogram[channel, size] = simd.lane_sum(missing)
        histogram[channel, default] = totals[channel] - simd.lane_sum(present + missing)
