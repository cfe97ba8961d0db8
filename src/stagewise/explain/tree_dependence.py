"""The mean score of a table's rows when some features are replaced, without trying each pair.

A row with replaced features reaches a leaf if the row passes the splits on its own features and
the replacements pass the others. So the two are sent down the trees separately.
"""

import numpy as np

from stagewise.explain.masks import WORD_ROWS, CompactForest, compact, row_batches, rows_going_left
from stagewise.model.forest import LEAF, Forest
from stagewise.model.table import Table
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.threads import ThreadPool, parallel


def mean_scores(
    forest: Forest, table: Table, grid: Table, replaced: list[int], pool: ThreadPool
) -> np.ndarray:
    """A row of scores for each row of `grid`, which supplies the features in `replaced`."""
    trees, counts = compact(forest), np.zeros(len(forest.nodes), np.int64)
    is_replaced = np.isin(trees.features, replaced)
    reaching = np.empty((pool.size, trees.max_nodes), np.uint64)
    for rows, cells in row_batches(table, trees.features, pool):
        n_rows = rows.stop - rows.start
        _count_in_tree(pool, forest.n_trees, trees, is_replaced, cells, n_rows, reaching, counts)
    trees.values = trees.values * (counts / table.n_rows)[:, None]
    scores = np.tile(forest.baseline, (grid.n_rows, 1))
    for rows, cells in row_batches(grid, trees.features, pool):
        _add_to_block(pool, len(cells), trees, ~is_replaced, cells, reaching, scores[rows])
    return scores


@subroutine
def _find_reaching(
    trees: CompactForest,
    tree: int,
    is_free: np.ndarray,
    cells: np.ndarray,
    n_rows: int,
    reaching: np.ndarray,
) -> None:
    """Find the rows that reach each node, if splits on free features send every row both ways."""
    root = trees.starts[tree]
    reaching[0] = ~np.uint64(0) >> np.uint64(max(WORD_ROWS - n_rows, 0))
    for at in range(trees.starts[tree + 1] - root):
        node, left, right = trees.nodes[root + at], reaching[at], reaching[at]
        if node["feature"] == LEAF:
            continue
        if left and not is_free[node["feature"]]:
            left &= rows_going_left(trees, root + at, cells, n_rows)
            right &= ~left
        reaching[node["left"]], reaching[node["left"] + 1] = left, right


@parallel
def _count_in_tree(
    tree: int,
    thread: int,
    trees: CompactForest,
    is_free: np.ndarray,
    cells: np.ndarray,
    n_rows: int,
    reaching: np.ndarray,
    counts: np.ndarray,
) -> None:
    root = trees.starts[tree]
    for block in range(len(cells)):
        n_left = n_rows - block * WORD_ROWS
        _find_reaching(trees, tree, is_free, cells[block], n_left, reaching[thread])
        for at in range(trees.starts[tree + 1] - root):
            rows, count = reaching[thread, at], 0
            while rows:  # compiles to one popcount instruction
                rows &= rows - np.uint64(1)
                count += 1
            counts[root + at] += count


@parallel
def _add_to_block(
    block: int,
    thread: int,
    trees: CompactForest,
    is_free: np.ndarray,
    cells: np.ndarray,
    reaching: np.ndarray,
    scores: np.ndarray,
) -> None:
    block_scores = scores[block * WORD_ROWS : (block + 1) * WORD_ROWS]
    for tree in range(len(trees.starts) - 1):
        root = trees.starts[tree]
        _find_reaching(trees, tree, is_free, cells[block], len(block_scores), reaching[thread])
        for at in range(trees.starts[tree + 1] - root):
            node, rows = trees.nodes[root + at], reaching[thread, at]
            if node["feature"] != LEAF or not rows:
                continue
            for column in range(trees.values.shape[1]):
                value, output = trees.values[root + at, column], node["output"] + column
                for row in range(len(block_scores)):
                    block_scores[row, output] += value * (rows >> np.uint64(row) & np.uint64(1))
