"""Sets of rows as 64-bit masks, and the layout of trees and values that the kernels share."""

from collections.abc import Iterator

import numpy as np

from stagewise.formulas.routing import goes_left
from stagewise.model.forest import LEAF, Forest
from stagewise.model.table import SparseTable, Table
from stagewise.runtime.compiling import inlined
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import ThreadPool

WORD_ROWS = 64
_BATCH_CELLS = 2**20


class CompactForest(Struct):
    """A forest whose splits number their features by position in `features`."""

    nodes: np.ndarray
    values: np.ndarray
    starts: np.ndarray
    category_sets: np.ndarray
    features: np.ndarray
    max_nodes: int  # in one tree


def compact(forest: Forest) -> CompactForest:
    nodes = forest.nodes.copy()
    is_split = nodes["feature"] != LEAF
    features, positions = np.unique(nodes["feature"][is_split], return_inverse=True)
    nodes["feature"][is_split] = positions
    return CompactForest(
        nodes=nodes,
        values=np.ascontiguousarray(forest.values),
        starts=np.ascontiguousarray(forest.tree_starts, np.int64),
        category_sets=np.ascontiguousarray(forest.category_sets),
        features=features,
        max_nodes=np.diff(forest.tree_starts).max(initial=1),
    )


def row_batches(
    table: Table, features: np.ndarray, pool: ThreadPool
) -> Iterator[tuple[slice, np.ndarray]]:
    """Ranges of rows, and their values as blocks by features by `WORD_ROWS`, padded with zeros."""
    step = WORD_ROWS * max(4 * pool.size, _BATCH_CELLS // (WORD_ROWS * (len(features) + 1)))
    if isinstance(table, SparseTable):
        matrix = table.matrix[:, features].tocsr()
    for start in range(0, table.n_rows, step):
        rows = slice(start, min(start + step, table.n_rows))
        n_rows = rows.stop - start
        n_blocks = -(-n_rows // WORD_ROWS)
        cells = np.zeros((len(features), n_blocks * WORD_ROWS))
        if isinstance(table, SparseTable):
            cells[:, :n_rows] = SparseTable(matrix[rows], table.absent).dense().T
        else:
            for into, feature in zip(cells, features.tolist(), strict=True):
                into[:n_rows] = table.columns[feature][rows]
        yield rows, cells.reshape(len(features), n_blocks, WORD_ROWS).swapaxes(0, 1).copy()


@inlined
def rows_going_left(trees: CompactForest, number: int, cells: np.ndarray, n_rows: int) -> np.uint64:
    """Which of a block's first rows the split sends left, whether or not they reach it."""
    node, category_sets, rows = trees.nodes[number], trees.category_sets, np.uint64(0)
    values = cells[node["feature"]]
    for row in range(min(n_rows, WORD_ROWS)):
        rows |= np.uint64(goes_left(node, values[row], category_sets)) << np.uint64(row)
    return rows
