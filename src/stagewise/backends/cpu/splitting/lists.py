"""Searching the features that have a list.

Nothing is stored between searches. One walk along a list, in bin order, deals its entries to the
nodes being searched; each node then scans a histogram of just the bins that it has rows in.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import BinnedTable
from stagewise.backends.cpu.partition import IN_BAG, Rows, span
from stagewise.backends.cpu.splitting.histograms import add_row, rounded, scales_of
from stagewise.backends.cpu.splitting.planning import Plan
from stagewise.backends.cpu.splitting.scan import (
    SEATS,
    Scan,
    fill_default_bin,
    is_allowed,
    scan_ordered,
)
from stagewise.backends.draft import Draft
from stagewise.runtime import simd
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.team import Team, parallel

_FIRST, _WEIGHT, _SEAT, _CODE = range(4)
_ENTRIES_PER_TASK = 16_384


class Lists(Struct):
    """Arrays from `totals` on have a row per thread."""

    rows: np.ndarray  # each list's rows and codes, in order of bin
    codes: np.ndarray
    task_starts: np.ndarray
    marks: np.ndarray  # for each row, its rounded statistics and its node's seat
    seat_starts: np.ndarray  # where each seat's entries go in `dealt`
    node_totals: np.ndarray  # seat, channel
    longest: int
    totals: np.ndarray  # channel, seat
    cursors: np.ndarray
    dealt: np.ndarray
    bin_at: np.ndarray


def new_lists(table: BinnedTable, scan: Scan, team: Team) -> Lists:
    longest, n_threads = np.diff(table.list_starts).max(), team.size
    firsts = np.arange(0, table.list_starts[-1], _ENTRIES_PER_TASK)
    lists = Lists(
        rows=np.empty_like(table.list_rows),
        codes=np.empty_like(table.list_codes),
        task_starts=np.unique([*table.list_starts.searchsorted(firsts), len(table.listed)]),
        marks=aligned_empty((table.n_rows, 4), np.int32),
        seat_starts=np.zeros(SEATS + 1, np.int64),
        node_totals=np.empty((SEATS, scan.channels.count), np.int32),
        longest=longest,
        totals=np.empty((n_threads, scan.channels.count, SEATS), np.int32),
        cursors=np.empty((n_threads, max(SEATS, len(scan.every_bin)) + 16), np.int64),
        dealt=aligned_empty((n_threads, min(table.n_rows, SEATS * longest) + longest, 4), np.int32),
        bin_at=np.empty((n_threads, len(scan.every_bin)), np.int32),
    )
    _sort_by_bin(team, len(table.listed), lists, table)
    return lists


def search_lists(
    lists: Lists, plan: Plan, scan: Scan, rows: Rows, draft: Draft, team: Team
) -> None:
    lists.totals[:] = 0
    _mark_rows(team, len(rows.order), lists, plan, scan, rows)
    lists.node_totals[:] = lists.totals.sum(axis=0).T
    counts = draft.nodes["count"][plan.seated[: plan.n_seats]]
    lists.seat_starts[1 : plan.n_seats + 1] = np.minimum(counts, lists.longest).cumsum()
    _search_some_lists(team, len(lists.task_starts) - 1, lists, plan.n_seats, scan, rows.table)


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
    for entry in range(start, stop):
        code = table.list_codes[entry]
        lists.rows[cursors[code]], lists.codes[cursors[code]] = table.list_rows[entry], code
        cursors[code] += 1


@parallel
def _mark_rows(shard: int, thread: int, lists: Lists, plan: Plan, scan: Scan, rows: Rows) -> None:
    first_row, order, totals = shard * rows.shard_size, rows.order[shard], lists.totals[thread]
    marks, statistics = lists.marks[first_row:], rows.statistics[first_row:]
    scales, weight_channel, by_class = (
        scales_of(scan.channels),
        scan.channels.weight,
        scan.channels.by_class,
    )
    for offset in range(min(rows.shard_size, len(marks))):
        marks[offset, _SEAT] = plan.n_seats  # a seat that nobody scans
    for seat in range(plan.n_seats):
        start, stop = span(rows, shard, plan.seated[seat], IN_BAG)
        for position in range(start, stop):
            offset = order[position]
            first, weight = rounded(statistics, offset, scales)
            marks[offset, _FIRST], marks[offset, _WEIGHT], marks[offset, _SEAT] = (
                first,
                weight,
                seat,
            )
            add_row(totals, seat, first, weight, weight_channel, by_class)


@parallel
def _search_some_lists(
    task: int, thread: int, lists: Lists, n_seats: int, scan: Scan, table: BinnedTable
) -> None:
    cursors, dealt, marks = lists.cursors[thread], lists.dealt[thread], lists.marks
    list_rows, codes, is_code = lists.rows, lists.codes, simd.lane_numbers(4) == _CODE
    for number in range(lists.task_starts[task], lists.task_starts[task + 1]):
        feature = table.listed[number]
        for seat in range(n_seats + 1):
            cursors[seat] = lists.seat_starts[seat]
        for entry in range(
            np.uint64(table.list_starts[number]), np.uint64(table.list_starts[number + 1])
        ):
            row = np.uint32(list_rows[entry])
            seat = np.uint32(marks[row, _SEAT])
            mark = simd.where(is_code, codes[entry], simd.load(marks, (row, 0), 4))
            simd.store(dealt, (cursors[seat], 0), mark)
            cursors[seat] += 1
        for seat in range(n_seats):
            start, stop = lists.seat_starts[seat], cursors[seat]
            # One side of any split holds nothing but entries.
            if stop - start >= scan.min_count and is_allowed(scan, seat, feature):
                default_bin = table.features[feature].default_bin
                size = _compact(
                    lists,
                    scan,
                    thread,
                    seat,
                    dealt[start:stop],
                    default_bin,
                    scan.bins.n_bins[feature],
                )
                scan_ordered(
                    scan,
                    thread,
                    seat,
                    feature,
                    scan.rearranged[thread],
                    0,
                    size,
                    lists.bin_at[thread],
                )


@subroutine
def _compact(
    lists: Lists,
    scan: Scan,
    thread: int,
    seat: int,
    entries: np.ndarray,
    default_bin: int,
    n_bins: int,
) -> int:
    """Build a histogram of the entries' bins, the default bin and the missing bin."""
    histogram, bin_at = scan.rearranged[thread], lists.bin_at[thread]
    weight_channel, by_class = scan.channels.weight, scan.channels.by_class
    for channel in range(len(histogram)):
        for start in range(0, min(len(entries) + 2, n_bins + 1), 16):
            simd.store(histogram, (channel, start), simd.splat(np.int32(0), 16))
    position, previous, default = -1, -1, -1
    for entry in range(len(entries)):
        code = entries[entry, _CODE]
        if default < 0 and code > default_bin:
            position = default = position + 1
        position += code != previous
        previous = bin_at[np.uint64(position)] = code
        add_row(
            histogram,
            np.uint64(position),
            entries[entry, _FIRST],
            entries[entry, _WEIGHT],
            weight_channel,
            by_class,
        )
    if default < 0:
        position = default = position + 1
    bin_at[default] = default_bin
    size = position if previous == n_bins else position + 1
    fill_default_bin(histogram, default, size, lists.node_totals[seat])
    return size
