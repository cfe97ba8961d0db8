"""`protocol.Grower`: the ways to give the grower its rows, and to read back its leaves."""

import numpy as np

from stagewise.backends.cpu.binning import BinnedTable
from stagewise.backends.cpu.grower import CpuGrower
from stagewise.backends.cpu.pointwise import BLOCK, count_blocks, rows_of, write_pair
from stagewise.backends.protocol import Leaves
from stagewise.backends.sampling import draw_bag
from stagewise.model.trees import Tree
from stagewise.runtime.shard import Shard
from stagewise.runtime.sums import add_to_pair, settle
from stagewise.runtime.threads import ThreadPool, parallel
from stagewise.tree.growing import TreeSettings

_LIGHTEST = 1e-30  # so that no weight is zero as a float32
_SUMMING_TASKS = 4
_PADDING = 4  # nodes, which keep the tasks' sums a cache line apart


class TreeFitter(CpuGrower):
    def __init__(
        self,
        table: BinnedTable,
        shard: Shard,
        weights: np.ndarray,
        settings: TreeSettings,
        pool: ThreadPool,
    ) -> None:
        super().__init__(table, shard, weights, settings, pool)
        self._shard, self._n_blocks = shard, count_blocks(self.statistics)
        self._pairs = self.statistics.ravel()
        self._grouped = np.empty((3, shard.n_own))  # takes no memory unless a line search runs
        self.in_bag = np.empty(0, bool)  # empty while every row is

    def draw_bag(self, fraction: float, key: int) -> None:
        draw_bag(self._bag(), fraction, key, self._pool, self._shard)

    def grow_on_classes(
        self, labels: np.ndarray, weights: np.ndarray, key: int
    ) -> tuple[Tree, np.ndarray]:
        _write_class_pairs(self._pool, self._n_blocks, labels, weights, self._pairs)
        tree, sums = self.grow(key)
        return tree, sums[:, :-1]

    def grow_on_targets(
        self, targets: np.ndarray, weights: np.ndarray, key: int
    ) -> tuple[Tree, np.ndarray]:
        # Whole weights are the counts of a resample, whose other rows must not fill a leaf.
        in_bag = self._bag() if weights.dtype.kind == "i" else self.in_bag
        _write_weighted_pairs(self._pool, self._n_blocks, targets, weights, self._pairs, in_bag)
        tree, _ = self.grow(key)
        # The grower's own sums are of float32 statistics, so they are taken again.
        n_nodes, n_tasks = len(tree.nodes), min(self._n_blocks, _SUMMING_TASKS)
        partials = np.zeros((n_tasks, 2, 2 * (n_nodes + _PADDING)))
        _add_by_leaf(self._pool, n_tasks, targets, weights, self.leaf_of_row, partials)
        return tree, settle(partials, self._comm).reshape(-1, 2)[:n_nodes]

    def rows_by_leaf(self, y: np.ndarray, scores: np.ndarray) -> Leaves:
        columns = [y, scores]
        if len(self._weights):
            columns.append(self._weights)
        else:
            self._grouped[2] = 1
        return Leaves(self._grouped, self.group_by_leaf(columns, self._grouped))

    def _bag(self) -> np.ndarray:
        if not len(self.in_bag):
            self.in_bag = np.empty(self._shard.n_own, bool)
            self.use_bag(self.in_bag)
        return self.in_bag


@parallel
def _write_class_pairs(
    block: int, thread: int, labels: np.ndarray, weights: np.ndarray, statistics: np.ndarray
) -> None:
    """`statistics` is flat."""
    own_labels, own = labels[rows_of(block)], weights[rows_of(block)]
    pairs = statistics[2 * block * BLOCK :]
    for row in range(len(own)):
        write_pair(pairs, row, 1.0, own_labels[row], own[row] + _LIGHTEST)


@parallel
def _write_weighted_pairs(
    block: int,
    thread: int,
    targets: np.ndarray,
    weights: np.ndarray,
    statistics: np.ndarray,
    in_bag: np.ndarray,
) -> None:
    """Fill the flat `statistics`, and flag the rows that have weight unless `in_bag` is empty."""
    own, own_weights = targets[rows_of(block)], weights[rows_of(block)]
    pairs, flags = statistics[2 * block * BLOCK :], in_bag[rows_of(block)]
    for row in range(len(own)):
        write_pair(pairs, row, own_weights[row], own[row], 1.0)
    for row in range(len(flags)):
        flags[row] = own_weights[row] > 0


@parallel
def _add_by_leaf(
    task: int,
    thread: int,
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    partials: np.ndarray,
) -> None:
    n_tasks, sums = len(partials), partials[task]
    start, stop = task * len(targets) // n_tasks, (task + 1) * len(targets) // n_tasks
    for row in range(np.uint64(start), np.uint64(stop)):
        weight = np.float64(weights[row])
        add_to_pair(sums, 2 * leaves[row], weight * targets[row], weight)
