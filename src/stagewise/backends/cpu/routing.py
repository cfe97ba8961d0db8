"""Sending every row to its leaf of a finished tree, a vector of rows at a time.

All rows start in leaf 0. Each split in turn moves those of its leaf's rows that go right to a new
leaf. That visits every row for every split, but as one byte in a vector, so where most rows are out
of the bag it is several times quicker than partitioning them while the tree grows.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import BinnedTable
from stagewise.backends.cpu.partition import tabulate_split
from stagewise.runtime import simd
from stagewise.runtime.compiling import brief_kernel, inlined, subroutine
from stagewise.runtime.instructions import prefetch
from stagewise.runtime.lookups import look_up_bytes, stack_array
from stagewise.runtime.simd import Lanes
from stagewise.runtime.structs import Struct
from stagewise.tree.growing import GrowingTree, TreeSettings

_N_CODES = _MOST_LEAVES = 256  # both are bytes
_SET_BYTES, _MOST_NODES, _MOST_LEVELS = _N_CODES // 8, 2 * _MOST_LEAVES, 8
_VECTOR, _CACHE_LINE, _ROWS_AHEAD = 256, 64, 512

# The codes that go right: `n_codes` from `first_code` on, wrapping round; or if that is 0, a set.
SPLIT = np.dtype(
    [("start", "i8"), ("leaf", "u1"), ("first_code", "u1"), ("n_codes", "u1"), ("is_first", "?")],
    align=True,
)


class Router(Struct):
    codes: np.ndarray  # the table's, as bytes
    n_rows: int
    splits: np.ndarray  # SPLIT; split i makes leaf i + 1
    sets: np.ndarray  # a row of bits for each split
    node_of_leaf: np.ndarray
    n_splits: int = 0


def new_router(table: BinnedTable) -> Router:
    return Router(
        codes=table.codes.view(np.uint8),
        n_rows=table.n_rows,
        splits=np.empty(_MOST_LEAVES, SPLIT),
        sets=np.empty((_MOST_LEAVES, _SET_BYTES), np.uint8),
        node_of_leaf=np.empty(_MOST_LEAVES, np.int32),
    )


def can_route(table: BinnedTable, settings: TreeSettings) -> bool:
    """Vectors need every feature in a contiguous column of bytes."""
    leaves, depth = settings.max_leaf_nodes or np.inf, settings.max_depth or np.inf
    has_columns = (table.columns["stride"] == 1).all() and not len(table.sparse_features)
    is_small = (leaves <= _MOST_LEAVES or depth <= _MOST_LEVELS) and table.codes.itemsize == 1
    return bool(has_columns and is_small and table.n_rows >= _VECTOR)


@brief_kernel
def load_tree(router: Router, table: BinnedTable, growing: GrowingTree, n_nodes: int) -> None:
    """List the splits breadth first, which is how `freeze` numbers the nodes."""
    sources, leaves = stack_array(_MOST_NODES, np.int64), stack_array(_MOST_NODES, np.int64)
    goes_left = stack_array(_N_CODES, np.uint8)
    sources[0] = leaves[0] = n_splits = 0
    for number in range(n_nodes):
        node, leaf = growing.nodes[sources[number]], leaves[number]
        router.node_of_leaf[leaf] = number
        if not node.is_split:
            continue
        split = router.splits[n_splits]
        split.leaf, split.start = leaf, table.columns[table.features[node.feature].column].start
        split.is_first = True  # to use its column
        for earlier in range(n_splits):
            split.is_first &= router.splits[earlier].start != split.start
        simd.store(goes_left, 0, simd.splat(np.uint8(1), _N_CODES))
        tabulate_split(table, growing, sources[number], goes_left)
        _describe_right_side(goes_left, split, router.sets[n_splits])
        n_splits += 1
        sources[2 * n_splits - 1], sources[2 * n_splits] = node.left, node.left + 1
        leaves[2 * n_splits - 1], leaves[2 * n_splits] = leaf, n_splits
    router.n_splits = n_splits


@subroutine
def _describe_right_side(goes_left: np.ndarray, split: np.record, bits: np.ndarray) -> None:
    n_runs = n_codes = first_code = 0
    for code in range(_N_CODES):
        starts_run = goes_left[(code - 1) % _N_CODES] > goes_left[code]
        n_runs, n_codes = n_runs + starts_run, n_codes + 1 - goes_left[code]
        first_code += code * starts_run
    split.first_code, split.n_codes = first_code, n_codes if n_runs == 1 else 0
    if not split.n_codes:
        for byte in range(_SET_BYTES):
            bits[byte] = 255
            for bit in range(8):
                bits[byte] ^= goes_left[8 * byte + bit] << bit


@subroutine
def route(router: Router, start: int, stop: int, leaf_of_row: np.ndarray) -> None:
    leaves, node_of_leaf = stack_array(_VECTOR, np.uint8), router.node_of_leaf
    for first in range(start, stop, _VECTOR):
        overlap = max(first + _VECTOR - router.n_rows, 0)  # the last vector ends with the table
        simd.store(leaves, 0, _leaves_of(router, first - overlap))
        own, found = leaf_of_row[first:stop], leaves[overlap:]
        for row in range(min(len(own), _VECTOR)):
            own[row] = node_of_leaf[found[row]]


@inlined
def _leaves_of(router: Router, first: int) -> Lanes:
    all_codes, splits, leaves = router.codes, router.splits, simd.splat(np.uint8(0), _VECTOR)
    for number in range(router.n_splits):
        split = splits[number]
        if split.is_first:  # there are too many columns for the processor to prefetch unaided
            for line in range(0, _VECTOR, _CACHE_LINE):
                prefetch(all_codes, split.start + first + _ROWS_AHEAD + line)
        codes = simd.load(all_codes, split.start + first, _VECTOR)
        if split.n_codes:
            goes_right = codes - split.first_code < split.n_codes
            leaves = simd.where((leaves == split.leaf) & goes_right, number + 1, leaves)
        else:
            goes_right = _is_member(simd.load(router.sets, (number, 0), _SET_BYTES), codes)
            leaves = simd.where((leaves == split.leaf) & goes_right, number + 1, leaves)
    return leaves


@inlined
def _is_member(bits: Lanes, codes: Lanes) -> Lanes:
    powers = simd.convert(1 << (simd.lane_numbers(_SET_BYTES) & 7), np.uint8)
    return look_up_bytes(bits, codes >> 3) & look_up_bytes(powers, codes & 7) != 0
