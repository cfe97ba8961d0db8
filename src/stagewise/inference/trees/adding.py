"""Adding leaves to scores. Each score takes its trees strictly in order, so all paths agree."""

import numpy as np

from stagewise.inference.trees.blocks import BLOCK_ROWS, PITCH, Slab, thread_scratch
from stagewise.inference.trees.numbering import Numbering
from stagewise.model.forest import Forest
from stagewise.runtime.compiling import inlined
from stagewise.runtime.lookups import look_up
from stagewise.runtime.simd import load, store
from stagewise.runtime.structs import Struct, aligned_empty
from stagewise.runtime.threads import ThreadPool, parallel

_VARIED = -1
_ROW_LANES, _OUTPUT_LANES = 4, 8
_TREES_AT_ONCE = 16


class NarrowLeaves(Struct):
    """Leaves of one value each."""

    starts: np.ndarray  # by tree
    tree_outputs: np.ndarray  # _VARIED if the tree's leaves vote for different scores
    outputs: np.ndarray
    values: np.ndarray


class WideLeaves(Struct):
    """Leaves with a value for every score, cut into strips of one vector each."""

    starts: np.ndarray  # by tree
    strips: np.ndarray  # strips by (leaves * _OUTPUT_LANES)


class Adder:
    def __init__(self, forest: Forest, numbering: Numbering) -> None:
        values = forest.values[numbering.leaf_nodes]
        outputs = forest.nodes["output"][numbering.leaf_nodes].astype(np.int64)
        starts, n_outputs = numbering.leaf_starts, len(forest.baseline)
        self._leaves: NarrowLeaves | WideLeaves
        if values.shape[1] == 1:
            self._leaves = _narrow_leaves(starts, outputs, values)
            self._kernel, self._scratch_size = _add_narrow, n_outputs * PITCH
        else:
            self._leaves = _wide_leaves(starts, outputs, values, n_outputs)
            self._kernel, self._scratch_size = _add_wide, BLOCK_ROWS * _OUTPUT_LANES

    def scratch(self, pool: ThreadPool) -> np.ndarray:
        return thread_scratch(pool, self._scratch_size, np.float64)

    def add(
        self,
        slab: Slab,
        trees: range,
        before: np.ndarray,
        after: np.ndarray,
        scratch: np.ndarray,
        pool: ThreadPool,
    ) -> None:
        """Add some of a slab's trees to `before`, which may be one row that stands for all."""
        span = slab.leaves, slab.first_tree, trees.start, trees.stop
        self._kernel(pool, slab.n_blocks, self._leaves, *span, before, after, scratch)


def _narrow_leaves(starts: np.ndarray, outputs: np.ndarray, values: np.ndarray) -> NarrowLeaves:
    lowest = np.minimum.reduceat(outputs, starts[:-1])
    tree_outputs = np.where(lowest == np.maximum.reduceat(outputs, starts[:-1]), lowest, _VARIED)
    return NarrowLeaves(
        starts=starts, tree_outputs=tree_outputs, outputs=outputs, values=values.ravel()
    )


def _wide_leaves(
    starts: np.ndarray, outputs: np.ndarray, values: np.ndarray, n_outputs: int
) -> WideLeaves:
    (n_leaves, width), n_strips = values.shape, -(-n_outputs // _OUTPUT_LANES)
    padded = np.full((n_leaves, n_strips * _OUTPUT_LANES), -0.0)  # adding it changes no bit
    for output in np.unique(outputs):
        padded[outputs == output, output : output + width] = values[outputs == output]
    strips = aligned_empty((n_strips, n_leaves, _OUTPUT_LANES), np.float64)
    strips[:] = padded.reshape(n_leaves, n_strips, _OUTPUT_LANES).swapaxes(0, 1)
    return WideLeaves(starts=starts, strips=strips.reshape(n_strips, n_leaves * _OUTPUT_LANES))


@parallel
def _add_narrow(
    block: int,
    thread: int,
    table: NarrowLeaves,
    leaves: np.ndarray,
    slab_tree: int,
    first_tree: int,
    end_tree: int,
    before: np.ndarray,
    after: np.ndarray,
    scratch: np.ndarray,
) -> None:
    totals, picks, values, outputs = scratch[thread], leaves[block], table.values, table.outputs
    start, n_outputs = block * BLOCK_ROWS, after.shape[1]
    n_rows = min(BLOCK_ROWS, len(after) - start)
    _fetch(before, start, n_rows, 0, n_outputs, totals, 1, PITCH)
    for tree in range(first_tree, end_tree):
        first_leaf, place = table.starts[tree], (tree - slab_tree) * BLOCK_ROWS
        if table.tree_outputs[tree] == _VARIED:
            for row in range(n_rows):
                leaf = np.uint64(first_leaf + picks[np.uint64(place + row)])
                totals[np.uint64(outputs[leaf] * PITCH + row)] += values[leaf]
        else:
            column = table.tree_outputs[tree] * PITCH
            for row in range(0, n_rows, _ROW_LANES):
                terms = look_up(values, first_leaf, picks, place + row, _ROW_LANES)
                store(totals, column + row, load(totals, column + row, _ROW_LANES) + terms)
    _deliver(after, start, n_rows, 0, n_outputs, totals, 1, PITCH)


@parallel
def _add_wide(
    block: int,
    thread: int,
    table: WideLeaves,
    leaves: np.ndarray,
    slab_tree: int,
    first_tree: int,
    end_tree: int,
    before: np.ndarray,
    after: np.ndarray,
    scratch: np.ndarray,
) -> None:
    totals, picks, starts, start = scratch[thread], leaves[block], table.starts, block * BLOCK_ROWS
    n_rows = min(BLOCK_ROWS, len(after) - start)
    for output in range(0, after.shape[1], _OUTPUT_LANES):
        strip = table.strips[output // _OUTPUT_LANES]
        width = min(_OUTPUT_LANES, after.shape[1] - output)
        _fetch(before, start, n_rows, output, width, totals, _OUTPUT_LANES, 1)
        for group in range(first_tree, end_tree, _TREES_AT_ONCE):
            for row in range(0, n_rows, 4):  # four sums under way hide an addition's latency
                one = load(totals, row * _OUTPUT_LANES, _OUTPUT_LANES)
                two = load(totals, (row + 1) * _OUTPUT_LANES, _OUTPUT_LANES)
                three = load(totals, (row + 2) * _OUTPUT_LANES, _OUTPUT_LANES)
                four = load(totals, (row + 3) * _OUTPUT_LANES, _OUTPUT_LANES)
                for tree in range(group, min(group + _TREES_AT_ONCE, end_tree)):
                    first, place = starts[np.uint64(tree)], (tree - slab_tree) * BLOCK_ROWS + row
                    one += _leaf_strip(strip, first, picks, place)
                    two += _leaf_strip(strip, first, picks, place + 1)
                    three += _leaf_strip(strip, first, picks, place + 2)
                    four += _leaf_strip(strip, first, picks, place + 3)
                store(totals, row * _OUTPUT_LANES, one)
                store(totals, (row + 1) * _OUTPUT_LANES, two)
                store(totals, (row + 2) * _OUTPUT_LANES, three)
                store(totals, (row + 3) * _OUTPUT_LANES, four)
        _deliver(after, start, n_rows, output, width, totals, _OUTPUT_LANES, 1)


@inlined
def _leaf_strip(strip: np.ndarray, first_leaf: int, picks: np.ndarray, place: int) -> np.ndarray:
    return load(strip, (first_leaf + picks[np.uint64(place)]) * _OUTPUT_LANES, _OUTPUT_LANES)


@inlined
def _fetch(
    scores: np.ndarray,
    start: int,
    n_rows: int,
    first_output: int,
    width: int,
    totals: np.ndarray,
    row_step: int,
    output_step: int,
) -> None:
    for output in range(width):
        for row in range(n_rows):
            score = scores[np.uint64(min(start + row, len(scores) - 1)), first_output + output]
            totals[np.uint64(row * row_step + output * output_step)] = score


@inlined
def _deliver(
    scores: np.ndarray,
    start: int,
    n_rows: int,
    first_output: int,
    width: int,
    totals: np.ndarray,
    row_step: int,
    output_step: int,
) -> None:
    for output in range(width):
        for row in range(n_rows):
            total = totals[np.uint64(row * row_step + output * output_step)]
            scores[np.uint64(start + row), first_output + output] = total
