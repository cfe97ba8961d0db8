"""What a grower asks of a back end, done on the processor."""

import operator
from collections.abc import Sequence

import numpy as np

from stagewise.backends.cpu import leaves, partition
from stagewise.backends.cpu.binning import BinnedTable
from stagewise.backends.cpu.splitting.histograms import rescale
from stagewise.backends.cpu.splitting.lists import new_lists, search_lists
from stagewise.backends.cpu.splitting.planning import Plan, new_plan, plan_search
from stagewise.backends.cpu.splitting.scan import new_scan
from stagewise.backends.cpu.splitting.tiles import search_pooled_tile, search_tile
from stagewise.backends.cpu.sums import settle
from stagewise.runtime.compiling import inlined
from stagewise.runtime.scalars import int64
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.growing import GrowingTree, TreeSettings

NO_WEIGHTS = np.empty(0)
_MOST_PARTIAL_SUMS = 2**18
_LARGEST_PENALTY = 1e15


class Workbench:
    """Holds the rows of one fit. It learns from the first, which are `share`; the rest ride along.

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
        self.pool, self.settings, self.bins = pool, settings, table.bins
        self.n_train, self._comm = shard.n_rows, shard.comm
        self._rows = partition.new_rows(table, shard.n_own, 0, pool.size)
        scan = new_scan(table, shard.n_rows, settings, shard.comm.any(len(weights) > 0), pool.size)
        self.plan = new_plan(self._rows, scan, settings, pool.size, shard)
        self._lists = new_lists(table, scan, pool) if len(table.listed) else None
        self.needs_python = self._lists is not None or shard.comm.size > 1  # to finish each search
        self._weights = weights
        self._n_chunks = len(self._rows.order)
        self._by_class = settings.criterion.counts_classes
        self._drafted = np.empty(0, np.int64)
        self.statistics = self._rows.statistics
        self.leaf_of_row = np.empty(table.n_rows, np.int32)

    def use_bag(self, in_bag: np.ndarray) -> None:
        """From now on learn only from the training rows whose flag is set when a tree starts."""
        self._rows.in_bag = in_bag

    def make_room(self, n_nodes: int) -> None:
        ranges = self._rows.ranges
        self._rows.ranges = np.empty((len(ranges), n_nodes, 2, 2), ranges.dtype)
        self._rows.ranges[:, : ranges.shape[1]] = ranges

    def start_tree(self) -> None:
        """Alone, the grower's kernel does this. A crew must agree on the root's sums."""
        if self._comm.size > 1:
            rows = self._rows
            partition.gather_for_crew(self.pool, self._n_chunks, rows)
            count = rows.ranges[:, 0, partition.IN_BAG, 1].sum()
            pooled = self._comm.all_reduce(np.append(rows.mass.sum(axis=0), count), operator.add)
            rows.mass[:] = 0
            rows.mass[0], self.plan.root_count = pooled[:-1], pooled[-1]

    def finish_search(self, growing: GrowingTree) -> None:
        plan = self.plan
        if self._lists and plan.n_slots:
            search_lists(self._lists, plan, growing, self.pool)
        if self._comm.size > 1 and plan.n_jobs:
            own = plan.pooled[: plan.n_jobs]
            own[:] = self._comm.all_reduce(own, operator.iadd)
            search_pooled_tile(self.pool, plan.n_jobs * len(self._rows.table.tiles), plan, growing)

    def visit_leaves(self, drafted: np.ndarray) -> np.ndarray:
        """For each node: the sums of both statistics, or of each class, then of `weights`."""
        n_cells = len(drafted) * ((self.settings.n_classes if self._by_class else 2) + 1)
        n_tasks = max(min(self._n_chunks, 4 * self.pool.size, _MOST_PARTIAL_SUMS // n_cells), 1)
        partials, self._drafted = np.zeros((n_tasks, 2, n_cells)), drafted
        outputs = self.leaf_of_row, partials
        leaves.visit_leaves(
            self.pool, n_tasks, self._rows, drafted, self._by_class, self._weights, *outputs
        )
        return settle(partials, self._comm).reshape(len(drafted), -1)

    def add_leaf_values(self, scores: np.ndarray, values: np.ndarray) -> None:
        n_blocks = -(-len(scores) // leaves.BLOCK)
        leaves.add_leaf_values(self.pool, n_blocks, scores, self.leaf_of_row, values)

    def group_by_leaf(self, columns: Sequence[np.ndarray], into: np.ndarray) -> np.ndarray:
        """Copy the bag's part of each column to a row of `into`. Return where each node starts."""
        rows, drafted = self._rows, self._drafted
        places = np.empty((self._n_chunks, len(drafted)), np.int64)
        starts = np.empty(len(drafted) + 1, np.int64)
        leaves.place_groups(rows, drafted, places, starts)
        for column, grouped in zip(columns, into, strict=False):
            leaves.group_by_leaf(self.pool, self._n_chunks, rows, drafted, places, column, grouped)
        return starts


@inlined
def search_new_nodes(plan: Plan, growing: GrowingTree, pool: ThreadPool) -> None:
    """Give the new nodes their rows, and search the features that have a column."""
    rows, scan = plan.rows, plan.scan
    if growing.batch_size:
        partition.tabulate_splits(rows, growing)
        partition.divide_rows(pool, len(rows.order), (rows, growing))
    else:
        if not len(plan.pooled):
            partition.gather_in_root(pool, len(rows.order), (rows,))
        rescale(scan.channels, rows.mass)
        scan.min_weight = int64(scan.min_weight_fraction * scan.channels.total_weight)
        scan.l1 = min(scan.l1_regularization * scan.channels.residual_scale, _LARGEST_PENALTY)
        scan.l2 = min(scan.l2_regularization * scan.channels.weight_scale, _LARGEST_PENALTY)
    search_tile(pool, plan_search(plan, growing), (plan, growing))
