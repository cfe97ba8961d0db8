"""The row partition: which rows are in which node.

The table is cut into chunks of consecutive rows, which threads partition independently. Each chunk
has an array, `order`, of 16-bit offsets from its first row, and a node owns two ranges of it:

- its in-bag rows, from which histograms are built;
- its out-of-bag rows (not sampled, or held out for validation), which only need to reach a leaf.

Splitting a node reorders each range so that the left child's rows come first, as in quicksort.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import NOWHERE, BinnedTable
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import add_in_any_order, prefetch
from stagewise.runtime.scalars import int64, uint64
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import parallel, parallel_subroutine
from stagewise.tree.freezing import NOT_A_LEAF
from stagewise.tree.growing import BATCH, GrowingTree

IN_BAG, OUT_OF_BAG = 0, 1
_SMALLEST_CHUNK, _LARGEST_CHUNK = 2**11, 2**15
_ROWS_AHEAD = 24


class RowPartition(Struct):
    table: BinnedTable
    statistics: np.ndarray  # float32, a pair for each training row; see `Criterion`
    in_bag: np.ndarray  # a flag for each training row, or empty if all are
    fills_last_level: bool = True  # or rows stay in a node whose children cannot be split
    chunk_size: int
    order: np.ndarray  # chunk, position
    ranges: np.ndarray  # chunk, node, IN_BAG or OUT_OF_BAG, start or stop; the grower resizes it
    root_sums: np.ndarray  # for each chunk, the sums of |gradient|, weight and gradient²
    goes_left: np.ndarray  # for each split in the batch, a flag for each code
    spare: np.ndarray  # for each thread, room for a chunk's offsets
    expanded: np.ndarray  # for each thread, room for a chunk's codes of a sparse feature


def new_partition(table: BinnedTable, n_train: int, n_threads: int) -> RowPartition:
    # Each thread gets as many chunks as the next, and a few if the table is large enough.
    wanted = min(table.n_rows // (4096 * n_threads), max(8 // n_threads, 2))
    per_thread = max(-(-table.n_rows // (_LARGEST_CHUNK * n_threads)), wanted, 1)
    n_chunks = max(min(per_thread * n_threads, table.n_rows // _SMALLEST_CHUNK), 1)
    chunk_size = -(-table.n_rows // n_chunks) or 1
    n_chunks = -(-table.n_rows // chunk_size) or 1
    return RowPartition(
        table=table,
        statistics=np.empty((n_train, 2), np.float32),
        in_bag=np.empty(0, bool),
        chunk_size=chunk_size,
        order=np.zeros((n_chunks, chunk_size + 64), np.uint16),  # vectors read past the end
        ranges=np.empty((n_chunks, 0, 2, 2), np.uint16),
        root_sums=np.empty((n_chunks, 3)),
        goes_left=np.empty((BATCH, max(table.bins.n_bins.max() + 1, 256)), np.uint8),
        spare=np.empty((n_threads, chunk_size + 64), np.uint16),
        expanded=np.empty((n_threads, chunk_size), table.codes.dtype),
    )


@inlined
def row_range(rows: RowPartition, chunk: int, node: int, kind: int) -> tuple[int, int]:
    bounds = rows.ranges[chunk, node, kind]
    return uint64(bounds[0]), uint64(bounds[1])


@subroutine
def count_in_bag(rows: RowPartition, node: int) -> int:
    count = 0
    for chunk in range(len(rows.order)):
        start, stop = row_range(rows, chunk, node, IN_BAG)
        count += int64(stop - start)
    return count


def _fill_root(chunk: int, thread: int, rows: RowPartition) -> None:
    """Put all of a chunk's rows in the root, the in-bag ones first."""
    first, order = chunk * rows.chunk_size, rows.order[chunk]
    size = max(min(rows.chunk_size, rows.table.n_rows - first), 0)
    n_train = max(min(size, len(rows.statistics) - first), 0)
    if len(rows.in_bag):
        in_bag = rows.in_bag[first : first + n_train]
        n_in_bag, n_listed = list_flagged(in_bag, True, order), n_train
        list_flagged(in_bag, False, order[n_in_bag:])
        _sum_statistics(rows.statistics[first:], order, n_in_bag, rows.root_sums[chunk])
    else:
        n_in_bag, n_listed = n_train, 0
        _sum_statistics(rows.statistics[first:], None, n_train, rows.root_sums[chunk])
    for offset in range(n_listed, size):
        order[offset] = offset
    _set_range(rows, chunk, 0, IN_BAG, 0, n_in_bag)
    _set_range(rows, chunk, 0, OUT_OF_BAG, n_in_bag, size)


fill_root, fill_root_from_python = parallel_subroutine(_fill_root), parallel(_fill_root)


@inlined
def list_flagged(flags: np.ndarray, wanted: bool, offsets: np.ndarray) -> int:
    """Free of branches: each offset is written, and kept only if its flag is as wanted."""
    count = 0
    for offset in range(len(flags)):
        offsets[uint64(count)] = offset
        count += flags[offset] == wanted
    return count


@subroutine
def _sum_statistics(
    statistics: np.ndarray, offsets: np.ndarray | None, count: int, root_sums: np.ndarray
) -> None:
    magnitudes, weights, squares = 0.0, 0.0, 0.0
    for position in range(count):
        row = uint64(position if offsets is None else offsets[position])
        gradient = np.float64(statistics[row, 0])
        magnitudes = add_in_any_order(magnitudes, abs(gradient))
        weights = add_in_any_order(weights, statistics[row, 1])
        squares = add_in_any_order(squares, gradient * gradient)
    root_sums[0], root_sums[1], root_sums[2] = magnitudes, weights, squares


@inlined
def _set_range(rows: RowPartition, chunk: int, node: int, kind: int, start: int, stop: int) -> None:
    rows.ranges[chunk, node, kind, 0], rows.ranges[chunk, node, kind, 1] = start, stop


@subroutine
def tabulate_splits(rows: RowPartition, growing: GrowingTree) -> None:
    for position in range(growing.batch_size):
        tabulate_split(rows.table, growing, growing.batch[position], rows.goes_left[position])


@subroutine
def tabulate_split(
    table: BinnedTable, growing: GrowingTree, number: int, goes_left: np.ndarray
) -> None:
    """Reduce every kind of split to a table from the stored code to a side."""
    node = growing.nodes[number]
    place, n_bins = table.features[node.feature], table.bins.n_bins[node.feature]
    if place.first_code:  # bundled: the other features' codes mean this one's default bin
        default_left = place.default_bin <= node.last_left_bin
        for code in range(256):
            goes_left[code] = default_left
    own, last_left_bin = goes_left[place.first_code :], node.last_left_bin
    if table.bins.is_category[node.feature]:
        for code in range(n_bins):
            own[code] = growing.category_sets[number, code >> 3] >> (code & 7) & 1
    else:
        for code in range(n_bins):
            own[code] = code <= last_left_bin
    own[n_bins] = node.missing_left


@parallel_subroutine
def partition_rows(chunk: int, thread: int, rows: RowPartition, growing: GrowingTree) -> None:
    """Apply the batch's splits to one chunk."""
    table, order, spare = rows.table, rows.order[chunk], rows.spare[thread]
    for position in range(growing.batch_size):
        number = growing.batch[position]
        node = growing.nodes[number]
        if not (rows.fills_last_level or growing.nodes[node.left].levels_left):
            continue
        place = table.features[node.feature]
        if place.column == NOWHERE:
            codes, stride = rows.expanded[thread], 1
            _expand_sparse(table, node.feature, chunk * rows.chunk_size, codes)
        else:
            column = table.columns[place.column]
            stride = column.stride
            codes = table.codes[column.start + chunk * rows.chunk_size * stride :]
        for kind in range(2):
            start, stop = row_range(rows, chunk, number, kind)
            middle = _partition_range(
                order, start, stop, codes, stride, rows.goes_left[position], spare
            )
            _set_range(rows, chunk, node.left, kind, start, middle)
            _set_range(rows, chunk, node.left + 1, kind, middle, stop)


@inlined
def _partition_range(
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
        if stride > 1:  # each code is then in a cache line of its own
            prefetch(codes, order[position + uint64(_ROWS_AHEAD)] * uint64(stride))
        offset = order[position]
        order[middle], spare[position - middle] = offset, offset
        middle += goes_left[codes[offset * uint64(stride)]]
    for position in range(middle, stop):
        order[position] = spare[position - middle]
    return middle


@parallel
def bag_all_rows(
    chunk: int, thread: int, rows: RowPartition, leaf_ids: np.ndarray, leaf_of_row: np.ndarray
) -> None:
    """Give each leaf all of its training rows as in-bag ones, by a counting sort."""
    first, order, ranges = chunk * rows.chunk_size, rows.order[chunk], rows.ranges[chunk]
    leaves = leaf_of_row[first : min(first + rows.chunk_size, len(rows.statistics))]
    for node in leaf_ids:
        if node != NOT_A_LEAF:
            ranges[node, IN_BAG, 1] = 0
    for leaf in leaves:
        ranges[leaf_ids[leaf], IN_BAG, 1] += 1
    start = 0
    for node in leaf_ids:
        if node != NOT_A_LEAF:
            count = ranges[node, IN_BAG, 1]
            _set_range(rows, chunk, node, IN_BAG, start, start)
            start += count
    for offset, leaf in enumerate(leaves):
        bounds = ranges[leaf_ids[leaf], IN_BAG]
        order[bounds[1]] = offset
        bounds[1] += 1


@subroutine
def _expand_sparse(table: BinnedTable, feature: int, first_row: int, codes: np.ndarray) -> None:
    """Write out one chunk of a sparse feature as a column."""
    place, sparse_rows = table.features[feature], table.sparse_rows
    default_bin = place.default_bin
    for offset in range(len(codes)):
        codes[offset] = default_bin
    entry, stop = table.sparse_starts[place.sparse], table.sparse_starts[place.sparse + 1]
    high = stop
    while entry < high:  # binary search for the chunk's first entry
        middle = (entry + high) >> 1
        entry, high = (middle + 1, high) if sparse_rows[middle] < first_row else (entry, middle)
    while entry < stop and sparse_rows[entry] < first_row + len(codes):
        codes[sparse_rows[entry] - first_row] = table.sparse_codes[entry]
        entry += 1
