"""Once a tree is grown: each row's leaf, each leaf's sums, and the scores that follow."""

import math

import numpy as np

from stagewise.backends.cpu.partition import IN_BAG, OUT_OF_BAG, RowPartition, row_range
from stagewise.backends.cpu.routing import Router, route
from stagewise.runtime import simd
from stagewise.runtime.compiling import brief_kernel, subroutine
from stagewise.runtime.scalars import int64, uint64
from stagewise.runtime.sums import add_to, load_pair, plus, store_pair
from stagewise.runtime.threads import parallel
from stagewise.tree.freezing import NOT_A_LEAF

COPIES = 4  # of a thread's sums, so that a row need not wait for its neighbour in the same leaf


@parallel
def sum_leaves(
    task: int,
    thread: int,
    rows: RowPartition,
    leaf_ids: np.ndarray,
    by_class: bool,
    weights: np.ndarray,
    leaf_of_row: np.ndarray,
    partials: np.ndarray,
) -> None:
    """Fill `leaf_of_row` for some chunks, and sum each leaf's unrounded statistics and weights.

    `leaf_ids` comes from `freeze`. The last of a node's cells in `partials` is for weights.
    """
    n_chunks, n_tasks, sums = len(rows.order), len(partials), partials[task]
    n_cells = sums.shape[1] // len(leaf_ids)
    for chunk in range(task * n_chunks // n_tasks, (task + 1) * n_chunks // n_tasks):
        first_row, order = chunk * rows.chunk_size, rows.order[chunk]
        leaves, statistics = leaf_of_row[first_row:], rows.statistics[first_row:]
        for node in range(len(leaf_ids)):
            if leaf_ids[node] == NOT_A_LEAF:
                continue
            start, stop = row_range(rows, chunk, leaf_ids[node], OUT_OF_BAG)
            for position in range(start, stop):
                leaves[order[position]] = node
            start, stop = row_range(rows, chunk, leaf_ids[node], IN_BAG)
            _sum_in_bag(order[start:stop], node, leaves, statistics, by_class, sums, node * n_cells)
            cell = (node + 1) * n_cells - 1
            weight = sums[0, cell], sums[1, cell]
            if len(weights):
                for position in range(start, stop):
                    weight = plus(weight, weights[uint64(first_row) + order[position]])
            else:
                weight = weight[0] + int64(stop - start), weight[1]
            sums[0, cell], sums[1, cell] = weight


@subroutine
def _sum_in_bag(
    offsets: np.ndarray,
    node: int,
    leaves: np.ndarray,
    statistics: np.ndarray,
    by_class: bool,
    sums: np.ndarray,
    cell: int,
) -> None:
    if by_class:
        for offset in offsets:
            leaves[offset] = node
            add_to(sums, cell + int64(statistics[offset, 0]), np.float64(statistics[offset, 1]))
        return
    running = load_pair(sums, cell)
    for offset in offsets:
        leaves[offset] = node
        running = plus(running, simd.convert(simd.load(statistics, (offset, 0), 2), np.float64))
    store_pair(sums, cell, running)


@parallel
def sum_all_rows(
    chunk: int,
    thread: int,
    rows: RowPartition,
    router: Router,
    leaf_ids: np.ndarray,
    rounders: np.ndarray,
    weights: np.ndarray,
    leaf_of_row: np.ndarray,
    partials: np.ndarray,
) -> None:
    """Like `sum_leaves`, after gradient sampling: over all training rows, in or out of the bag."""
    start = chunk * rows.chunk_size
    stop = min(start + rows.chunk_size, len(leaf_of_row))
    if len(rows.in_bag):  # the other rows were partitioned too
        _label_partitioned(rows, chunk, leaf_ids, leaf_of_row[start:])
    else:
        route(router, start, stop, leaf_of_row)
    statistics, own_partials = rows.statistics[start:stop], partials[thread * COPIES :]
    _add_rounded(leaf_of_row[start:], statistics, weights[start:], rounders, own_partials)


@subroutine
def _label_partitioned(
    rows: RowPartition, chunk: int, leaf_ids: np.ndarray, leaves: np.ndarray
) -> None:
    for node in range(len(leaf_ids)):
        if leaf_ids[node] != NOT_A_LEAF:
            for kind in (IN_BAG, OUT_OF_BAG):
                start, stop = row_range(rows, chunk, leaf_ids[node], kind)
                for offset in rows.order[chunk, start:stop]:
                    leaves[offset] = node


def rounders_for(*totals: float) -> np.ndarray:
    """Adding and subtracting these rounds terms so that sums up to 4 * `totals` are exact."""
    return np.array([math.ldexp(6.0, math.frexp(total)[1]) for total in totals])


@subroutine
def _add_rounded(
    leaves: np.ndarray,
    statistics: np.ndarray,
    weights: np.ndarray,
    rounders: np.ndarray,
    partials: np.ndarray,
) -> None:
    """Exact sums do not depend on order, and need no compensation."""
    rounder = simd.load(rounders, 0, 2)
    for row in range(len(statistics)):
        sums, cell = partials[uint64(row) & uint64(COPIES - 1)], uint64(3 * leaves[row])
        terms = simd.convert(simd.load(statistics, (row, 0), 2), np.float64) + rounder - rounder
        simd.store(sums, (0, cell), simd.load(sums, (0, cell), 2) + terms)
        if len(weights):
            add_to(sums, cell + uint64(2), weights[row])
        else:
            sums[0, cell + uint64(2)] += 1


@brief_kernel
def place_groups(
    rows: RowPartition, leaf_ids: np.ndarray, places: np.ndarray, starts: np.ndarray
) -> None:
    """With in-bag rows grouped by leaf, find where each leaf starts, and each chunk within it."""
    position = 0
    for node in range(len(leaf_ids)):
        starts[node] = position
        if leaf_ids[node] == NOT_A_LEAF:
            continue
        for chunk in range(len(rows.order)):
            start, stop = row_range(rows, chunk, leaf_ids[node], IN_BAG)
            places[chunk, node] = position
            position += int64(stop - start)
    starts[len(leaf_ids)] = position


@parallel
def group_by_leaf(
    chunk: int,
    thread: int,
    rows: RowPartition,
    leaf_ids: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    grouped: np.ndarray,
) -> None:
    order, own = rows.order[chunk], values[chunk * rows.chunk_size :]
    for node in range(len(leaf_ids)):
        if leaf_ids[node] != NOT_A_LEAF:
            start, stop = row_range(rows, chunk, leaf_ids[node], IN_BAG)
            into = grouped[places[chunk, node] :]
            for position in range(start, stop):
                into[position - start] = own[order[position]]
