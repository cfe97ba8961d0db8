"""Adding leaf values to scores, always in tree order so that every kernel rounds alike."""

import numpy as np

from stagewise.inference.trees.blocks import BLOCK_ROWS, COLUMN_STRIDE, LeafBatch, thread_scratch
from stagewise.inference.trees.leaf_numbering import LeafNumbering
from stagewise.model.forest import Forest
from stagewise.runtime.compiling import inlined
from stagewise.runtime.lookups import look_up
from stagewise.runtime.simd import load, store
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel
from stagewise.runtime.vector_reads import look_up_among

_VARIED = -1
_ROW_LANES, _OUTPUT_LANES = 32, 8
_FEW_LEAVES, _MANY_LEAVES = 16, 64  # that fit in two vector registers, and in eight
_TREES_AT_ONCE = 16


class ScalarLeaves(Struct):
    """Leaves of one value each."""

    starts: np.ndarray  # by tree
    tree_outputs: np.ndarray  # _VARIED if the tree's leaves vote for different scores
    outputs: np.ndarray
    values: np.ndarray  # padded by _MANY_LEAVES


class VectorLeaves(Struct):
    """Leaves with a value for every score, cut into strips of one SIMD vector each."""

    starts: np.ndarray  # by tree
    strips: np.ndarray  # strips by (leaves * _OUTPUT_LANES)


class LeafAdder:
    def __init__(self, forest: Forest, numbering: LeafNumbering) -> None:
        values = forest.values[numbering.leaf_nodes]
        outputs = forest.nodes["output"][numbering.leaf_nodes].astype(np.int64)
        starts, n_outputs = numbering.leaf_starts, len(forest.baseline)
        self._leaves: ScalarLeaves | VectorLeaves
        if values.shape[1] == 1:
            self._leaves = _scalar_leaves(starts, outputs, values.ravel())
            self._kernel, self._scratch_size = _add_scalar_leaves, n_outputs * COLUMN_STRIDE
        else:
            self._leaves = _vector_leaves(starts, outputs, values, n_outputs)
            self._kernel, self._scratch_size = _add_vector_leaves, BLOCK_ROWS * _OUTPUT_LANES

    def scratch(self, pool: ThreadPool) -> np.ndarray:
        return thread_scratch(pool, self._scratch_size, np.float64)

    def add(
        self,
        batch: LeafBatch,
        trees: range,
        before: np.ndarray,
        after: np.ndarray,
        scratch: np.ndarray,
        pool: ThreadPool,
    ) -> None:
        """Add some of a batch's trees to `before`, which may be a single row to broadcast."""
        span = batch.leaves, batch.first_tree, trees.start, trees.stop
        self._kernel(pool, batch.n_blocks, self._leaves, *span, before, after, scratch)


def _scalar_leaves(starts: np.ndarray, outputs: np.ndarray, values: np.ndarray) -> ScalarLeaves:
    lowest = np.minimum.reduceat(outputs, starts[:-1])
    tree_outputs = np.where(lowest == np.maximum.reduceat(outputs, starts[:-1]), lowest, _VARIED)
    values = np.pad(values, (0, _MANY_LEAVES))
    return ScalarLeaves(starts=starts, tree_outputs=tree_outputs, outputs=outputs, values=values)


def _vector_leaves(
    starts: np.ndarray, outputs: np.ndarray, values: np.ndarray, n_outputs: int
) -> VectorLeaves:
    (n_leaves, width), n_strips = values.shape, -(-n_outputs // _OUTPUT_LANES)
    padded = np.full((n_leaves, n_strips * _OUTPUT_LANES), -0.0)  # adding it changes no bit
    for output in np.unique(outputs):
        padded[outputs == output, output : output + width] = values[outputs == output]
    strips = aligned_empty((n_strips, n_leaves, _OUTPUT_LANES), np.float64)
    strips[:] = padded.reshape(n_leaves, n_strips, _OUTPUT_LANES).swapaxes(0, 1)
    return VectorLeaves(starts=starts, strips=strips.reshape(n_strips, n_leaves * _OUTPUT_LANES))


@parallel
def _add_scalar_leaves(
    block: int,
    thread: int,
    table: ScalarLeaves,
    leaves: np.ndarray,
    batch_first_tree: int,
    first_tree: int,
    end_tree: int,
    before: np.ndarray,
    after: np.ndarray,
    scratch: np.ndarray,
) -> None:
    totals, leaf_numbers = scratch[thread], leaves[block]
    values, outputs = table.values, table.outputs
    start = block * BLOCK_ROWS
    initial, final = before[min(start, len(before) - 1) :], after[start : start + BLOCK_ROWS]
    n_rows = len(final)
    _load_scores(initial, n_rows, totals, 1, COLUMN_STRIDE)
    for tree in range(first_tree, end_tree):
        first_leaf, offset = table.starts[tree], (tree - batch_first_tree) * BLOCK_ROWS
        if table.tree_outputs[tree] == _VARIED:
            for row in range(n_rows):
                leaf = np.uint64(first_leaf + leaf_numbers[np.uint64(offset + row)])
                totals[np.uint64(outputs[leaf] * COLUMN_STRIDE + row)] += values[leaf]
        else:
            column = totals[table.tree_outputs[tree] * COLUMN_STRIDE :]
            n_leaves = table.starts[tree + 1] - first_leaf
            _add_tree(values[first_leaf:], n_leaves, leaf_numbers[offset:], n_rows, column)
    _store_scores(final, totals, 1, COLUMN_STRIDE)


@inlined
def _add_tree(
    values: np.ndarray, n_leaves: int, numbers: np.ndarray, n_rows: int, totals: np.ndarray
) -> None:
    for row in range(0, n_rows, _ROW_LANES):
        if n_leaves <= _FEW_LEAVES:
            terms = look_up_among(values, 0, numbers, row, _ROW_LANES, _FEW_LEAVES)
        elif n_leaves <= _MANY_LEAVES:
            terms = look_up_among(values, 0, numbers, row, _ROW_LANES, _MANY_LEAVES)
        else:
            terms = look_up(values, 0, numbers, row, _ROW_LANES)
        store(totals, row, load(totals, row, _ROW_LANES) + terms)


@parallel
def _add_vector_leaves(
    block: int,
    thread: int,
    table: VectorLeaves,
    leaves: np.ndarray,
    batch_first_tree: int,
    first_tree: int,
    end_tree: int,
    before: np.ndarray,
    after: np.ndarray,
    scratch: np.ndarray,
) -> None:
    totals, leaf_numbers = scratch[thread], leaves[block]
    start = block * BLOCK_ROWS
    initial, final = before[min(start, len(before) - 1) :], after[start : start + BLOCK_ROWS]
    starts, n_rows = table.starts, len(final)
    for output in range(0, after.shape[1], _OUTPUT_LANES):
        strip = table.strips[output // _OUTPUT_LANES]
        _load_scores(initial[:, output : output + _OUTPUT_LANES], n_rows, totals, _OUTPUT_LANES, 1)
        for group in range(first_tree, end_tree, _TREES_AT_ONCE):
            for row in range(0, n_rows, 4):  # independent sums hide an addition's latency
                one = load(totals, row * _OUTPUT_LANES, _OUTPUT_LANES)
                two = load(totals, (row + 1) * _OUTPUT_LANES, _OUTPUT_LANES)
                three = load(totals, (row + 2) * _OUTPUT_LANES, _OUTPUT_LANES)
                four = load(totals, (row + 3) * _OUTPUT_LANES, _OUTPUT_LANES)
                for tree in range(group, min(group + _TREES_AT_ONCE, end_tree)):
                    first = starts[np.uint64(tree)]
                    offset = (tree - batch_first_tree) * BLOCK_ROWS + row
                    one += _leaf_strip(strip, first, leaf_numbers, offset)
                    two += _leaf_strip(strip, first, leaf_numbers, offset + 1)
                    three += _leaf_strip(strip, first, leaf_numbers, offset + 2)
                    four += _leaf_strip(strip, first, leaf_numbers, offset + 3)
                store(totals, row * _OUTPUT_LANES, one)
                store(totals, (row + 1) * _OUTPUT_LANES, two)
                store(totals, (row + 2) * _OUTPUT_LANES, three)
                store(totals, (row + 3) * _OUTPUT_LANES, four)
        _store_scores(final[:, output : output + _OUTPUT_LANES], totals, _OUTPUT_LANES, 1)


@inlined
def _leaf_strip(strip: np.ndarray, first_leaf: int, numbers: np.ndarray, offset: int) -> np.ndarray:
    return load(strip, (first_leaf + numbers[np.uint64(offset)]) * _OUTPUT_LANES, _OUTPUT_LANES)


@inlined
def _load_scores(
    scores: np.ndarray, n_rows: int, totals: np.ndarray, row_step: int, output_step: int
) -> None:
    """A single row of scores stands for every row."""
    for output in range(scores.shape[1]):
        for row in range(n_rows):
            score = scores[np.uint64(min(row, len(scores) - 1)), output]
            totals[np.uint64(row * row_step + output * output_step)] = score


@inlined
def _store_scores(scores: np.ndarray, totals: np.ndarray, row_step: int, output_step: int) -> None:
    for output in range(scores.shape[1]):
        for row in range(len(scores)):
            scores[row, output] = totals[np.uint64(row * row_step + output * output_step)]
