"""Grows one tree from each row's pair of statistics, usually a negative gradient and a hessian.

The grower never sees a loss. It starts with every row in the root, and repeats four steps:

1. Build histograms for the new nodes and search them for splits (see `splitting/__init__.py`).
2. Record each new node's best split.
3. Choose a batch of the leaves with the largest gains (`tree/queue.py`).
4. Partition their rows between their children (`partition.py`), which are the new nodes.

This loop is compiled. It returns to Python only for what compiled code cannot do: to enlarge its
arrays, to all-reduce histograms across workers, to search sparse features, and to notice Ctrl-C.
"""

import operator
from collections.abc import Sequence

import numpy as np

from stagewise.backends.cpu import leaves, partition
from stagewise.backends.cpu.binning import BinnedTable
from stagewise.backends.cpu.splitting.dense import search_reduced_tile, search_tile
from stagewise.backends.cpu.splitting.planning import Plan, new_plan, plan_search, record_splits
from stagewise.backends.cpu.splitting.search import new_search, rescale_search
from stagewise.backends.cpu.splitting.sparse import new_sparse_search, search_sparse
from stagewise.model.forest import NODE
from stagewise.model.trees import Tree
from stagewise.runtime.compiling import inlined, kernel
from stagewise.runtime.shard import Shard
from stagewise.runtime.sums import settle
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.freezing import freeze, record_weights
from stagewise.tree.growing import BATCH, GROWING_NODE, GrowingTree, TreeSettings
from stagewise.tree.queue import LeafQueue, add_root, choose_batch, new_queue

_LONG_TREE_CELLS = 10**8  # past this, return to Python after each batch, to notice Ctrl-C
_MOST_PARTIAL_SUMS = 2**18


class CpuGrower:
    """Grows trees on the table's first rows, which are `shard`. Later rows only get a leaf.

    Before each tree, fill `statistics`. After it, `leaf_of_row` has every row's node number.
    """

    def __init__(
        self,
        table: BinnedTable,
        shard: Shard,
        weights: np.ndarray,
        settings: TreeSettings,
        pool: ThreadPool,
    ) -> None:
        self._pool, self._comm, self._settings = pool, shard.comm, settings
        self._bins, self._weights = table.bins, weights
        self._rows = partition.new_partition(table, shard.n_own, pool.size)
        self._n_chunks = len(self._rows.order)
        self._leaf_ids = np.empty(0, np.int64)  # of the last tree; see `freeze`
        self.statistics = self._rows.statistics
        self.leaf_of_row = np.empty(table.n_rows, np.int32)

        is_weighted = shard.comm.any(len(weights) > 0)
        search = new_search(table, shard.n_rows, settings, is_weighted, pool.size)
        self._plan = new_plan(self._rows, search, settings, pool.size, shard)
        has_sparse = len(table.sparse_features) > 0
        self._sparse = new_sparse_search(table, search, pool) if has_sparse else None
        needs_python = has_sparse or shard.comm.size > 1
        self._pauses = needs_python or shard.n_own * len(table.features) > _LONG_TREE_CELLS

        self._bytes_per_set = search.best_sets.shape[2]
        self._growing = GrowingTree(
            nodes=np.empty(0, GROWING_NODE),
            category_sets=np.empty((0, self._bytes_per_set), np.uint8),
            batch=np.empty(BATCH, np.int64),
        )
        # A batch that needs Python costs much the same whatever its size, so it is made large.
        self._queue = new_queue(settings, shard.n_rows, large_batches=needs_python)
        self._reserve(4 * BATCH)

    def use_bag(self, in_bag: np.ndarray) -> None:
        """From now on learn only from the training rows whose flag is set when a tree starts."""
        self._rows.in_bag = in_bag

    def grow(self, key: int) -> tuple[Tree, np.ndarray]:
        """Return a tree with no values yet, and a row of sums for each node, filled at leaves.

        The sums are of both statistics, or of each class's weight, and then of `weights`.
        """
        queue, growing = self._queue, self._growing
        growing.n_nodes = 0
        if self._comm.size > 1:
            self._all_reduce_root()
        while _grow(queue, growing, self._plan, self._pool, key, self._pauses):
            self._finish_search()
            if growing.n_nodes + 2 * BATCH > len(growing.nodes):
                self._reserve(2 * len(growing.nodes))

        n_splits = queue.max_splits - queue.splits_left
        nodes = np.zeros(2 * n_splits + 1, NODE)
        self._leaf_ids = np.empty(len(nodes), np.int64)
        set_bytes = np.empty(n_splits * self._bytes_per_set, np.uint8)
        n_bytes = freeze(growing, self._bins, nodes, self._leaf_ids, set_bytes)
        sums = self._sum_leaves()
        record_weights(nodes, sums, self._bins)
        return Tree(nodes, set_bytes[:n_bytes].copy(), np.zeros(len(nodes))), sums

    def group_by_leaf(self, columns: Sequence[np.ndarray], into: np.ndarray) -> np.ndarray:
        """Copy each column's in-bag values to a row of `into`. Return where each node starts."""
        rows, ids = self._rows, self._leaf_ids
        places = np.empty((self._n_chunks, len(ids)), np.int64)
        starts = np.empty(len(ids) + 1, np.int64)
        leaves.place_groups(rows, ids, places, starts)
        for column, grouped in zip(columns, into, strict=False):
            leaves.group_by_leaf(self._pool, self._n_chunks, rows, ids, places, column, grouped)
        return starts

    def _reserve(self, n_nodes: int) -> None:
        growing, ranges = self._growing, self._rows.ranges
        growing.nodes = np.resize(growing.nodes, n_nodes)
        growing.category_sets = np.resize(growing.category_sets, (n_nodes, self._bytes_per_set))
        self._queue.heap = np.resize(self._queue.heap, n_nodes)
        self._queue.popped = np.empty(n_nodes, np.int64)
        self._rows.ranges = np.empty((len(ranges), n_nodes, 2, 2), ranges.dtype)
        self._rows.ranges[:, : ranges.shape[1]] = ranges

    def _all_reduce_root(self) -> None:
        """Workers must agree on the root's sums, which set the scale of all histograms."""
        rows = self._rows
        partition.fill_root_from_python(self._pool, self._n_chunks, rows)
        count = rows.ranges[:, 0, partition.IN_BAG, 1].sum()
        totals = self._comm.all_reduce(np.append(rows.root_sums.sum(axis=0), count), operator.add)
        rows.root_sums[:] = 0
        rows.root_sums[0], self._plan.root_count = totals[:-1], totals[-1]

    def _finish_search(self) -> None:
        """Search the sparse features, and the histograms that must first be all-reduced."""
        plan, growing = self._plan, self._growing
        if self._sparse and plan.n_slots:
            search_sparse(self._sparse, plan, growing, self._pool)
        if self._comm.size > 1 and plan.n_jobs:
            own = plan.reduced[: plan.n_jobs]
            own[:] = self._comm.all_reduce(own, operator.iadd)
            n_tasks = plan.n_jobs * len(self._rows.table.tiles)
            search_reduced_tile(self._pool, n_tasks, plan, growing)

    def _sum_leaves(self) -> np.ndarray:
        """Fill `leaf_of_row`, and return the sums that `grow` does."""
        ids, by_class = self._leaf_ids, self._settings.criterion.counts_classes
        n_cells = len(ids) * ((self._settings.n_classes if by_class else 2) + 1)
        n_tasks = max(min(self._n_chunks, 4 * self._pool.size, _MOST_PARTIAL_SUMS // n_cells), 1)
        partials = np.zeros((n_tasks, 2, n_cells))
        outputs = self.leaf_of_row, partials
        leaves.sum_leaves(self._pool, n_tasks, self._rows, ids, by_class, self._weights, *outputs)
        return settle(partials, self._comm).reshape(len(ids), -1)


@kernel
def _grow(
    queue: LeafQueue, growing: GrowingTree, plan: Plan, pool: ThreadPool, key: int, pauses: bool
) -> bool:
    """Grow until the tree is complete, or return True to be called again after Python's part."""
    while True:
        if not growing.n_nodes:
            add_root(queue, growing, key)
        else:
            record_splits(plan, growing)
            if not choose_batch(queue, growing):
                return False
        _search_new_nodes(plan, growing, pool)
        if pauses or growing.n_nodes + 2 * BATCH > len(growing.nodes):
            return True


@inlined
def _search_new_nodes(plan: Plan, growing: GrowingTree, pool: ThreadPool) -> None:
    """Give the new nodes their rows, and search the dense features."""
    rows, search = plan.rows, plan.search
    if growing.batch_size:
        partition.tabulate_splits(rows, growing)
        partition.partition_rows(pool, len(rows.order), (rows, growing))
    else:
        if not len(plan.reduced):
            partition.fill_root(pool, len(rows.order), (rows,))
        rescale_search(search, rows.root_sums)
    search_tile(pool, plan_search(plan, growing), (plan, growing))
