"""Searching the sparse features, which are stored as their entries outside the default bin.

No histograms are cached. One pass over a feature's entries, in bin order, groups them by node. Each
node then scans a histogram with a position for each of its entries, one for the default bin (the
node's total less its entries) and one for the missing bin.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import LANES, BinnedTable
from stagewise.backends.cpu.partition import IN_BAG, row_range
from stagewise.backends.cpu.splitting.histograms import Channels, add_row, rounded, scales_of
from stagewise.backends.cpu.splitting.planning import Plan
from stagewise.backends.cpu.splitting.search import SLOTS, SplitSearch, is_allowed
from stagewise.backends.cpu.splitting.thresholds import scan_ordered
from stagewise.runtime import simd
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel
from stagewise.tree.growing import GrowingTree

_FIRST, _WEIGHT, _SLOT, _CODE = range(4)
_ENTRY_LANES = 4 * LANES
_ENTRIES_PER_TASK = 16_384


class SparseSearch(Struct):
    """Arrays from `totals` on have a row per thread."""

    rows: np.ndarray  # each feature's entries, in order of bin
    codes: np.ndarray
    breaks: np.ndarray  # each feature's first entry above the default bin, and first missing one
    task_starts: np.ndarray
    row_info: np.ndarray  # for each row, its rounded statistics and its node's slot
    slot_starts: np.ndarray  # where each slot's entries go in `grouped`
    node_totals: np.ndarray  # slot, channel
    longest: int  # the most entries that a feature has
    totals: np.ndarray  # channel, slot
    cursors: np.ndarray
    grouped: np.ndarray
    bin_at: np.ndarray


def new_sparse_search(table: BinnedTable, search: SplitSearch, pool: ThreadPool) -> SparseSearch:
    longest, n_threads = np.diff(table.sparse_starts).max(), pool.size
    starts, n_features = table.sparse_starts, len(table.sparse_features)
    firsts = np.arange(0, starts[-1], _ENTRIES_PER_TASK)
    room = min(table.n_rows, SLOTS * longest) + longest + 2 * SLOTS + LANES
    sparse = SparseSearch(
        rows=np.empty_like(table.sparse_rows),
        codes=np.empty_like(table.sparse_codes),
        breaks=np.empty((n_features, 2), np.int64),
        task_starts=np.unique([*starts.searchsorted(firsts), n_features]),
        row_info=aligned_empty((table.n_rows, 4), np.int32),
        slot_starts=np.zeros(SLOTS + 1, np.int64),
        node_totals=np.empty((SLOTS, search.channels.count), np.int32),
        longest=longest,
        totals=np.empty((n_threads, search.channels.count, SLOTS), np.int32),
        cursors=np.empty((n_threads, max(3 * SLOTS, table.bins.n_bins.max()) + 16), np.int64),
        grouped=aligned_empty((n_threads, room, 4), np.int32),
        bin_at=np.empty((n_threads, len(search.every_bin)), np.int32),
    )
    _sort_by_bin(pool, n_features, sparse, table)
    return sparse


def search_sparse(sparse: SparseSearch, plan: Plan, growing: GrowingTree, pool: ThreadPool) -> None:
    sparse.totals[:] = 0
    _fill_row_info(pool, len(plan.rows.order), sparse, plan)
    sparse.node_totals[:] = sparse.totals.sum(axis=0).T
    counts = growing.nodes["count"][plan.slot_nodes[: plan.n_slots]]
    sparse.slot_starts[1 : plan.n_slots + 1] = (np.minimum(counts, sparse.longest) + 1).cumsum()
    _search_features(pool, len(sparse.task_starts) - 1, sparse, plan)


@parallel
def _sort_by_bin(number: int, thread: int, sparse: SparseSearch, table: BinnedTable) -> None:
    """A counting sort."""
    start, stop = table.sparse_starts[number], table.sparse_starts[number + 1]
    cursors, n_codes = sparse.cursors[thread], table.bins.n_bins[table.sparse_features[number]] + 1
    for code in range(n_codes):
        cursors[code] = 0
    for entry in range(start, stop):
        cursors[table.sparse_codes[entry]] += 1
    position = start
    for code in range(n_codes):
        cursors[code], position = position, position + cursors[code]
    sparse.breaks[number, 0] = cursors[table.features[table.sparse_features[number]].default_bin]
    sparse.breaks[number, 1] = cursors[n_codes - 1]
    for entry in range(start, stop):
        code = table.sparse_codes[entry]
        sparse.rows[cursors[code]], sparse.codes[cursors[code]] = table.sparse_rows[entry], code
        cursors[code] += 1


@parallel
def _fill_row_info(chunk: int, thread: int, sparse: SparseSearch, plan: Plan) -> None:
    search, rows = plan.search, plan.rows
    first_row, order, totals = chunk * rows.chunk_size, rows.order[chunk], sparse.totals[thread]
    row_info, statistics = sparse.row_info[first_row:], rows.statistics[first_row:]
    scales = scales_of(search.channels)
    weight_channel, by_class = search.channels.weight, search.channels.by_class
    for offset in range(min(rows.chunk_size, len(row_info))):
        row_info[offset, _SLOT] = plan.n_slots  # a spare slot, never scanned
    for slot in range(plan.n_slots):
        start, stop = row_range(rows, chunk, plan.slot_nodes[slot], IN_BAG)
        for position in range(start, stop):
            offset = order[position]
            first, weight = rounded(statistics, offset, scales)
            row_info[offset, _FIRST], row_info[offset, _WEIGHT] = first, weight
            row_info[offset, _SLOT] = slot
            add_row(totals, slot, first, weight, weight_channel, by_class)


@parallel
def _search_features(task: int, thread: int, sparse: SparseSearch, plan: Plan) -> None:
    n_slots, search, table = plan.n_slots, plan.search, plan.rows.table
    cursors, grouped = sparse.cursors[thread], sparse.grouped[thread]
    defaults, first_missing = cursors[SLOTS + 1 :], cursors[2 * SLOTS + 1 :]
    for number in range(sparse.task_starts[task], sparse.task_starts[task + 1]):
        feature, starts = table.sparse_features[number], table.sparse_starts
        above_default, missing = sparse.breaks[number, 0], sparse.breaks[number, 1]
        for slot in range(n_slots + 1):
            cursors[slot] = sparse.slot_starts[slot]
        _group_by_node(sparse, starts[number], above_default, cursors, grouped)
        for slot in range(n_slots):
            defaults[slot], cursors[slot] = cursors[slot], cursors[slot] + 1
        _group_by_node(sparse, above_default, missing, cursors, grouped)
        for slot in range(n_slots):
            first_missing[slot] = cursors[slot]
        _group_by_node(sparse, missing, starts[number + 1], cursors, grouped)
        for slot in range(n_slots):
            start, stop = sparse.slot_starts[slot], cursors[slot]
            # The side without the default bin has only entries, so it needs enough of them.
            if stop - start > search.min_count and is_allowed(search, slot, feature):
                default, size = defaults[slot] - start, first_missing[slot] - start
                histogram, bin_at = search.rearranged[thread], sparse.bin_at[thread]
                entries, totals = grouped[start:], sparse.node_totals[slot]
                _to_histogram(
                    search.channels, entries, stop - start, default, size, totals, histogram, bin_at
                )
                bin_at[default], bin_at[size] = table.features[feature].default_bin, -1
                scan_ordered(search, thread, slot, feature, histogram, 0, size, bin_at)


@subroutine
def _group_by_node(
    sparse: SparseSearch, start: int, stop: int, cursors: np.ndarray, grouped: np.ndarray
) -> None:
    """Append each entry, with its row's statistics, to the group of its row's node."""
    rows, codes, row_info = sparse.rows, sparse.codes, sparse.row_info
    is_code = simd.lane_numbers(4) == _CODE
    for entry in range(np.uint64(start), np.uint64(stop)):
        row = np.uint32(rows[entry])
        slot = np.uint32(row_info[row, _SLOT])
        cursor = cursors[slot]
        cursors[slot] = cursor + 1
        fields = simd.where(is_code, codes[entry], simd.load(row_info, (row, 0), 4))
        simd.store(grouped, (cursor, 0), fields)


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
    """The entry at `default` stands for the default bin; those from `size` on are missing."""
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
            elif by_class:
                amounts = simd.where(first == channel - weight_channel - 1, weights, 0)
            else:
                amounts = first
            simd.store(histogram, (channel, start), amounts)
            positions = simd.lane_numbers(LANES) + start
            present += simd.where((positions < size) & (positions != default), amounts, 0)
            missing += simd.where((positions >= size) & (positions < n_entries), amounts, 0)
        histogram[channel, size] = simd.lane_sum(missing)
        histogram[channel, default] = totals[channel] - simd.lane_sum(present + missing)
