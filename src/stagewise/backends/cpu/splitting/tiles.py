"""Searching the features that have a column: build, subtract and scan while a tile is in cache."""

import numpy as np

from stagewise.backends.cpu.binning.layout import BinnedTable
from stagewise.backends.cpu.splitting.categories import scan_categories
from stagewise.backends.cpu.splitting.cuts import scan_ordered
from stagewise.backends.cpu.splitting.histograms import build_histogram, combine
from stagewise.backends.cpu.splitting.planning import NONE, Plan
from stagewise.backends.cpu.splitting.scan import (
    Scan,
    is_allowed,
)
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.instructions import atomic_add
from stagewise.runtime.threads import parallel, parallel_subroutine
from stagewise.tree.growing import GrowingTree


@parallel_subroutine
def search_tile(task: int, thread: int, plan: Plan, growing: GrowingTree) -> None:
    rows, scan = plan.rows, plan.scan
    number = plan.n_jobs - 1
    while plan.jobs[number].first_task > task:
        number -= 1
    job, n_chunks = plan.jobs[number], len(rows.order)
    tile_number, piece = (
        (task - job.first_task) // job.n_pieces,
        (task - job.first_task) % job.n_pieces,
    )
    tile, first_partial = (
        rows.table.tiles[tile_number],
        job.first_partial + tile_number * job.n_pieces,
    )
    own = first_partial + piece if job.n_pieces > 1 else len(plan.unfinished) + thread
    histogram = plan.partials[own]
    chunks = piece * n_chunks // job.n_pieces, (piece + 1) * n_chunks // job.n_pieces
    build_histogram(rows, scan.channels, tile, job.node, chunks, plan.scratch, thread, histogram)

    # Whoever finishes last adds up the pieces.
    if job.n_pieces > 1:
        if atomic_add(plan.unfinished, first_partial, -1) > 1:
            return
        for other in range(first_partial, first_partial + job.n_pieces):
            if other != own:
                combine(histogram, 0, plan.partials[other], tile.n_bins, 1, 1)

    if len(plan.pooled):
        combine(plan.pooled[number], tile.first_bin, histogram, tile.n_bins, 0, 1)
    else:
        _finish_tile(plan, growing, job, tile_number, histogram, thread)


@parallel
def search_pooled_tile(task: int, thread: int, plan: Plan, growing: GrowingTree) -> None:
    """The rest of `search_tile`, once the crew has added up its histograms."""
    tiles = plan.rows.table.tiles
    number, tile_number = task // len(tiles), task % len(tiles)
    tile, histogram = tiles[tile_number], plan.partials[len(plan.unfinished) + thread]
    for channel in range(len(histogram)):
        source, target = plan.pooled[number, channel][tile.first_bin :], histogram[channel]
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
    """Scan the node's histogram, store it, and get its sibling's from it."""
    scan, table, place = plan.scan, plan.rows.table, growing.nodes[job.node].histogram
    first_bin, n_bins = table.tiles[tile_number].first_bin, table.tiles[tile_number].n_bins
    if job.slot != NONE:
        _scan_tile(scan, thread, job.slot, table, tile_number, histogram, first_bin)
    if place != NONE:
        combine(plan.store[place], first_bin, histogram, n_bins, 0, 1)
    if job.sibling != NONE:
        inherited = plan.store[growing.nodes[job.sibling].histogram]
        combine(inherited, first_bin, histogram, n_bins, 1, -1)
        _scan_tile(scan, thread, job.sibling_slot, table, tile_number, inherited, 0)


@subroutine
def _scan_tile(
    scan: Scan,
    thread: int,
    slot: int,
    table: BinnedTable,
    tile_number: int,
    histogram: np.ndarray,
    origin: int,
) -> None:
    """`origin` is the table's bin that `histogram` starts at."""
    tile, totals, has_totals = table.tiles[tile_number], scan.totals[thread], False
    for member in range(tile.first_member, tile.first_member + tile.n_members):
        feature = table.members[member]
        if not is_allowed(scan, slot, feature):
            continue
        place, size = table.features[feature], scan.bins.n_bins[feature]
        source, first = histogram, table.columns[place.column].first_bin - origin
        if scan.bins.is_category[feature]:
            scan_categories(scan, thread, slot, feature, histogram, first)
            continue
        if place.first_code:
            if not has_totals:
                _add_up(histogram, first, table.columns[place.column].n_bins, totals)
                has_totals = True
            source = scan.rearranged[thread]
            for channel in range(len(histogram)):
                rest = totals[channel]  # the default bin has whatever the others lack
                for code in range(size + 1):
                    source[channel, code] = histogram[channel, first + place.first_code + code]
                    rest -= source[channel, code]
                source[channel, place.default_bin] = rest
            first = 0
        scan_ordered(scan, thread, slot, feature, source, first, size, scan.every_bin)


@subroutine
def _add_up(histogram: np.ndarray, first: int, n_bins: int, totals: np.ndarray) -> None:
    for channel in range(len(histogram)):
        total = 0
        for code in range(n_bins):
            total += histogram[channel, np.uint64(first + code)]
        totals[channel] = total
