"""What a grower asks of a back end, done on the processor."""

from collections.abc import Sequence

import numpy as np

from stagewise.backends.cpu import leaves, partition
from stagewise.backends.cpu.binning import BinnedTable
from stagewise.backends.cpu.splitting.histograms import rescale
from stagewise.backends.cpu.splitting.lists import new_lists, search_lists
from stagewise.backends.cpu.splitting.planning import Plan, new_plan, plan_search
from stagewise.backends.cpu.splitting.scan import new_scan
from stagewise.backends.cpu.splitting.tiles import search_tile
from stagewise.backends.draft import Draft, TreeSettings
from stagewise.runtime.compiling import inlined
from stagewise.runtime.team import Team

NO_WEIGHTS = np.empty(0)
_MOST_PARTIAL_SUMS = 2**18
_LARGEST_PENALTY = 1e15


class Workbench:
    """Holds the rows of one fit. The first `n_train` are learned from; the rest ride along.

    Before each tree, fill `statistics`. After it, `leaf_of_row` has every row's node number.
    """

    def __init__(
        self,
        table: BinnedTable,
        n_train: int,
        weights: np.ndarray,
        settings: TreeSettings,
        team: Team,
    ) -> None:
        self.team, self.settings, self.bins = team, settings, table.bins
        self._rows = partition.new_rows(table, n_train, 0, team.size)
        scan = new_scan(self._rows, settings, len(weights) > 0, team.size)
        self.plan = new_plan(self._rows, scan, settings, team.size)
        self._lists = new_lists(table, scan, team) if len(table.listed) else None
        self.needs_python = self._lists is not None  # to finish each search
        self._weights = weights
        self._n_shards = len(self._rows.order)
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

    def finish_search(self, draft: Draft) -> None:
        if self._lists and self.plan.n_seats:
            search_lists(self._lists, self.plan, draft, self.team)

    def visit_leaves(self, drafted: np.ndarray) -> np.ndarray:
        """For each node: the sums of both statistics, or of each class, then of `weights`."""
        n_sums = (self.settings.n_classes if self._by_class else 2) + 1
        n_tasks = max(min(self._n_shards, _MOST_PARTIAL_SUMS // (len(drafted) * n_sums)), 1)
        sums, self._drafted = np.zeros((n_tasks, len(drafted), n_sums)), drafted
        outputs = self.leaf_of_row, sums
        leaves.visit_leaves(
            self.team, n_tasks, self._rows, drafted, self._by_class, self._weights, *outputs
        )
        return sums[0] if n_tasks == 1 else sums.sum(axis=0)

    def add_leaf_values(self, scores: np.ndarray, values: np.ndarray) -> None:
        n_blocks = -(-len(scores) // leaves.BLOCK)
        leaves.add_leaf_values(self.team, n_blocks, scores, self.leaf_of_row, values)

    def group_by_leaf(self, columns: Sequence[np.ndarray], into: np.ndarray) -> np.ndarray:
        """Copy the bag's part of each column to a row of `into`. Return where each node starts."""
        rows, drafted = self._rows, self._drafted
        places = np.empty((self._n_shards, len(drafted)), np.int64)
        starts = np.empty(len(drafted) + 1, np.int64)
        leaves.place_groups(rows, drafted, places, starts)
        for column, grouped in zip(columns, into, strict=False):
            leaves.group_by_leaf(self.team, self._n_shards, rows, drafted, places, column, grouped)
        return starts


@inlined
def search_new_nodes(plan: Plan, draft: Draft, team: Team) -> None:
    """Give the new nodes their rows, and search the features that have a column."""
    rows, scan = plan.rows, plan.scan
    if draft.batch_size:
        partition.tabulate_splits(rows, draft)
        partition.divide_rows(team, len(rows.order), (rows, draft))
    else:
        partition.gather_in_root(team, len(rows.order), (rows,))
        rescale(scan.channels, rows.mass)
        scan.l1 = min(scan.l1_regularization * scan.channels.residual_scale, _LARGEST_PENALTY)
        scan.l2 = min(scan.l2_regularization * scan.channels.weight_scale, _LARGEST_PENALTY)
    search_tile(team, plan_search(plan, draft), (plan, draft))
