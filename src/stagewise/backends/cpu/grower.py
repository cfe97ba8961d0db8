"""Grows one tree from each row's pair of statistics, usually a negative gradient and a hessian.

The grower never sees a loss. This is its Python side; the compiled loop is `growth_loop.py`.
"""

import contextlib
import operator

import numpy as np

from stagewise.backends.cpu import growth_loop, leaves, partition, routing, weak_trees
from stagewise.backends.cpu.binning import BinnedTable
from stagewise.backends.cpu.gradient_sampling import GradientSampler
from stagewise.backends.cpu.pointwise import count_blocks
from stagewise.backends.cpu.splitting.exchange import HistogramExchange
from stagewise.backends.cpu.splitting.planning import new_plan
from stagewise.backends.cpu.splitting.search import new_search
from stagewise.backends.cpu.splitting.sparse import new_sparse_search, search_sparse
from stagewise.backends.protocol import Leaves
from stagewise.backends.sampling import draw_bag
from stagewise.formulas.draws import derive_key
from stagewise.model.forest import NODE
from stagewise.model.trees import Tree
from stagewise.runtime.shard import Shard
from stagewise.runtime.sums import settle
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.freezing import freeze, record_weights
from stagewise.tree.growing import BATCH, GROWING_NODE, GrowingTree, TreeSettings
from stagewise.tree.queue import new_queue

_LONG_TREE_CELLS = 10**8  # past this, return to Python after each batch, to notice Ctrl-C
_MOST_PARTIAL_SUMS = 2**18
_SUMMING_TASKS = 4
_SAMPLE_KEY = 2**32  # nodes and features take small numbers
_ALL_ROWS = contextlib.nullcontext()
_PADDING = 4  # nodes, which keep the tasks' sums a cache line apart


class CpuGrower:
    """A `protocol.Grower` on the table's first rows, `shard`. Later rows only get a leaf."""

    def __init__(
        self,
        table: BinnedTable,
        shard: Shard,
        weights: np.ndarray,
        settings: TreeSettings,
        pool: ThreadPool,
    ) -> None:
        self._pool, self._shard, self._comm, self._settings = pool, shard, shard.comm, settings
        self._bins, self._weights = table.bins, weights
        self.rows = partition.new_partition(table, shard.n_own, pool.size)
        self._n_chunks = len(self.rows.order)
        self._leaf_ids = np.empty(0, np.int64)  # of the last tree; see `freeze`
        self.statistics = self.rows.statistics
        self.leaf_of_row = np.empty(table.n_rows, np.int32)
        self._sampler = None
        if settings.gradient_sample < 1:
            copies = routing.can_route(table, settings)
            self._sampler = GradientSampler(
                self.rows, settings.gradient_sample, copies, shard, pool
            )
            self._router = routing.new_router(table)
        self._grouped = np.empty((3, shard.n_own))  # takes no memory unless a line search runs

        is_weighted = shard.comm.any(len(weights) > 0)
        search = new_search(table, shard.n_rows, settings, is_weighted, pool.size)
        self._plan = new_plan(self.rows, search, settings, pool.size, shard)
        self._exchange = HistogramExchange(self._plan, shard.comm, pool)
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

    def draw_bag(self, fraction: float, key: int) -> None:
        draw_bag(self._bag(), fraction, key, self._pool, self._shard)

    def grow(self, key: int) -> tuple[Tree, np.ndarray]:
        """Return a tree with no values yet, and a row of sums for each node, filled at leaves.

        The sums are of both statistics, or of each class's weight, and then of `weights`.
        """
        queue, growing = self._queue, self._growing
        with self._sampler.sample(derive_key(key, _SAMPLE_KEY)) if self._sampler else _ALL_ROWS:
            self._find_splits(key)
        n_splits = queue.max_splits - queue.splits_left
        nodes = np.zeros(2 * n_splits + 1, NODE)
        self._leaf_ids = np.empty(len(nodes), np.int64)
        set_bytes = np.empty(n_splits * self._bytes_per_set, np.uint8)
        n_bytes = freeze(growing, self._bins, nodes, self._leaf_ids, set_bytes)
        sums = self._sum_all_rows() if self._sampler else self._sum_leaves()
        record_weights(nodes, sums, self._bins)
        return Tree(nodes, set_bytes[:n_bytes].copy(), np.zeros(len(nodes))), sums

    def grow_on_classes(
        self, labels: np.ndarray, weights: np.ndarray, key: int
    ) -> tuple[Tree, np.ndarray]:
        pairs, n_blocks = self.statistics.ravel(), count_blocks(self.statistics)
        weak_trees.write_class_pairs(self._pool, n_blocks, labels, weights, pairs)
        tree, sums = self.grow(key)
        return tree, sums[:, :-1]

    def grow_on_targets(
        self, targets: np.ndarray, weights: np.ndarray, key: int
    ) -> tuple[Tree, np.ndarray]:
        # Integer weights are the counts of a resample, whose other rows must not fill a leaf.
        in_bag = self._bag() if weights.dtype.kind == "i" else self.rows.in_bag
        pairs, n_blocks = self.statistics.ravel(), count_blocks(self.statistics)
        weak_trees.write_weighted_pairs(self._pool, n_blocks, targets, weights, pairs, in_bag)
        tree, _ = self.grow(key)
        # The sums from `grow` are of float32 statistics, so they are taken again.
        n_nodes, n_tasks = len(tree.nodes), min(n_blocks, _SUMMING_TASKS)
        partials = np.zeros((n_tasks, 2, 2 * (n_nodes + _PADDING)))
        weak_trees.sum_by_leaf(self._pool, n_tasks, targets, weights, self.leaf_of_row, partials)
        return tree, settle(partials, self._comm).reshape(-1, 2)[:n_nodes]

    def rows_by_leaf(self, y: np.ndarray, scores: np.ndarray) -> Leaves:
        rows, ids = self.rows, self._leaf_ids
        if self._sampler:
            partition.bag_all_rows(self._pool, self._n_chunks, rows, ids, self.leaf_of_row)
        places = np.empty((self._n_chunks, len(ids)), np.int64)
        starts = np.empty(len(ids) + 1, np.int64)
        leaves.place_groups(rows, ids, places, starts)
        for column, grouped in zip((y, scores, self._weights), self._grouped, strict=True):
            if len(column):
                leaves.group_by_leaf(self._pool, self._n_chunks, rows, ids, places, column, grouped)
            else:  # the rows have no weights
                grouped[:] = 1
        return Leaves(self._grouped, starts)

    @property
    def sets_leaf_values(self) -> np.ndarray:
        """A flag for each training row, or empty if all do."""
        return np.empty(0, bool) if self._sampler else self.rows.in_bag

    def _bag(self) -> np.ndarray:
        if not len(self.rows.in_bag):
            self.rows.in_bag = np.empty(self._shard.n_own, bool)
        return self.rows.in_bag

    def _find_splits(self, key: int) -> None:
        growing = self._growing
        growing.n_nodes = 0
        if self._comm.size > 1:
            self._all_reduce_root()
        while growth_loop.advance(self._queue, growing, self._plan, self._pool, key, self._pauses):
            self._finish_search()
            if growing.n_nodes + 2 * BATCH > len(growing.nodes):
                self._reserve(2 * len(growing.nodes))

    def _reserve(self, n_nodes: int) -> None:
        growing, ranges = self._growing, self.rows.ranges
        growing.nodes = np.resize(growing.nodes, n_nodes)
        growing.category_sets = np.resize(growing.category_sets, (n_nodes, self._bytes_per_set))
        self._queue.heap = np.resize(self._queue.heap, n_nodes)
        self._queue.popped = np.empty(n_nodes, np.int64)
        self.rows.ranges = np.empty((len(ranges), n_nodes, 2, 2), ranges.dtype)
        self.rows.ranges[:, : ranges.shape[1]] = ranges

    def _all_reduce_root(self) -> None:
        """Workers must agree on the root's sums, which set the scale of all histograms."""
        rows = self.rows
        partition.fill_root_from_python(self._pool, self._n_chunks, rows)
        count = rows.ranges[:, 0, partition.IN_BAG, 1].sum()
        totals = self._comm.all_reduce(np.append(rows.root_sums.sum(axis=0), count), operator.add)
        rows.root_sums[:] = 0
        rows.root_sums[0], self._plan.root_count = totals[:-1], totals[-1]

    def _finish_search(self) -> None:
        """Search the sparse features, and the histograms that workers must first add up."""
        plan, growing = self._plan, self._growing
        if self._sparse and plan.n_slots:
            search_sparse(self._sparse, plan, growing, self._pool)
        if self._comm.size > 1 and plan.n_jobs:
            self._exchange.search(growing)

    def _sum_leaves(self) -> np.ndarray:
        """Fill `leaf_of_row`, and return the sums that `grow` does."""
        ids, by_class = self._leaf_ids, self._settings.criterion.counts_classes
        n_cells = len(ids) * ((self._settings.n_classes if by_class else 2) + 1)
        n_tasks = max(min(self._n_chunks, 4 * self._pool.size, _MOST_PARTIAL_SUMS // n_cells), 1)
        partials = np.zeros((n_tasks, 2, n_cells))
        outputs = self.leaf_of_row, partials
        leaves.sum_leaves(self._pool, n_tasks, self.rows, ids, by_class, self._weights, *outputs)
        return settle(partials, self._comm).reshape(len(ids), -1)

    def _sum_all_rows(self) -> np.ndarray:
        rows, ids, channels = self.rows, self._leaf_ids, self._plan.search.channels
        if not len(rows.in_bag):
            routing.load_tree(self._router, rows.table, self._growing, len(ids))
        # The sample's estimates of the statistics' total sizes, which all workers agree on.
        totals = channels.units / channels.gradient_scale, channels.units / channels.weight_scale
        partials = np.zeros((self._pool.size * leaves.COPIES, 2, 3 * len(ids)))
        arguments = leaves.rounders_for(*totals), self._weights, self.leaf_of_row, partials
        leaves.sum_all_rows(self._pool, self._n_chunks, rows, self._router, ids, *arguments)
        return settle(partials, self._comm).reshape(len(ids), -1)
