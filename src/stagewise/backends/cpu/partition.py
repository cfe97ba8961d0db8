"""Which rows are in which node.

Rows are dealt into chunks, by their number alone. A chunk keeps its own list of 16-bit row
offsets, in which every node has two ranges: rows in the bag, which the tree learns from, and
passengers (out of the bag, or held out for validation), which only need to reach their leaf.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import NOWHERE, BinnedTable
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import add_in_any_order
from stagewise.runtime.scalars import int64, uint64
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import parallel, parallel_subroutine
from stagewise.tree.growing import BATCH, GrowingTree

IN_BAG, PASSENGERS = 0, 1
_LARGEST_CHUNK = 2**15


class Rows(Struct):
    table: BinnedTable
    statistics: np.ndarray  # float32, a pair for each training row; see `Criterion`
    in_bag: np.ndarray  # a flag for each training row, or empty if all are
    chunk_size: int
    order: np.ndarray  # chunk, position
    ranges: np.ndarray  # chunk, node, IN_BAG or PASSENGERS, start or stop
    mass: (
        np.ndarray
    )  # for each chunk, the sum of the sizes of each statistic, and of the first's squares
    goes_left: np.ndarray  # for each split in the batch, a flag for each code
    spare: np.ndarray  # for each thread, room for a chunk's offsets
    spread: np.ndarray  # for each thread, room for a chunk's codes


def new_rows(table: BinnedTable, n_train: int, n_nodes: int, n_threads: int) -> Rows:
    # A power of two shares out evenly; small tables get a few chunks so that threads can help.
    wanted = max(table.n_rows / _LARGEST_CHUNK, min(table.n_rows / 4096, 8), 1)
    n_chunks = 2 ** int(np.ceil(np.log2(wanted)))
    chunk_size = -(-table.n_rows // n_chunks) or 1
    n_chunks = -(-table.n_rows // chunk_size) or 1
    return Rows(
        table=table,
        statistics=np.empty((n_train, 2), np.float32),
        in_bag=np.empty(0, bool),
        chunk_size=chunk_size,
        order=np.zeros((n_chunks, chunk_size + 64), np.uint16),  # vectors read past the end
        ranges=np.empty((n_chunks, n_nodes, 2, 2), np.uint16),
        mass=np.empty((n_chunks, 3)),
        goes_left=np.empty((BATCH, max(table.bins.n_bins.max() + 1, 256)), np.uint8),
        spare=np.empty((n_threads, chunk_size + 64), np.uint16),
        spread=np.empty((n_threads, chunk_size), table.codes.dtype),
    )


@inlined
def span(rows: Rows, chunk: int, node: int, kind: int) -> tuple[int, int]:
    bounds = rows.ranges[chunk, node, kind]
    return uint64(bounds[0]), uint64(bounds[1])


@subroutine
def count_in_bag(rows: Rows, node: int) -> int:
    count = 0
    for chunk in range(len(rows.order)):
        start, stop = span(rows, chunk, node, IN_BAG)
        count += int64(stop - start)
    return count


def _gather_in_root(chunk: int, thread: int, rows: Rows) -> None:
    first, order = chunk * rows.chunk_size, rows.order[chunk]
    size = min(rows.chunk_size, rows.table.n_rows - first)
    n_train = max(min(size, len(rows.statistics) - first), 0)
    for offset in range(size):
        order[offset] = offset
    n_in_bag = n_train
    if len(rows.in_bag):
        in_bag, n_in_bag = rows.in_bag[first:], 0
        for offset in range(n_train):
            order[n_in_bag], rows.spare[thread, offset - n_in_bag] = offset, offset
            n_in_bag += in_bag[offset]
        for position in range(n_train - n_in_bag):
            order[n_in_bag + position] = rows.spare[thread, position]
    _set_span(rows, chunk, 0, IN_BAG, 0, n_in_bag)
    _set_span(rows, chunk, 0, PASSENGERS, n_in_bag, size)
    _weigh(rows.statistics, first, first + n_train, rows.mass[chunk])


gather_in_root, gather_for_crew = parallel_subroutine(_gather_in_root), parallel(_gather_in_root)


@subroutine
def _weigh(statistics: np.ndarray, start: int, stop: int, mass: np.ndarray) -> None:
    sizes, weights, squares = 0.0, 0.0, 0.0
    for row in range(uint64(start), uint64(stop)):
        residual = np.float64(statistics[row, 0])
        sizes = add_in_any_order(sizes, abs(residual))
        weights = add_in_any_order(weights, statistics[row, 1])
        squares = add_in_any_order(squares, residual * residual)
    mass[0], mass[1], mass[2] = sizes, weights, squares


@inlined
def _set_span(rows: Rows, chunk: int, node: int, kind: int, start: int, stop: int) -> None:
    rows.ranges[chunk, node, kind, 0], rows.ranges[chunk, node, kind, 1] = start, stop


@subroutine
def tabulate_splits(rows: Rows, growing: GrowingTree) -> None:
    """Reduce every kind of split to a table from the stored code to a side."""
    for position in range(growing.batch_size):
        number, goes_left = growing.batch[position], rows.goes_left[position]
        node = growing.nodes[number]
        place, n_bins = rows.table.features[node.feature], rows.table.bins.n_bins[node.feature]
        if place.first_code:  # other members' codes leave this feature at its default
            default_left = place.default_bin <= node.last_left_bin
            for code in range(256):
                goes_left[code] = default_left
        own, last_left_bin = goes_left[place.first_code :], node.last_left_bin
        if rows.table.bins.is_category[node.feature]:
            for code in range(n_bins):
                own[code] = growing.category_sets[number, code >> 3] >> (code & 7) & 1
        else:
            for code in range(n_bins):
                own[code] = code <= last_left_bin
        own[n_bins] = node.missing_left


@parallel_subroutine
def divide_rows(chunk: int, thread: int, rows: Rows, growing: GrowingTree) -> None:
    table, order, spare = rows.table, rows.order[chunk], rows.spare[thread]
    for position in range(growing.batch_size):
        number = growing.batch[position]
        node = growing.nodes[number]
        place = table.features[node.feature]
        if place.column == NOWHERE:
            codes, stride = rows.spread[thread], 1
            _spread_list(table, node.feature, chunk * rows.chunk_size, codes)
        else:
            stride = table.columns[place.column].stride
            codes = table.codes[
                table.columns[place.column].start + chunk * rows.chunk_size * stride :
            ]
        for kind in range(2):
            start, stop = span(rows, chunk, number, kind)
            middle = _divide(order, start, stop, codes, stride, rows.goes_left[position], spare)
            _set_span(rows, chunk, node.left, kind, start, middle)
            _set_span(rows, chunk, node.left + 1, kind, middle, stop)


@inlined
def _divide(
    order: np.ndarray,
    start: int,
    stop: int,
    codes: np.ndarray,
    stride: int,
    goes_left: np.ndarray,
    spare: np.ndarray,
) -> int:
    """Stable, and free of branches: each offset is written to both sides, and one side moves on."""
    middle = start
    for position in range(start, stop):
        offset = order[position]
        order[middle], spare[position - middle] = offset, offset
        middle += goes_left[codes[offset * uint64(stride)]]
    for position in range(middle, stop):
        order[position] = spare[position - middle]
    return middle


@subroutine
def _spread_list(table: BinnedTable, feature: int, first_row: int, codes: np.ndarray) -> None:
    """Write out one chunk of a listed feature as a column."""
    place, list_rows = table.features[feature], table.list_rows
    default_bin = place.default_bin
    for offset in range(len(codes)):
        codes[offset] = default_bin
    entry, stop = table.list_starts[place.list], table.list_starts[place.list + 1]
    high = stop
    while entry < high:
        middle = (entry + high) >> 1
        entry, high = (middle + 1, high) if list_rows[middle] < first_row else (entry, middle)
    while entry < stop and list_rows[entry] < first_row + len(codes):
        codes[list_rows[entry] - first_row] = table.list_codes[entry]
        entry += 1
