"""Searching the dense features, a tile at a time, so that its histogram stays in the CPU cache."""

import numpy as np

from stagewise.backends.cpu.binning.layout import BinnedTable
from stagewise.backends.cpu.splitting.categories import scan_categories
from stagewise.backends.cpu.splitting.histograms import (
    ADD,
    COPY,
    SUBTRACT,
    build_histogram,
    combine,
    sum_bins,
)
from stagewise.backends.cpu.splitting.planning import NONE, Plan, plan_search
from stagewise.backends.cpu.splitting.search import SplitSearch, is_allowed
from stagewise.backends.cpu.splitting.thresholds import scan_ordered
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.threads import ThreadPool, parallel, parallel_subroutine
from stagewise.tree.growing import GrowingTree

Columns = tuple[int, int]  # the first, and one past the last


@subroutine
def search_dense(plan: Plan, growing: GrowingTree, pool: ThreadPool) -> None:
    n_threads = -(-pool.size // pool.n_callers)
    _build_tile(pool, plan_search(plan, growing, n_threads), (plan, growing))
    _merge_slice(pool, plan.n_merges * plan.n_slices, (plan, growing))


@parallel_subroutine
def _build_tile(task: int, thread: int, plan: Plan, growing: GrowingTree) -> None:
    """Build one job's histogram for one tile, from all of the node's rows or from a part."""
    rows, search = plan.rows, plan.search
    number = plan.n_jobs - 1
    while plan.jobs[number].first_task > task:
        number -= 1
    job, n_chunks = plan.jobs[number], len(rows.order)
    tile_number, part = divmod(task - job.first_task, job.n_parts)
    tile = rows.table.tiles[tile_number]
    is_whole = job.first_partial == NONE
    histogram = plan.partials[thread if is_whole else job.first_partial + task - job.first_task]
    chunks = part * n_chunks // job.n_parts, (part + 1) * n_chunks // job.n_parts
    build_histogram(rows, search.channels, tile, job.node, chunks, plan.scratch, thread, histogram)
    if is_whole:
        columns = tile.first_column, tile.first_column + tile.width
        _finish(plan, growing, number, columns, histogram, tile.first_bin, thread)


@parallel_subroutine
def _merge_slice(task: int, thread: int, plan: Plan, growing: GrowingTree) -> None:
    """Add up the parts of one job's histogram, for some of a tile's columns."""
    merge, piece = divmod(task, plan.n_slices)
    number, tile_number = plan.merges[merge, 0], plan.merges[merge, 1]
    job, tile = plan.jobs[number], plan.rows.table.tiles[tile_number]
    columns = _slice_of(tile.first_column, tile.width, piece, plan.n_slices)
    bins = plan.first_bins[columns[0]], plan.first_bins[columns[1]]
    parts, origin = plan.partials[job.first_partial + tile_number * job.n_parts :], tile.first_bin
    for part in range(1, job.n_parts):
        combine(parts[0], origin, parts[part], origin, bins, ADD)
    _finish(plan, growing, number, columns, parts[0], origin, thread)


@parallel
def search_reduced(
    task: int, thread: int, plan: Plan, growing: GrowingTree, columns: Columns, n_slices: int
) -> None:
    """Search a slice of these columns for one job, once the workers have summed its histogram."""
    number, piece = divmod(task, n_slices)
    own = _slice_of(columns[0], columns[1] - columns[0], piece, n_slices)
    _search(plan, growing, plan.jobs[number], own, plan.reduced[number], 0, thread)


@subroutine
def _slice_of(first: int, width: int, piece: int, n_slices: int) -> Columns:
    return first + width * piece // n_slices, first + width * (piece + 1) // n_slices


@subroutine
def _finish(
    plan: Plan,
    growing: GrowingTree,
    number: int,
    columns: Columns,
    histogram: np.ndarray,
    origin: int,
    thread: int,
) -> None:
    """`origin` is the table's bin that `histogram` starts at."""
    if len(plan.reduced):
        bins = plan.first_bins[columns[0]], plan.first_bins[columns[1]]
        combine(plan.reduced[number], 0, histogram, origin, bins, COPY)
    else:
        _search(plan, growing, plan.jobs[number], columns, histogram, origin, thread)


@subroutine
def _search(
    plan: Plan,
    growing: GrowingTree,
    job: np.record,
    columns: Columns,
    histogram: np.ndarray,
    origin: int,
    thread: int,
) -> None:
    """Scan the node's histogram, cache it, and get and scan its sibling's by subtraction."""
    search, table, place = plan.search, plan.rows.table, growing.nodes[job.node].histogram
    bins = plan.first_bins[columns[0]], plan.first_bins[columns[1]]
    first, stop = plan.first_features[columns[0]], plan.first_features[columns[1]]
    features = table.dense_features[first:stop]
    if job.slot != NONE:
        _scan(search, thread, job.slot, table, features, histogram, origin)
    if place != NONE:
        combine(plan.cache[place], 0, histogram, origin, bins, COPY)
    if job.sibling != NONE:
        sibling = plan.cache[growing.nodes[job.sibling].histogram]
        combine(sibling, 0, histogram, origin, bins, SUBTRACT)
        _scan(search, thread, job.sibling_slot, table, features, sibling, 0)


@subroutine
def _scan(
    search: SplitSearch,
    thread: int,
    slot: int,
    table: BinnedTable,
    features: np.ndarray,
    histogram: np.ndarray,
    origin: int,
) -> None:
    totals, has_totals = search.totals[thread], False
    for feature in features:
        if not is_allowed(search, slot, feature):
            continue
        place, size = table.features[feature], search.bins.n_bins[feature]
        column = table.columns[place.column]
        source, first = histogram, column.first_bin - origin
        if search.bins.is_category[feature]:
            scan_categories(search, thread, slot, feature, histogram, first)
            continue
        if place.first_code:  # unbundle this feature's bins
            if not has_totals:
                for channel in range(len(histogram)):
                    totals[channel] = sum_bins(histogram[channel], first, column.n_bins)
                has_totals = True
            source = search.rearranged[thread]
            for channel in range(len(histogram)):
                rest = totals[channel]  # the default bin has whatever the others lack
                for code in range(size + 1):
                    source[channel, code] = histogram[channel, first + place.first_code + code]
                    rest -= source[channel, code]
                source[channel, place.default_bin] = rest
            first = 0
        scan_ordered(search, thread, slot, feature, source, first, size, search.every_bin)
