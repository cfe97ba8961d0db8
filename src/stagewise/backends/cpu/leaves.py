"""Once a tree stands: each row's leaf, each leaf's sums, and the scores that follow."""

import numpy as np

from stagewise.backends.cpu.partition import IN_BAG, PASSENGERS, Rows, span
from stagewise.backends.cpu.sums import add_to, load_pair, plus, store_pair
from stagewise.runtime import simd
from stagewise.runtime.compiling import brief_kernel, subroutine
from stagewise.runtime.scalars import int64, uint64
from stagewise.runtime.threads import parallel

BLOCK = 8192  # rows in a task of a plain pass
NOT_A_LEAF = -1


@parallel
def visit_leaves(
    task: int,
    thread: int,
    rows: Rows,
    drafted: np.ndarray,
    by_class: bool,
    weights: np.ndarray,
    leaf_of_row: np.ndarray,
    partials: np.ndarray,
) -> None:
    """Label the rows of some chunks, and add up their unrounded statistics and their weights.

    `drafted` gives each leaf's number in the draft. The last of a node's cells is for weights.
    """
    n_chunks, n_tasks, sums = len(rows.order), len(partials), partials[task]
    n_cells = sums.shape[1] // len(drafted)
    for chunk in range(task * n_chunks // n_tasks, (task + 1) * n_chunks // n_tasks):
        first_row, order = chunk * rows.chunk_size, rows.order[chunk]
        labels, statistics = leaf_of_row[first_row:], rows.statistics[first_row:]
        for node in range(len(drafted)):
            if drafted[node] == NOT_A_LEAF:
                continue
            start, stop = span(rows, chunk, drafted[node], PASSENGERS)
            for position in range(start, stop):
                labels[order[position]] = node
            start, stop = span(rows, chunk, drafted[node], IN_BAG)
            _add_up(order[start:stop], node, labels, statistics, by_class, sums, node * n_cells)
            cell = (node + 1) * n_cells - 1
            weight = sums[0, cell] + (0 if len(weights) else int64(stop - start)), sums[1, cell]
            for position in range(start, stop if len(weights) else start):
                weight = plus(weight, weights[uint64(first_row) + order[position]])
            sums[0, cell], sums[1, cell] = weight


@subroutine
def _add_up(
    offsets: np.ndarray,
    node: int,
    labels: np.ndarray,
    statistics: np.ndarray,
    by_class: bool,
    sums: np.ndarray,
    cell: int,
) -> None:
    if by_class:
        for offset in offsets:
            labels[offset] = node
            add_to(sums, cell + int64(statistics[offset, 0]), np.float64(statistics[offset, 1]))
        return
    running = load_pair(sums, cell)
    for offset in offsets:
        labels[offset] = node
        running = plus(running, simd.convert(simd.load(statistics, (offset, 0), 2), np.float64))
    store_pair(sums, cell, running)


@parallel
def add_leaf_values(
    block: int, thread: int, scores: np.ndarray, leaf_of_row: np.ndarray, values: np.ndarray
) -> None:
    for row in range(uint64(block * BLOCK), uint64(min(block * BLOCK + BLOCK, len(scores)))):
        scores[row] += values[np.uint32(leaf_of_row[row])]


@brief_kernel
def place_groups(rows: Rows, drafted: np.ndarray, places: np.ndarray, starts: np.ndarray) -> None:
    """With the bag's rows grouped by leaf, find where each leaf starts, and each chunk in it."""
    position = 0
    for node in range(len(drafted)):
        starts[node] = position
        for chunk in range(len(rows.order) if drafted[node] != NOT_A_LEAF else 0):
            start, stop = span(rows, chunk, drafted[node], IN_BAG)
            places[chunk, node] = position
            position += int64(stop - start)
    starts[len(drafted)] = position


@parallel
def group_by_leaf(
    chunk: int,
    thread: int,
    rows: Rows,
    drafted: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    grouped: np.ndarray,
) -> None:
    order, own = rows.order[chunk], values[chunk * rows.chunk_size :]
    for node in range(len(drafted)):
        if drafted[node] != NOT_A_LEAF:
            start, stop = span(rows, chunk, drafted[node], IN_BAG)
            into = grouped[places[chunk, node] :]
            for position in range(start, stop):
                into[position - start] = own[order[position]]
