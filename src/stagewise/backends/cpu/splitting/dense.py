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
from stagewise.backends.cpu.splitting.planning import NONE, Plan
from stagewise.backends.cpu.splitting.search import SplitSearch, is_allowed
from stagewise.backends.cpu.splitting.thresholds import scan_ordered
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.instructions import atomic_add
from stagewise.runtime.threads import parallel, parallel_subroutine
from stagewise.tree.growing import GrowingTree


@parallel_subroutine
def search_tile(task: int, thread: int, plan: Plan, growing: GrowingTree) -> None:
    """Build one job's histogram for one tile, from all of the node's rows or from a part."""
    rows, search = plan.rows, plan.search
    number = plan.n_jobs - 1
    while plan.jobs[number].first_task > task:
        number -= 1
    job, n_chunks = plan.jobs[number], len(rows.order)
    tile_number, part = divmod(task - job.first_task, job.n_parts)
    tile = rows.table.tiles[tile_number]
    first_partial = job.first_partial + tile_number * job.n_parts
    own = first_partial + part if job.n_parts > 1 else len(plan.unfinished) + thread
    histogram = plan.partials[own]
    chunks = part * n_chunks // job.n_parts, (part + 1) * n_chunks // job.n_parts
    build_histogram(rows, search.channels, tile, job.node, chunks, plan.scratch, thread, histogram)

    # The thread that finishes last adds up the parts.
    if job.n_parts > 1:
        if atomic_add(plan.unfinished, first_partial, -1) > 1:
            return
        for other in range(first_partial, first_partial + job.n_parts):
            if other != own:
                combine(histogram, 0, plan.partials[other], tile.n_bins, ADD)

    if len(plan.reduced):
        combine(plan.reduced[number], tile.first_bin, histogram, tile.n_bins, COPY)
    else:
        _finish_tile(plan, growing, job, tile_number, histogram, thread)


@parallel
def search_reduced_tile(task: int, thread: int, plan: Plan, growing: GrowingTree) -> None:
    """The rest of `search_tile`, once the workers have all-reduced their histograms."""
    tiles = plan.rows.table.tiles
    number, tile_number = task // len(tiles), task % len(tiles)
    tile, histogram = tiles[tile_number], plan.partials[len(plan.unfinished) + thread]
    for channel in range(len(histogram)):
        source, target = plan.reduced[number, channel][tile.first_bin :], histogram[channel]
        for bin in range(tile.n_bins):
            target[bin] = source[bin]
    _finish_tile(plan, growing, plan.jobs[number], tile_number, histogram, thread)


@subroutine
def _finish_tile(
    plan: Plan,
    growing: GrowingTree,
    job: np.record,
    tile_number: int,
    histogram: np.ndarray,
    thread: int,
) -> None:
    """Scan the node's histogram, cache it, and get and scan its sibling's by subtraction."""
    search, table, place = plan.search, plan.rows.table, growing.nodes[job.node].histogram
    first_bin, n_bins = table.tiles[tile_number].first_bin, table.tiles[tile_number].n_bins
    if job.slot != NONE:
        _scan_tile(search, thread, job.slot, table, tile_number, histogram, first_bin)
    if place != NONE:
        combine(plan.cache[place], first_bin, histogram, n_bins, COPY)
    if job.sibling != NONE:
        sibling = plan.cache[growing.nodes[job.sibling].histogram]
        combine(sibling, first_bin, histogram, n_bins, SUBTRACT)
        _scan_tile(search, thread, job.sibling_slot, table, tile_number, sibling, 0)


@subroutine
def _scan_tile(
    search: SplitSearch,
    thread: int,
    slot: int,
    table: BinnedTable,
    tile_number: int,
    histogram: np.ndarray,
    origin: int,
) -> None:
    """`origin` is the table's bin that `histogram` starts at."""
    tile, totals, has_totals = table.tiles[tile_number], search.totals[thread], False
    for index in range(tile.first_feature, tile.first_feature + tile.n_features):
        feature = table.dense_features[index]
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
